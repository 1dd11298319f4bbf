import random

import pytest
from django.db import connections

from outbox import Consumer, current_record
from outbox.repair import repairs
from tests.outbox import foreign
from tests.outbox.foreign import Reading, raw, reading
from tests.outbox.tally import DB, Counted, Noted, count, effects, expected, mend, plant, record
from tests.outbox.views import parked, records, retry_until, states


@pytest.fixture
def calls():
    return []


@pytest.fixture
def consumer(calls):
    consumer = Consumer("tally", using=DB)

    @consumer.on_topic(foreign.topic(), Reading, batch=True)
    @consumer.on(Counted, batch=True)
    def count_all(events):
        calls.append(len(events))
        for event in events:
            count(event)

    return consumer


def test_a_batch_is_one_call_without_its_repeats_and_with_each_key_in_order(consumer, feed, calls):
    feed(consumer, *records(names=5, length=8), record("n0", 1))

    assert (calls, effects()) == ([40], expected(5, 8))


@pytest.mark.parametrize("fault", ["permanent", "error", "deferred", "conflict"])
def test_one_bad_message_fails_alone(consumer, feed, fault):
    plant(fault, "n1", 2)

    feed(consumer, *records(names=3, length=3))

    assert effects() == expected(3, 3) | {"n1": [1]}
    retry_until(consumer, lambda: states() == [(2, "dead"), (3, "waiting")])
    mend()
    repairs.retry(parked())
    retry_until(consumer, lambda: not parked().exists())
    assert effects() == expected(3, 3)


def test_an_unreadable_record_fails_alone_and_its_key_stays_out_of_later_batches(consumer, feed, calls):
    feed(consumer, reading("a", 1), raw(b"?", b"b"), reading("c", 1))
    calls.clear()

    feed(consumer, reading("a", 2), reading("b", 2), reading("c", 2))

    assert (calls, effects(), states()) == ([2], {"a": [1, 2], "c": [1, 2]}, [(None, "dead"), (None, "waiting")])


def test_a_batch_that_loses_its_transaction_blames_only_the_message_that_does_so_alone(feed, configure):
    configure(FIRST_RETRY_DELAY=60)
    consumer = Consumer("theirs", using=DB)

    @consumer.on_topic(foreign.topic(), Reading, batch=True)
    def handle(readings):
        for it in readings:
            connections[DB].close() if it.name == "b" else count(it)

    feed(consumer, *(reading(name, 1) for name in "abc"))

    assert (effects(), parked().get().aggregate_id) == ({"a": [1], "c": [1]}, "b")


def test_it_has_no_current_record(consumer, feed):
    consumer.on(Noted, batch=True)(lambda events: current_record())

    feed(consumer, record("a", 1, event=Noted("a")))

    assert "not with batch=True" in parked().get().error


@pytest.mark.parametrize("seed", range(5))
def test_each_key_keeps_its_order_across_handlers_whatever_the_order_of_arrival(consumer, feed, seed):
    class Single(Counted):
        pass

    consumer.on(Single)(count)
    chance = random.Random(seed)
    stream = [
        record(f"n{name}", number, event=chance.choice([Counted, Counted, Single])(f"n{name}", number))
        for number in range(1, 9)
        for name in range(4)
    ]
    stream += chance.sample(stream, 5)
    stream.sort(key=lambda it, order=list(stream): order.index(it) + chance.gauss(0, 3))

    feed(consumer, *stream[:20])
    feed(consumer, *stream[20:])

    assert (effects(), states()) == (expected(4, 8), [])


def test_one_handler_for_several_classes_gets_each_message_as_its_own(feed):
    consumer, lists = Consumer("both", using=DB), []
    consumer.on(Counted, Noted, batch=True)(lists.append)

    feed(consumer, record("a", 1, event=Noted("a")), record("a", 2), record("b", 1, event=Noted("b")))

    assert lists == [[Noted("a"), Counted("a", 2), Noted("b")]]
