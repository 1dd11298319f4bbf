"""One aggregate's events leave one at a time, so its backlog must not stand in the way of the others."""

import time
import zlib
from itertools import count, islice

import pytest
from django.db import transaction

from outbox import publish_many
from outbox.db import prepared
from outbox.models import OutboxEvent
from tests.outbox.tally import DB, Counted
from tests.outbox.views import drain, numbers_in, unsent


def names_in(shard, how_many):
    return list(islice((f"n{n}" for n in count() if zlib.crc32(f"n{n}".encode()) % 64 == shard), how_many))


QUIET, *BUSY = names_in(0, 6)


def write(names, length):
    with transaction.atomic(using=DB):
        publish_many((Counted(name, number) for number in range(length) for name in names), using=DB)


@pytest.mark.parametrize(
    ("groups", "length"),
    [
        pytest.param([BUSY[:1]], 400, id="one"),
        pytest.param([BUSY[:1], BUSY[1:2], BUSY[2:]], 200, id="several"),
        pytest.param([[name] for name in BUSY], 4000, id="several long", marks=pytest.mark.slow),
        pytest.param([BUSY[:1]], 100_000, id="very long", marks=[pytest.mark.slow, pytest.mark.soak]),
    ],
)
def test_an_event_behind_the_backlogs_of_its_shard_leaves_in_the_first_cycle(relay, topic, configure, groups, length):
    if length < 2000:
        configure(RELAY_BATCH_SIZE=50)
    for names in groups:
        write(names, length)
    write([QUIET], 1)
    write(groups[0], 100)  # So it is not the newest either.
    assert OutboxEvent.objects.using(DB).values("shard").distinct().count() == 1

    relay.run_once()

    sent = numbers_in(topic)
    assert sent[QUIET] == [1]
    assert all(numbers == list(range(1, len(numbers) + 1)) for numbers in sent.values())


def test_what_overtakes_a_backlog_keeps_its_order_and_waits_for_its_own_refused_event(relay, topic, configure):
    configure(RELAY_BATCH_SIZE=20)
    for name in BUSY[:3]:
        write([name], 50)
    write([QUIET], 3)
    OutboxEvent.objects.using(DB).filter(aggregate_id=QUIET, sequence=2).update(status="REFUSED")

    drain(relay)

    assert numbers_in(topic) == {name: list(range(1, 51)) for name in BUSY[:3]} | {QUIET: [1]}
    assert unsent() == 2


@pytest.fixture
def searches(monkeypatch):
    """Each search of a backlog for other aggregates, which takes a second, as it does in a long one."""
    made, execute = [], prepared.Cursor.execute

    def slowly(self, query, *rest, **options):
        if "row_number()" in query:
            made.append(time.sleep(1))
        return execute(self, query, *rest, **options)

    monkeypatch.setattr(prepared.Cursor, "execute", slowly)
    return made


def test_a_search_that_finds_nobody_is_not_repeated_in_every_cycle(relay, topic, configure, searches):
    configure(RELAY_BATCH_SIZE=20)
    write([QUIET], 1)
    drain(relay)  # Or connecting to Kafka would use up the pause.
    write(BUSY[:1], 100)

    assert drain(relay) == 100
    assert 0 < len(searches) < 5


def test_a_backlog_of_many_aggregates_is_not_searched(relay, topic, configure, searches):
    configure(RELAY_BATCH_SIZE=32 * 5 * 16)
    write([name for shard in range(32) for name in names_in(shard, 5)], 17)

    assert relay.run_once() > 0
    assert searches == []
