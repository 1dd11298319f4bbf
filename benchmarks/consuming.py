"""How fast a consumer works through a full topic, with a handler that stores one row for each message."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import arena as arenas
from benchmarks import meter, peers, release
from benchmarks.meter import Run
from benchmarks.work import AGGREGATES, BULK_SIZE
from stack.errors import StackError
from stack.runtime import Stack

ONE_BY_ONE, IN_BULK = 15_000, 60_000


def compare(stack: Stack) -> Iterator[tuple[str, Run]]:
    yield "consumer/orderbox", timed(stack, ONE_BY_ONE, "run_consumer", "effects")
    if source := release.source():
        yield "consumer/release", timed(stack, ONE_BY_ONE, "run_consumer", "effects", source=source)
    yield "consumer/per-message", timed(stack, 2000, "per_message_consumer")
    yield "consumer/per-message-ids-only", timed(stack, 3000, "per_message_consumer", "--ids-only")
    yield "consumer/dbos", timed(stack, 1000, "dbos_consumer", peer="DBOS")


def compare_batches(stack: Stack) -> Iterator[tuple[str, Run]]:
    yield "batch/orderbox", timed(stack, IN_BULK, "run_consumer", "effects-in-bulk", batch_size=BULK_SIZE)
    yield "batch/faststream", timed(stack, IN_BULK, "faststream_consumer", peer="FastStream")


def timed(
    stack: Stack, size: int, *command: str, source: Path | None = None, peer: str = "", batch_size: int = 0
) -> Run:
    with arenas.new(stack, source, PUBLISHER="confluent-kafka") as arena, arena.connect() as database:

        def done() -> int:
            [(newest,)] = database.execute("SELECT coalesce(max(id), 0) FROM project_effect", prepare=False)
            return int(newest)

        arena.add_backlog(size)
        arena.run("run_relay", "--once")
        arena.variables = {"BENCH_PREPARED": "1"}  # As the manual advises. The release has no such engine.
        arena.extra_path = peers.installed(peer) if peer else None
        arena.options |= {"CONSUMER_BATCH_SIZE": batch_size} if batch_size else {}
        with arena.running(*command) as process:
            run = meter.throughput(process, done, size)
            meter.wait_until(lambda: database.execute("SELECT FROM project_effect").rowcount >= size, command[0])
        effects = [
            found
            for (found,) in database.execute("SELECT array_agg(number ORDER BY id) FROM project_effect GROUP BY name")
        ]
    if effects != [list(range(1, size // AGGREGATES + 1))] * AGGREGATES:
        raise StackError(f"{command[0]} did not apply each event once and in order.")
    return run
