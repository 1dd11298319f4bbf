"""Tells workers that work is due. A message that is lost here costs only the wait for the sweeper."""

import logging
import time

from celery import current_app
from django.conf import settings
from kombu.exceptions import OperationalError
from kombu.pools import producers
from redis import RedisError

logger = logging.getLogger(__name__)

PAUSE = 2  # Seconds. Without it, a batch of 500 orders would wait out 500 timeouts.

_paused_until: float | None = None


def send(task: str, count: int = 1) -> None:
    """Send `count` tasks, or give up within about one Redis timeout."""
    global _paused_until
    if not count or (_paused_until and time.monotonic() < _paused_until):
        return
    try:
        _send(task, count)
    except (OperationalError, RedisError) as error:
        if _paused_until is None:
            logger.warning("Redis failed, so outside calls wait for the sweeper until it returns: %s", error)
        _paused_until = time.monotonic() + PAUSE
    else:
        _paused_until = None


def _send(task: str, count: int) -> None:
    # The workers' own timeout has to outlast a blocking read, and is far too long for a consumer to wait.
    timeouts = {"socket_timeout": settings.REDIS_TIMEOUT, "socket_connect_timeout": settings.REDIS_TIMEOUT}
    connection = current_app.connection_for_write(settings.CELERY_BROKER_URL, transport_options=timeouts)
    with producers[connection].acquire(block=True) as producer:
        for _ in range(count):
            current_app.send_task(task, producer=producer)
