"""Tasks for Celery beat. Only a project that uses Celery imports this module."""

import os
import threading
import time
from functools import cache

from celery import Task, shared_task, signals

from outbox import retention
from outbox.debezium.witness import Witness
from outbox.errors import is_outage
from outbox.jobs import embedded
from outbox.relay.core import Relay
from outbox.relay.modes import relay_for
from outbox.workers import OutageLog

TICK_BUDGET = 5.0  # Seconds. The next tick carries on with a longer backlog.


@shared_task(bind=True)
def relay(task: "Task[..., None]", using: str = "default") -> None:
    """Relay until the outbox is empty."""
    _see_to_the_jobs(task, using)
    driver, outages, busy = _driver(using, os.getpid())
    if not busy.acquire(blocking=False):
        return  # While Kafka is slow, ticks would otherwise pile up and take every thread.
    try:
        deadline = time.monotonic() + TICK_BUDGET
        while driver.run_once() and time.monotonic() < deadline:
            pass
        outages.succeeded()
    except Exception as error:
        if not is_outage(error):
            raise
        outages.failed(error)
    finally:
        busy.release()


@cache
def _driver(using: str, pid: int) -> "tuple[Relay | Witness, OutageLog, threading.Lock]":
    """One for each process, because a producer that is inherited through a fork hangs."""
    return relay_for(using), OutageLog(f"The beat relay of {using}"), threading.Lock()


@shared_task(bind=True)
def clean_up(task: "Task[..., None]", using: str = "default") -> None:
    _see_to_the_jobs(task, using)
    retention.clean_up(using)


def _see_to_the_jobs(task: "Task[..., None]", using: str) -> None:
    """From its first tick on, a worker's process runs the database's jobs, in threads beside Celery's."""
    if not (task.request.called_directly or task.request.is_eager):
        embedded.keep_running(using)


@signals.worker_shutting_down.connect
def _take_no_more_jobs(**_: object) -> None:
    embedded.stop(wait=False)


@signals.worker_process_shutdown.connect
@signals.worker_shutdown.connect
def _let_running_jobs_end(**_: object) -> None:
    embedded.stop(wait=True)
