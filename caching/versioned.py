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

from caching import stampede, store
from caching.breaker import Breaker
from outbox import Unavailable, after_commit

TTL = 15 * 60
TTL_JITTER = 90  # Entries that were filled together must not expire together.
NOT_FOUND_TTL = 30
SLOWEST_LOAD = 20  # A slower reader could outlast the stamp that should refuse its value: see NOT_FOUND_TTL.

breaker = Breaker(pause=1)


@dataclass(frozen=True)
class Entry:
    """A JSON-able value, and the version of the row that it was read from. Every change raises the version."""

    version: int
    value: Any


Loader = Callable[[list[str]], Mapping[str, Entry | None]]


class VersionedCache:
    """Values of one kind, called `name`, whose rows live in the database `using`.

    For `stale_for` seconds after a value was invalidated or expired, it is still served while another caller loads it.
    """

    def __init__(self, name: str, *, using: str, stale_for: int = 0) -> None:
        self.name = name
        self.using = using
        self.stale_for = stale_for

    def get(self, key: str, load: Callable[[], Entry | None]) -> Any | None:
        """Return the key's value, or None for not found. Of the callers that miss it together, one calls `load`."""
        return self.get_many([key], lambda _: {key: load()})[key]

    def get_many(self, keys: Sequence[str], load: Loader) -> dict[str, Any]:
        """Like `get`. `load` is given all the misses that nobody else is loading, and what it leaves out is not found.

        Inside a transaction the cache is neither read nor filled: the caller must see its own
        writes, and nobody else may see them before they commit.
        """
        if not keys:
            return {}
        key_at = {self._address(key): key for key in keys}
        load_addresses = partial(self._load, load, key_at)
        if connections[self.using].in_atomic_block:
            texts = load_addresses(list(key_at), None)
        else:
            texts = breaker.attempt(partial(store.read, list(key_at))) or {}
            if missing := [address for address in key_at if address not in texts]:
                texts |= stampede.Miss(load_addresses, breaker, serve_stale=self.stale_for > 0).resolve(missing)
        # A miss is decoded like a hit, so that a caller cannot come to rely on a type that JSON loses.
        return {key: json.loads(texts[address]) for address, key in key_at.items()}

    def invalidate_on_commit(self, versions: Mapping[str, int]) -> None:
        """Once the transaction commits, drop values older than these versions. A Redis failure is left to `repair`."""
        if stamps := {key: _stamp(version) for key, version in versions.items()}:
            after_commit(partial(breaker.attempt, partial(self._invalidate, stamps)), using=self.using)

    def repair(self, versions: Mapping[str, int], *, deleted: Mapping[str, int] | None = None) -> None:
        """Drop values older than these committed versions now, or raise `Unavailable`.

        `deleted` gives the last version of each row that is gone. If it comes back, it must have a higher one.
        """
        stamps = {key: _absent(_stamp(version)) for key, version in (deleted or {}).items()}
        stamps |= {key: _stamp(version) for key, version in versions.items()}
        try:
            if stamps:
                self._invalidate(stamps)
        except RedisError as error:
            raise Unavailable(f"Redis failed: {error}") from error

    def clear(self) -> None:
        """After a restore, the rows' versions are behind the stamps, and no invalidation would drop a value."""
        store.delete_all(self._address(""))

    def _load(
        self, load: Loader, key_at: Mapping[str, str], addresses: list[str], stamps: Mapping[str, int] | None
    ) -> dict[str, str]:
        started = time.monotonic()
        entries = load([key_at[address] for address in addresses])
        records = {at: _record(entries.get(key_at[at]), stamps[at] if stamps else store.NO_STAMP) for at in addresses}
        if stamps and time.monotonic() - started < SLOWEST_LOAD:
            breaker.attempt(partial(store.fill, records, self.stale_for))
        return {address: record.value for address, record in records.items()}

    def _invalidate(self, stamps: Mapping[str, int]) -> None:
        store.invalidate({self._address(key): stamp for key, stamp in stamps.items()}, TTL, self.stale_for)

    def _address(self, key: str) -> str:
        # Unquoted, a colon or a hash sign in a user's text could reach another cache's keys, or a lock.
        return str(backend.make_key(f"{self.name}:{quote(key, safe='', errors='surrogatepass')}"))


def _stamp(version: int) -> int:
    """Rows have the even stamps, which leaves room for "not found" between one version and the next."""
    return 2 * version


def _absent(stamp: int) -> int:
    """Newer than the row with this stamp, and older than any later row, so it cannot hide a creation."""
    return stamp | 1


def _record(entry: Entry | None, stamp_before_load: int) -> store.Record:
    if entry is None:
        # That stamp's row had committed before the load began, so it has been deleted since.
        return store.Record(_absent(stamp_before_load), "null", NOT_FOUND_TTL)
    ttl = TTL + random.randint(-TTL_JITTER, TTL_JITTER)
    return store.Record(_stamp(entry.version), json.dumps(entry.value, cls=DjangoJSONEncoder), ttl)
