"""Empty jobs a second, and the time from a commit to the job's start, with one worker process."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import arena as arenas
from benchmarks import meter, peers
from benchmarks.arena import Arena
from benchmarks.meter import Run
from benchmarks.work import START
from stack.errors import StackError
from stack.runtime import Stack

BACKLOGS = {"orderbox": 15_000, "procrastinate": 2000, "celery": 5000}
RATE = 50
WARM_UP, TIMED = 100, 300
IDLE_SECONDS = 10

_TIMERS = """
    INSERT INTO outbox_job (id, name, key, arguments, due_at)
    SELECT gen_random_uuid(), 'note', number, '{"number":0}', now() + interval '1 day' + number * interval '1 s'
    FROM generate_series(1, 1000000) number
"""


def compare(stack: Stack) -> Iterator[tuple[str, Run]]:
    for name, size in BACKLOGS.items():
        with _arena(stack, name) as (arena, starts):
            arena.run("job_queue", name, f"--enqueue={size}")
            with arena.running("job_queue", name) as worker:
                run = meter.throughput(worker, lambda: starts.stat().st_size // START.size, size)
            _read(starts, size)
        yield f"jobs/{name}", run
    for name in BACKLOGS:
        with _arena(stack, name) as (arena, starts):
            yield f"job-start/{name}", _start(arena, starts, name)
    with _arena(stack, "orderbox") as (arena, starts):
        with arena.connect() as database:
            database.execute(_TIMERS)
            database.execute("VACUUM ANALYZE outbox_job")  # Or PostgreSQL's own would fall into the run.
            database.execute("CHECKPOINT")
        yield "job-start/orderbox-million-timers", _start(arena, starts, "orderbox")


@contextmanager
def _arena(stack: Stack, name: str) -> Iterator[tuple[Arena, Path]]:
    with arenas.new(stack) as arena:
        (starts := stack.home.run / arena.name).touch()
        arena.variables = {"BENCH_STARTS": str(starts), "BENCH_REDIS_URL": stack.env["REDIS_URL"]}
        if name == "procrastinate":
            arena.extra_path = peers.installed("Procrastinate")
            arena.run("migrate")
        yield arena, starts


def _start(arena: Arena, starts: Path, name: str) -> Run:
    with arena.running("job_queue", name) as worker:
        commits = json.loads(arena.run("job_queue", name, f"--enqueue={WARM_UP + TIMED}", f"--rate={RATE}"))
        time.sleep(1)
        before = meter.cpu_seconds(worker)
        time.sleep(IDLE_SECONDS)
        idle = (meter.cpu_seconds(worker) - before) / IDLE_SECONDS
    started = _read(starts, len(commits))
    percentiles = statistics.quantiles([started[it] - commits[it] for it in range(WARM_UP, len(commits))], n=100)
    return {"p50_ms": percentiles[49] * 1000, "p99_ms": percentiles[98] * 1000, "idle_percent": idle * 100}


def _read(starts: Path, count: int) -> dict[int, float]:
    found = list(START.iter_unpack(starts.read_bytes()))
    if sorted(number for number, _ in found) != list(range(count)):
        raise StackError(f"Not each of the {count:,} jobs ran once: there were {len(found):,} starts.")
    return dict(found)
