"""Another team's records have the promises of our own."""

import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from outbox import Consumer, current_record, publish
from outbox.admin.base import url_of
from outbox.inbox import batches
from outbox.messages.flows import UndeclaredMessage
from outbox.models import Offset, OutboxEvent, ProcessedEvent, Progress
from outbox.repair import repairs, retention
from outbox.testing import deliver_record
from tests.outbox import foreign
from tests.outbox.foreign import Reading, raw, reading
from tests.outbox.tally import DB, Counted, Noted, count, effects, mend, plant, record
from tests.outbox.views import parked, retry_until
from tests.support.processes import at_once


def subscribe(handler=count, kind=Reading, **options):
    consumer = Consumer("theirs", using=DB)
    consumer.on_topic(foreign.topic(), kind, **options)(handler)
    return consumer


def redeploy(consumer, kind, **options):
    consumer._foreign.clear()
    consumer.on_topic(foreign.topic(), kind, **options)(count)


def retry_all(consumer):
    repairs.retry(parked())
    retry_until(consumer, lambda: not parked().exists())


def test_records_that_are_known_by_their_place_all_take_effect_and_leave_no_rows(feed):
    feed(subscribe(), reading("a", 1), reading("a", 1), reading("b", 1), reading("c", 1, key=None))

    assert effects() == {"a": [1, 1], "b": [1], "c": [1]}
    assert (ProcessedEvent.objects.using(DB).count(), Progress.objects.using(DB).count()) == (0, 0)


@pytest.mark.parametrize(
    "key", [b"a", b"\xff\x00", b"a\x00", b"k" * 10_000, "ünï".encode()], ids=lambda key: key[:4].hex()
)
def test_a_failing_record_holds_up_its_key_alone_and_what_it_left_is_cleaned_up(feed, key):
    consumer = subscribe()
    plant("permanent", "a", 1)

    feed(consumer, reading("a", 1, key=key), reading("b", 1, key=key + b"2"))
    feed(consumer, *(reading("a", number, key=key) for number in range(2, 70)))
    assert effects() == {"b": [1]}
    assert retention.clean_up(DB)["locks of keys"] == 0

    mend()
    retry_all(consumer)
    retention.clean_up(DB)
    assert effects()["a"] == list(range(1, 70))
    assert (ProcessedEvent.objects.using(DB).count(), Progress.objects.using(DB).count()) == (0, 0)


@pytest.mark.parametrize("key", [None, b""])
def test_records_without_a_key_do_not_wait_for_each_other(feed, key):
    plant("permanent", "a", 1)

    feed(subscribe(), reading("a", 1, key=key), reading("a", 2, key=key), raw(b"?", key), reading("a", 3, key=key))

    assert (effects(), [row.state for row in parked()]) == ({"a": [2, 3]}, ["dead", "dead"])


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(b'{"name": "a", "number": "1"}', id="a quoted number"),
        pytest.param(b'\xef\xbb\xbf{"name": "a", "number": 1.0, "more": [{}]}\r\n', id="a byte order mark and more"),
        pytest.param(b'\x00\x00\x00\x00\x07{"name": "a", "number": 1}', id="Confluent's framing"),
    ],
)
def test_json_is_read_as_people_write_it(feed, value):
    feed(subscribe(), raw(value, headers={"null": None, "ce_sequence": b"7", "traceparent": b"\xff\x00"}))

    assert effects() == {"a": [1]}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"name": "a"}, "missing required field `number`"),
        ({"name": "a", "number": "many"}, "Expected `int`, got `str` - at `$.number`"),
        ([], "Expected `object`, got `array`"),
        (b"", "truncated"),
        (b'{"name": "\xe9", "number": 1}', "can't decode byte 0xe9"),
        (b"\x00\x00\x00\x00\x01\x02a\x02", 'Is its format "avro"?'),
        # Python 3.14 recurses as deep as the stack allows, and may come to the end.
        (b'{"x": ' + b"[" * 100_000, "recursion" if sys.version_info < (3, 14) else "Not a valid Reading"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("unique", [None, "name"])
def test_a_record_that_cannot_be_read_is_a_dead_letter_that_says_why(feed, value, cause, unique):
    feed(subscribe(unique=unique), raw(value, b"k"), reading("b", 1))

    assert (effects(), parked().get().state) == ({"b": [1]}, "dead")
    assert cause in parked().get().error


def test_a_tombstone_is_none_and_a_retry_sees_the_same_record(feed):
    seen = []
    consumer = subscribe(lambda value: seen.append((value, current_record())) or seen[1])

    feed(consumer, raw(None, b"\xff", {"tenant": b"acme", "null": None}, timestamp=1_500))
    retry_all(consumer)

    (value, first), again = seen[0], seen[-1]
    assert (value, first) == again
    assert (value, first.topic, first.partition, first.offset, first.key) == (None, foreign.topic(), 0, 0, b"\xff")
    assert (first.headers, first.timestamp) == ({"tenant": b"acme"}, datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC))


@pytest.mark.parametrize("timestamp", [-1, 2**62])
def test_our_own_handlers_have_a_current_record_too_and_nothing_else_has(consumer, feed, timestamp):
    seen = []
    consumer.on(Noted)(lambda event: seen.append(current_record()))

    feed(consumer, record("a", 1, event=Noted("a"))._replace(timestamp=timestamp))

    assert (seen[0].key, seen[0].headers["ce_type"], seen[0].timestamp) == (b"a", b"Noted", None)
    with pytest.raises(LookupError, match="only inside a handler"):
        current_record()


def test_records_with_one_value_in_the_unique_field_are_one_message_whatever_their_keys(feed):
    consumer = subscribe(unique="number")
    plant("permanent", "c", 2)

    feed(consumer, reading("a", 1), reading("b", "1"), reading("c", 2), reading("d", 2))
    feed(consumer, reading("e", 1), reading("f", 2), reading("g", 3))
    mend()
    retry_all(consumer)

    assert effects() == {"a": [1], "c": [2], "g": [3]}


def test_records_whose_unique_field_is_empty_are_not_the_same(feed):
    feed(subscribe(unique="name"), reading("", 1), reading("", 2))

    assert effects() == {"": [1, 2]}


def test_a_unique_property_that_raises_makes_a_dead_letter(feed):
    class Tagged(Reading):
        tag = property(lambda self: self.name.split("-")[1])

    feed(subscribe(kind=Tagged, unique="tag"), reading("a", 1), reading("b-1", 1))

    assert (effects(), "IndexError" in parked().get().error) == ({"b-1": [1]}, True)


def test_two_processes_that_meet_one_unique_value_on_two_partitions_apply_it_once():
    consumer, topic = subscribe(unique="number"), foreign.topic()

    def consume(partition):
        Offset.objects.using(DB).create(consumer="theirs", topic=topic, partition=partition, next_offset=0)
        records = [reading(f"{partition}.{n}", n, partition=partition, offset=n) for n in range(30)]
        batches.consume(consumer, records, {(topic, partition): 0})

    at_once(lambda: consume(0), lambda: consume(1))

    assert (sorted(number for [number] in effects().values()), parked().count()) == (list(range(30)), 0)


def test_records_that_only_a_later_release_can_read_keep_their_order_and_are_still_deduplicated(feed):
    @dataclass
    class Mistaken(Reading):
        unit: str

    consumer = subscribe(kind=Mistaken, unique="number")
    feed(consumer, *(reading("a", number) for number in (1, 2, 1, 3)), reading("b", 2), reading("c", 4))
    assert [row.state for row in parked()] == ["dead", "waiting", "waiting", "waiting", "dead", "dead"]

    redeploy(consumer, Reading, unique="number")
    feed(consumer, reading("d", 4))
    retry_all(consumer)
    feed(consumer, reading("e", 1), reading("e", 3))

    assert effects() == {"a": [1, 3], "b": [2], "d": [4]}


def test_discarding_frees_the_key(feed):
    consumer = subscribe()
    feed(consumer, raw(b"?", b"a"), reading("a", 2))

    repairs.discard(parked())
    retry_until(consumer, lambda: not parked().exists())

    assert effects() == {"a": [2]}


def test_a_codec_reads_the_value_and_whatever_it_raises_makes_a_dead_letter(feed):
    class Csv:
        content_type = "text/csv"

        def encode(self, event):
            return f"{event.name},{event.number}".encode()

        def decode(self, data, kind):
            cells = data.decode().split(",")
            return kind(cells[0], int(cells[1]))

    feed(subscribe(format=Csv()), raw(b"a,1"), raw(b"a"))

    assert (effects(), parked().get().state) == ({"a": [1]}, "dead")
    assert "Not a valid Reading: IndexError" in parked().get().error


def test_a_handler_publishes_what_it_declares_and_a_loop_through_another_team_ends(feed, configure):
    configure(MAX_HOPS=5)
    consumer = subscribe(
        lambda it: publish(Counted(it.name, 1) if it.number else Noted(it.name), using=DB), publishes=[Counted]
    )

    feed(consumer, reading("a", 1, headers={"ce_hops": b"5"}), reading("b", 1, headers={"ce_hops": b"6"}))

    assert (OutboxEvent.objects.using(DB).get().hops, parked().get().error[:11]) == ("6", "TooManyHops")
    with pytest.raises(UndeclaredMessage):
        deliver_record(consumer, foreign.topic(), b'{"name": "c", "number": 0}')


@pytest.mark.django_db(databases=["default", DB, "payments"], transaction=True)
def test_admin_shows_and_retries_it(feed, admin_client):
    consumer = subscribe()
    plant("permanent", "<b>", 1)
    feed(consumer, reading("<b>", 1, key=b"\xff"))

    page = admin_client.get(url_of(parked().get())).text
    mend()
    admin_client.post(
        f"/admin/outbox/parkedmessage/?database={DB}", {"action": "retry", "_selected_action": parked().get().pk}
    )
    retry_until(consumer, lambda: not parked().exists())

    assert ("0xff" in page, "&quot;name&quot;: &quot;&lt;b&gt;&quot;" in page) == (True, True)
    assert effects() == {"<b>": [1]}


class NoDataclass:
    name: str


@pytest.mark.parametrize(
    ("arguments", "options", "fix"),
    [
        (("a topic", Reading), {}, "cannot name a topic"),
        (("other", NoDataclass), {}, "needs @dataclass"),
        (("other", Reading), {"format": "protobuf"}, "or a codec"),
        (("other", Reading), {"type": "com.acme"}, 'format="cloudevents"'),
        (("other", Reading), {"unique": "id"}, "none of the fields name, number"),
        (("taken", Reading), {}, "already has a handler"),
        (("taken", Reading), {"format": "cloudevents", "type": "com.acme"}, "already has a handler"),
        (("ours.tally", Reading), {}, "both on and on_topic"),
    ],
)
def test_a_mistaken_declaration_is_refused_with_its_fix(consumer, configure, arguments, options, fix):
    configure(TOPIC_PREFIX="ours.")
    consumer.on_topic("taken", Reading)(count)

    with pytest.raises((TypeError, ValueError), match=fix):
        consumer.on_topic(*arguments, **options)(count)
