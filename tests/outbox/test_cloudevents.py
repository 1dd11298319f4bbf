"""Other teams' CloudEvents, in both modes."""

import json
from base64 import b64encode

import pytest

from outbox import Consumer
from outbox.inbox import batches
from outbox.models import SkipCount
from outbox.repair import repairs
from outbox.runtime import heartbeats
from tests.outbox import foreign
from tests.outbox.foreign import Reading, raw
from tests.outbox.tally import DB, count, effects
from tests.outbox.views import parked

STRUCTURED = {"content-type": b"application/cloudevents+json; charset=UTF-8"}


def binary(data, **attributes):
    return raw(data, b"key", {f"ce_{name}": value.encode() for name, value in attributes.items()})


def binary_as_in_http(data, **attributes):
    return raw(data, b"key", {f"Ce-{name.title()}": value.encode() for name, value in attributes.items()})


def structured(data, **attributes):
    return raw(attributes | {"data": data}, b"key", STRUCTURED)


def structured_without_a_header(data, **attributes):
    return raw(attributes | {"data": data}, b"key")


def structured_in_base64(data, **attributes):
    return raw(attributes | {"data_base64": b64encode(json.dumps(data).encode()).decode()}, b"key", STRUCTURED)


def subscribe(*handlers):
    consumer = Consumer("theirs", using=DB)
    for handler, options in handlers:
        consumer.on_topic(foreign.topic(), Reading, format="cloudevents", **options)(handler)
    return consumer


def event(mode, number, **attributes):
    return mode({"name": "a", "number": number}, **{"id": str(number), "source": "/crm", "type": "read"} | attributes)


@pytest.mark.parametrize(
    "mode", [binary, binary_as_in_http, structured, structured_without_a_header, structured_in_base64]
)
def test_an_event_is_known_by_its_source_and_id_in_any_mode_and_its_sequence_makes_no_gap(feed, mode):
    consumer = subscribe((count, {}))

    feed(consumer, event(mode, 1, sequence="41"), event(mode, 2, sequence="7"), event(mode, 3, id="1", source="/erp"))
    feed(consumer, event(binary, 1), event(structured, 2, id=2), event(mode, 4, id="x" * 5000, sequence="abc"))

    assert (effects(), parked().count()) == ({"a": [1, 2, 3, 4]}, 0)


def test_each_type_goes_to_its_handler_and_the_rest_are_counted_and_logged_once(feed, caplog):
    heartbeats.heartbeat_of.cache_clear()
    seen = []
    consumer = subscribe((count, {"type": "read"}), (seen.append, {"type": "deleted"}))
    other = foreign.topic()  # No earlier test has logged this type.

    feed(consumer, event(binary, 1), event(structured, 2, type=other), event(binary, 3, type=other), raw(None, b"key"))
    feed(consumer, binary(None, id="4", source="/crm", type="deleted"))

    heartbeats.heartbeat_of("theirs", DB).save_skips()
    assert (effects(), seen) == ({"a": [1]}, [None])
    assert dict(SkipCount.objects.using(DB).values_list("event_type", "messages")) == {other: 2, "(tombstone)": 1}
    assert [other in line for line in caplog.messages] == [True]


def test_unique_takes_the_place_of_the_id_within_each_type(feed):
    consumer = subscribe((count, {"unique": "name"}))

    feed(consumer, event(binary, 1), event(binary, 2), event(binary, 3, type="corrected"))

    assert effects() == {"a": [1, 3]}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (lambda: binary({}, id="1", type="read"), "missing required field `ce_source`"),
        (lambda: structured({}, source="/crm", type="read"), "missing required field `id`"),
        (lambda: raw({"name": "a", "number": 1}), "not a CloudEvent"),
        (lambda: structured({"name": "a"}, id="1", source="/crm", type="read"), "missing required field `number`"),
        (lambda: raw(b'{"id": "1", "source": "/", "type": "\\ud800"}'), "not a CloudEvent"),
    ],
)
def test_what_is_not_a_readable_event_is_a_dead_letter_that_says_why(feed, record, cause):
    feed(subscribe((count, {"type": "read"})), record())

    assert parked().get().state == "dead"
    assert cause in parked().get().error


def test_another_outboxs_placeholder_is_not_taken_for_a_tombstone(feed):
    seen = []

    feed(subscribe((seen.append, {})), binary(b"", id="1", source="/crm", type="outbox.Discarded"))

    assert (seen, parked().count()) == ([], 0)


def test_a_passed_dead_letter_that_is_still_unreadable_stays_one_when_it_is_retried(feed, configure):
    configure(FIRST_RETRY_DELAY=60)
    consumer = subscribe((lambda reading: 1 / 0, {}))
    consumer.pass_dead_letters = True
    feed(consumer, raw(b"?", b"key"), event(binary, 1))

    repairs.retry(parked().filter(state="dead"))
    batches.retry_due(consumer)

    assert [(row.state, row.attempts) for row in parked()] == [("dead", 2), ("scheduled", 1)]
