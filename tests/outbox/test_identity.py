"""A message is known by its source and its id together."""

from datetime import timedelta

import pytest
from django.utils import timezone

from outbox import repair, retention
from outbox.models import ProcessedEvent
from tests.outbox.tally import DB, Counted, effects, mend, plant, record
from tests.outbox.views import parked, retry_until


def cloud_event(name, source, number=1, **changes):
    return record(name, number, **{"ce_id": "1001", "ce_source": source, "ce_sequence": None} | changes)


@pytest.mark.parametrize("together", [True, False], ids=["in one batch", "in a batch each"])
@pytest.mark.parametrize("names", ["abc", "aaa"], ids=["three aggregates", "one aggregate"])
def test_one_id_from_three_sources_is_three_messages_and_each_takes_effect_once(consumer, feed, together, names):
    records = [cloud_event(name, f"/shop/{number}", number) for number, name in enumerate(names, 1)] * 2

    for batch in [records] if together else [[one] for one in records]:
        feed(consumer, *batch)

    assert sorted(number for numbers in effects().values() for number in numbers) == [1, 2, 3]


def test_plain_debezium_messages_on_two_topics_may_share_an_id(consumer, feed):
    class Weighed(Counted, aggregate="scale", key="name"):
        pass

    consumer.on(Weighed)(consumer._handlers["tally", "Counted"].call)
    for event in [Counted("a", 1), Weighed("b", 1)] * 2:
        headers = [("id", b"1"), ("eventType", type(event).__name__.encode())]
        feed(consumer, record(event.name, 1, event=event)._replace(headers=headers))

    assert effects() == {"a": [1], "b": [1]}


def test_a_parked_message_hides_no_other_sources_message_and_both_can_be_parked(consumer, feed):
    plant("permanent", "a", 1)
    plant("permanent", "b", 1)
    records = [cloud_event(name, f"/{name}") for name in "abc"]

    feed(consumer, *records)
    feed(consumer, *records)
    assert (effects(), parked().count()) == ({"c": [1]}, 2)

    mend()
    repair.retry(parked())
    retry_until(consumer, lambda: not parked().exists())
    feed(consumer, *records)
    assert effects() == {"a": [1], "b": [1], "c": [1]}


def test_a_second_sources_repeat_is_dropped_after_the_first_sources_id_has_been_purged(consumer, feed):
    feed(consumer, cloud_event("a", "/a"), cloud_event("b", "/b"))
    long_ago = timezone.now() - timedelta(days=365)
    ProcessedEvent.objects.using(DB).filter(event_id="1001").update(handled_at=long_ago)
    retention.clean_up(DB)

    feed(consumer, cloud_event("b", "/b"))

    assert (effects(), ProcessedEvent.objects.using(DB).count()) == ({"a": [1], "b": [1]}, 1)


def test_an_id_that_was_stored_without_a_source_still_stops_its_repeat(consumer, feed):
    ProcessedEvent.objects.using(DB).create(
        event_id="1001", consumer="tally", outcome="applied", failures=0, handled_at=timezone.now()
    )

    feed(consumer, cloud_event("a", "/a"), record("b", 1))

    assert effects() == {"b": [1]}


def test_two_sources_that_each_number_one_key_from_one_lose_nothing(consumer, feed):
    records = [
        cloud_event("a", source, base + number, ce_id=str(number), ce_sequence=str(number), ce_time=None)
        for number in (1, 2)
        for source, base in [("/north", 10), ("/south", 20)]
    ]

    feed(consumer, *records)
    feed(consumer, *records)

    assert (effects(), parked().count()) == ({"a": [11, 21, 12, 22]}, 0)
