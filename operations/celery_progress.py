"""When Celery's worker and beat last made progress. Kept in Redis, which is the only server that both must reach.

Importable without Django's apps, for the health command.
"""

import math
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

ROLES = ("worker", "beat")
ANY_HOST = "*"
_KEEP_MS = 24 * 3600 * 1000


def record(role: str, queues: Iterable[str] = ()) -> None:
    with suppress(RedisError):  # Celery reports the outage, and the ageing mark shows it.
        marks = _redis(settings.CELERY_BROKER_URL).pipeline(transaction=False)
        for place in (socket.gethostname(), ANY_HOST, *map(any_host_of, queues)):
            marks.set(_key(role, place), "", px=_KEEP_MS)
        marks.execute()
        if settings.PROGRESS_FILE:
            Path(settings.PROGRESS_FILE).touch()


def any_host_of(queue: str) -> str:
    return f"{ANY_HOST}{queue}"


def age(role: str, host: str = ANY_HOST) -> float:
    """In seconds. It comes from the mark's time to live, so no two clocks are compared."""
    left = _redis(settings.CELERY_BROKER_URL).pttl(_key(role, host))
    return math.inf if left < 0 else (_KEEP_MS - left) / 1000


def _key(role: str, host: str) -> str:
    return f"{settings.CACHES['default']['KEY_PREFIX']}:progress:{role}:{host}"


@cache
def _redis(url: str) -> Redis:
    return Redis.from_url(url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0))
