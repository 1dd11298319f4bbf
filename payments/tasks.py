"""A task names no payment. It takes whichever is due, so a lost, late or repeated task does no harm."""

import logging
import threading
import time

from celery import shared_task
from django.conf import settings
from django.db import OperationalError

from payments import leases, settlement
from payments.wakeup import wake_workers

logger = logging.getLogger(__name__)

# However slow the gateway is, a quarter of the worker's threads stay free for the relay's ticks.
MAX_CALLS = max(1, settings.CELERY_WORKER_CONCURRENCY * 3 // 4)
TURN = 1  # Seconds. A task that worked through a whole backlog would hold up the worker's shutdown.

_slots = threading.BoundedSemaphore(MAX_CALLS)


@shared_task
def settle() -> None:
    """Settle due payments for one turn, then hand any that remain to a new task."""
    if not _slots.acquire(blocking=False):
        return  # Each task that holds a slot looks for more work when its call ends.
    try:
        more = _take_turn()
    finally:
        _slots.release()
    if more:
        wake_workers()


@shared_task
def sweep() -> None:
    """Send tasks for payments whose task was lost, whose worker died or whose backoff has ended."""
    try:
        wake_workers(leases.mark_swept(limit=MAX_CALLS))
    except OperationalError as error:
        logger.warning("Payments wait for their database: %s", error)


def _take_turn() -> bool:
    end = time.monotonic() + TURN
    try:
        while settlement.settle_next():
            if time.monotonic() > end:
                return True
    except OperationalError as error:
        # The payment comes due again. The sweeper reports an outage, so each of a hundred threads need not.
        logger.debug("A payment's attempt lost its database: %s", error)
    return False
