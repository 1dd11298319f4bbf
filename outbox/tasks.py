"""Tasks for Celery beat. Only a project that uses Celery imports this module."""

import os
import threading
import time
from functools import cache

from celery import shared_task

from outbox import retention
from outbox.debezium.witness import Witness
from outbox.errors import is_outage
from outbox.relay.core import Relay
from outbox.relay.modes import relay_for
from outbox.workers import OutageLog

TICK_BUDGET = 5.0  # Seconds. The next tick carries on with a longer backlog.


@shared_task
def relay(using: str = "default") -> None:
    """Relay until the outbox is empty."""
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


@shared_task
def clean_up(using: str = "default") -> None:
    retention.clean_up(using)
