"""Reading through the cache, and invalidating it."""

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from django.core.cache import cache as backend
from django.core.serializers.json import DjangoJSONEncoder
from django.db import connections
from redis import RedisError

from caching import store
from caching.breaker import Breaker
from outbox import Unavailable, after_commit

TTL = 15 * 60
TTL_JITTER = 90  # Entries that were filled together must not expire together.
NOT_FOUND_TTL = 30
NOT_FOUND_VERSION = -1  # Older than any row, so that "not found" cannot hide a creation.
SLOWEST_LOAD = 60  # A much slower reader could outlast the invalidation that should refuse its value.

breaker = Breaker(pause=1)


@dataclass(frozen=True)
class Entry:
    """A JSON-able value, and the version of the row that it was read from. Every change raises the version."""

    version: int
    value: Any


class VersionedCache:
    """Values of one kind, called `name`, whose rows live in the database `using`."""

    def __init__(self, name: str, *, using: str) -> None:
        self.name = name
        self.using = using

    def get(self, key: str, load: Callable[[], Entry | None]) -> Any | None:
        """Return the key's value, or None for not found. Calls `load` on a miss, or if Redis fails."""
        return self.get_many([key], lambda _: {key: load()})[key]

    def get_many(self, keys: Sequence[str], load: Callable[[list[str]], Mapping[str, Entry | None]]) -> dict[str, Any]:
        """Like `get`, with one call of `load` for all the misses. A key that it leaves out is not found.

        Inside a transaction the cache is neither read nor filled: the caller must see its own
        writes, and nobody else may see them before they commit.
        """
        cached = None
        if keys and not connections[self.using].in_atomic_block:
            cached = breaker.attempt(partial(store.read, [self._address(key) for key in keys]))
        texts: dict[str, str | bytes] = {key: text for key, text in zip(keys, cached or (), strict=False) if text}
        if missing := [key for key in keys if key not in texts]:
            started = time.monotonic()
            entries = load(missing)
            records = {key: _record(entries.get(key)) for key in missing}
            if cached is not None and time.monotonic() - started < SLOWEST_LOAD:
                breaker.attempt(partial(store.fill, {self._address(key): records[key] for key in missing}))
            texts |= {key: record.value for key, record in records.items()}
        # A miss is decoded like a hit, so that a caller cannot come to rely on a type that JSON loses.
        return {key: json.loads(texts[key]) for key in keys}

    def invalidate_on_commit(self, versions: Mapping[str, int]) -> None:
        """Once the transaction commits, drop values older than these versions. A Redis failure is left to `repair`."""
        if versions:
            after_commit(partial(breaker.attempt, partial(self._invalidate, dict(versions))), using=self.using)

    def repair(self, versions: Mapping[str, int]) -> None:
        """Drop values older than these committed versions now, or raise `Unavailable`."""
        try:
            if versions:
                self._invalidate(versions)
        except RedisError as error:
            raise Unavailable(f"Redis failed: {error}") from error

    def _invalidate(self, versions: Mapping[str, int]) -> None:
        store.invalidate({self._address(key): version for key, version in versions.items()}, TTL)

    def _address(self, key: str) -> str:
        # Unquoted, a colon in a user's text could reach into another cache's keys.
        return str(backend.make_key(f"{self.name}:{quote(key, safe='', errors='surrogatepass')}"))


def _record(entry: Entry | None) -> store.Record:
    if entry is None:
        return store.Record(NOT_FOUND_VERSION, "null", NOT_FOUND_TTL)
    ttl = TTL + random.randint(-TTL_JITTER, TTL_JITTER)
    return store.Record(entry.version, json.dumps(entry.value, cls=DjangoJSONEncoder), ttl)
