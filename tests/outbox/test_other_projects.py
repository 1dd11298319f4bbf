"""Settings and habits that the shop does not have, and a project that adopts the outbox may."""

import threading
import time
from dataclasses import dataclass

import pytest
from django.core.management import call_command
from django.db import transaction

from outbox import Event, caused_by, current_cause
from outbox.checks.project import check_outbox
from outbox.inbox import batches
from outbox.models import OutboxEvent
from outbox.relay import queries
from outbox.repair import repairs
from outbox.runtime.workers import Loop
from outbox.testing import deliver, published
from tests.outbox import tally
from tests.outbox.tally import DB, Counted, Noted, effects, record, sql, write
from tests.outbox.views import drain, numbers_in, parked, read_until, stored_offset
from tests.support import kafka
from tests.support.processes import at_once


def noted(*names):
    return [record(name, 1, event=Noted(name)) for name in names]


@pytest.mark.alone
def test_the_waits_of_many_handlers_do_not_add_up_to_a_freeze(consumer, feed, configure):
    configure(FROZEN_TIMEOUT=0.6)
    consumer.on(Noted)(lambda event: time.sleep(0.1))

    feed(consumer, *noted(*"abcdefgh"))

    assert (stored_offset(), parked().count()) == (8, 0)


@pytest.mark.parametrize("then", [lambda: None, lambda: sql("SELECT"), lambda: 1 / 0], ids=["ends", "asks", "fails"])
def test_a_handler_that_waits_too_long_uses_up_attempts_and_ends_its_batch(consumer, feed, configure, then):
    configure(FROZEN_TIMEOUT=0.4, FIRST_RETRY_DELAY=60, MAX_ATTEMPTS=2)
    consumer.on(Noted)(lambda event: time.sleep(0.5) or then())

    feed(consumer, record("a", 1), *noted("slow", "slow too"))
    repairs.retry(parked())
    batches.retry_due(consumer)

    assert (effects(), stored_offset()) == ({"a": [1]}, 2)
    assert [(row.aggregate_id, row.state, row.attempts) for row in parked()] == [("slow", "dead", 2)]
    assert parked().get().error.endswith(("0.4 s between queries.", "division by zero"))


def test_the_partition_moves_on_past_handlers_that_wait_too_long(consumer, reader, configure):
    configure(FROZEN_TIMEOUT=0.4, FIRST_RETRY_DELAY=60)
    consumer.on(Noted)(lambda event: time.sleep(0.5))
    kafka.produce([record("a", 1), *noted("x", "y"), record("a", 2)])

    read_until(reader, lambda: stored_offset() == 4)

    assert (effects(), [row.aggregate_id for row in parked()]) == ({"a": [1, 2]}, ["x", "y"])


def test_an_outage_that_a_handler_is_slow_to_report_uses_up_no_attempt(consumer, feed, configure):
    configure(FROZEN_TIMEOUT=0.4)

    @consumer.on(Noted)
    def time_out(event):
        time.sleep(0.5)
        raise tally.Unavailable

    with pytest.raises(tally.Unavailable):
        feed(consumer, *noted("a"))

    assert (stored_offset(), parked().count()) == (0, 0)


def test_a_plain_on_commit_callback_that_fails_is_logged_and_spares_the_others(consumer, feed, caplog):
    called = []

    @consumer.on(Noted)
    def mail(event):
        transaction.on_commit(lambda: called.append({"good": "sent"}[event.name]), using=DB)

    feed(consumer, *noted("bad", "good"))

    assert (called, stored_offset()) == (["sent"], 2)
    assert "KeyError: 'bad'" in caplog.text


@pytest.fixture
def _repeatable_read():
    sql("SET default_transaction_isolation = 'repeatable read'")
    yield
    sql("RESET default_transaction_isolation")


@pytest.mark.usefixtures("_repeatable_read")
def test_under_repeatable_read_a_relay_sees_what_another_has_just_sent(relay, topic, monkeypatch):
    write(Counted("a", 1))
    claim = queries.claim

    def claim_after_another(*arguments):
        sql("SELECT")
        at_once(lambda: OutboxEvent.objects.using(DB).filter(sequence=1).update(status="PROCESSED"))
        return claim(*arguments)

    monkeypatch.setattr(queries, "claim", claim_after_another)
    write(Counted("a", 2))

    assert (drain(relay), numbers_in(topic)) == (1, {"a": [2]})


def test_a_stop_ends_a_long_rest_at_once():
    stop, began = threading.Event(), time.monotonic()
    threading.Timer(0.1, stop.set).start()

    Loop("A worker", lambda: 20).run(stop)

    assert time.monotonic() - began < 5


def test_a_worker_goes_on_after_a_serialization_failure():
    stop = threading.Event()
    steps = iter([lambda: sql("DO $$ BEGIN RAISE serialization_failure; END $$"), stop.set])

    Loop("A worker", lambda: next(steps)() or 0).run(stop)

    assert stop.is_set()


@pytest.mark.parametrize("since", ["1h", "yesterday", "2020-03-01 9:30"])
def test_republishing_needs_no_time_zone_support(settings, since):
    settings.USE_TZ, settings.TIME_ZONE = False, "Pacific/Auckland"
    write(Counted("old", 1), Counted("new", 1))
    sql("UPDATE outbox_event SET status = 'PROCESSED'")
    sql("UPDATE outbox_event SET created_at = '2020-01-01' WHERE aggregate_id = 'old'")

    call_command("republish", since=since, until="now", database=[DB])

    assert sql("SELECT aggregate_id FROM outbox_event WHERE status = 'PENDING'") == [("new",)]


def test_a_handler_must_name_its_messages(consumer):
    for mistake in [(), (tally.count,)]:
        with pytest.raises(TypeError, match="classes of message"):
            consumer.on(*mistake)


def test_a_handler_of_a_base_class_is_told_that_it_gets_no_subclass(consumer):
    @dataclass(frozen=True)
    class Visited(Event, aggregate="page", key="path"):
        path: str

    class Bookmarked(Visited):
        pass

    consumer.on(Visited)(print)
    [warning] = check_outbox()
    assert "Bookmarked" in warning.hint

    consumer.on(Bookmarked)(print)
    assert check_outbox() == []


def test_two_aggregates_can_each_have_an_event_of_one_name(consumer):
    @dataclass(frozen=True)
    class Created(Event, aggregate="user", key="id"):
        id: int

    user_created, causes = Created, []

    @dataclass(frozen=True)
    class Created(Event, aggregate="invoice", key="id"):
        id: int

    consumer.on(user_created, publishes=[Noted])(lambda event: causes.append(current_cause()))
    consumer.on(Created)(print)
    deliver(consumer, user_created(1))

    with caused_by(causes[0]):
        write(Noted("later"))
    assert published(using=DB) == [Noted("later")]
