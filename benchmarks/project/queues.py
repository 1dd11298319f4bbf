"""The same job in each queue. It appends its number and the time to a file, which takes a few microseconds."""

import os
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple

from django.core.management import call_command
from django.db import transaction

from benchmarks.work import START
from outbox import job


class Queue(NamedTuple):
    enqueue: Callable[[int], object]  # Called in a transaction.
    work: Callable[[], object]


def note(number: int) -> None:
    os.write(_starts(), START.pack(number, time.time()))


@cache
def _starts() -> int:
    return os.open(os.environ["BENCH_STARTS"], os.O_WRONLY | os.O_APPEND)


def orderbox() -> Queue:
    return Queue(job(name="note")(note).enqueue, lambda: call_command("run_worker"))


def procrastinate() -> Queue:
    task = import_module("procrastinate.contrib.django").app.task(name="note")(note)
    options = "--concurrency=32"  # Faster than 1 or 8, and as many as Orderbox has threads.
    return Queue(lambda number: task.defer(number=number), lambda: call_command("procrastinate", "worker", options))


def celery() -> Queue:
    app = import_module("celery").Celery(broker=os.environ["BENCH_REDIS_URL"], fixups=[])
    app.conf.update(task_ignore_result=True, task_default_queue=os.environ["BENCH_STARTS"])
    task = app.task(name="note")(note)
    options = ["--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    return Queue(
        lambda number: transaction.on_commit(lambda: task.delay(number)), lambda: app.worker_main(["worker", *options])
    )


QUEUES = {queue.__name__: queue for queue in (orderbox, procrastinate, celery)}
