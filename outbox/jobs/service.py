"""The worker as a long-running process, or as a part of one."""

import logging
import threading
from contextlib import closing
from functools import partial

from django.db import connections

from outbox.conf import options
from outbox.errors import is_outage
from outbox.jobs import borrowing
from outbox.jobs.worker import Worker
from outbox.models import Heartbeat
from outbox.publishing import wakeups
from outbox.runtime.heartbeats import heartbeat_of
from outbox.runtime.workers import repeat, side_by_side

logger = logging.getLogger(__name__)


def serve(aliases: list[str], stop: threading.Event) -> None:
    """Run jobs until asked to stop. Each database has its own threads, so that its outage holds up no other."""
    parts = [(using, Worker(using), wakeups.Listener(using, wakeups.JOBS)) for using in aliases]
    side_by_side([partial(loop, *it, stop) for it in parts for loop in (_work, _listen)], stop)


def _work(using: str, worker: Worker, listener: wakeups.Listener, stop: threading.Event) -> None:
    borrowing.bypass_the_pool_in_this_thread(using)
    own = heartbeat_of(Heartbeat.JOBS, using)

    def step() -> None:
        pause = worker.run_once(is_woken=listener.is_listening)
        own.is_stuck = worker.is_stuck()
        if not own.is_stuck:
            own.beat()
        stop.wait(worker.pacer.linger)
        worker.wakeup.wait(pause - worker.pacer.linger)

    with closing(worker), closing(connections[using]):
        repeat(step, worker=f"The worker of {using}", stop=stop, heartbeat=own)
        _let_running_jobs_end(worker)


def _listen(using: str, worker: Worker, listener: wakeups.Listener, stop: threading.Event) -> None:
    def step() -> None:
        for name in listener.wait(options().idle_poll_interval, stop):
            worker.expect(name)
        stop.wait(worker.pacer.linger)

    with closing(listener):
        repeat(step, worker=f"The listener of the worker of {using}", stop=stop)
    worker.wakeup.set()  # So that it sees the stop.


def _let_running_jobs_end(worker: Worker) -> None:
    """Each has until the end of its lease."""
    try:
        while worker.is_busy():
            worker.wakeup.wait(0.1)
            worker.wakeup.clear()
            worker.record()
    except Exception as error:
        if not is_outage(error):
            raise
        logger.warning("The worker stops with jobs unfinished, which run again when their leases end: %s", error)
