"""How fast each relay empties a backlog that built up while it was away."""

from collections.abc import Iterator
from typing import Any

from benchmarks import arena as arenas
from benchmarks import debezium, meter, peers
from benchmarks.arena import Arena
from benchmarks.meter import Run
from benchmarks.topics import Topic
from benchmarks.work import AGGREGATES
from stack.runtime import Stack

BACKLOG = 100_000
LONG_BACKLOG = 300_000  # Debezium decodes some 40,000 events ahead, which a short run would leave untimed.
TUNED = {"RELAY_BATCH_SIZE": 8192}  # As large as Debezium's batches.
JAIMINHO_BACKLOG = 2000  # The whole backlog would take it minutes. It loads all of it at once, so this favours it.


def compare(stack: Stack) -> Iterator[tuple[str, Run]]:
    yield "drain/confluent-kafka", by_orderbox(stack, "confluent-kafka", LONG_BACKLOG, **TUNED)
    yield "drain/confluent-kafka-deleting", by_orderbox(stack, "confluent-kafka", LONG_BACKLOG, KEEP_SENT=0, **TUNED)
    yield "drain/debezium", by_debezium(stack, LONG_BACKLOG)
    yield "drain/kafka-python", by_orderbox(stack, "kafka-python")
    with arenas.new(stack) as arena:
        arena.add_backlog(BACKLOG)
        yield "drain/textbook-poller", timed(arena, BACKLOG, "textbook_poller")
    with arenas.new(stack) as arena:
        arena.add_backlog(AGGREGATES)
        yield "drain/bare-producer", timed(arena, BACKLOG, "bare_producer", str(BACKLOG))
    with arenas.new(stack) as arena:
        arena.add_backlog(AGGREGATES)
        arena.extra_path = peers.installed("django-jaiminho")
        arena.run("migrate", "jaiminho")
        arena.run("jaiminho_backlog", str(JAIMINHO_BACKLOG))
        yield "drain/jaiminho", timed(arena, JAIMINHO_BACKLOG, "events_relay", "--run-in-loop")


def grow(stack: Stack) -> Iterator[tuple[str, Run]]:
    """Uses the faster publisher, in whose rate the database has the greater part."""
    yield "growth/base", by_orderbox(stack, "confluent-kafka")
    with arenas.new(stack, PUBLISHER="confluent-kafka") as arena:
        arena.add_backlog(10 * BACKLOG)
        yield "growth/tenfold-backlog", timed(arena, 10 * BACKLOG, "run_relay")
        arena.add_backlog(BACKLOG, after=10 * BACKLOG)
        yield "growth/tenfold-history", timed(arena, BACKLOG, "run_relay")


def by_orderbox(stack: Stack, publisher: str, size: int = BACKLOG, **options: Any) -> Run:
    with arenas.new(stack, PUBLISHER=publisher, **options) as arena:
        arena.add_backlog(size)
        return timed(arena, size, "run_relay")


def by_debezium(stack: Stack, size: int = BACKLOG) -> Run:
    with arenas.new(stack) as arena, debezium.streaming(arena, debezium.FOR_THROUGHPUT) as connect:
        with debezium.stopped(arena):
            arena.add_backlog(size)
        topic = Topic(arena)
        run = meter.throughput(connect, topic.size, size)
        topic.verify(size)
    return run


def timed(arena: Arena, size: int, *command: str) -> Run:
    topic = Topic(arena)
    earlier = topic.size()
    with arena.running(*command) as process:
        run = meter.throughput(process, lambda: topic.size() - earlier, size)
        topic.verify(earlier + size)
    return run
