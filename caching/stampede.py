"""Many callers miss a key at once, and one of them loads it.

The threads of a process send one of their number to Redis, where the processes compete for a lock. Nobody waits
while holding that lock, so callers whose keys overlap cannot deadlock.
"""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from django.db import connections

from caching import store
from caching.breaker import Breaker

LOCK_SECONDS = 2.0  # How long a loader that has died holds up the others.
LONGEST_WAIT = 3.0  # Longer than the lock, so that one waiter succeeds a dead loader before all of them give up.
POLL_SECONDS = 0.01

Values = dict[str, str]
# Loads and stores these keys. It is told their stamps from just before, or None if Redis has failed.
Load = Callable[[list[str], Mapping[str, int] | None], Values]

_tickets = count()


@dataclass(eq=False)
class _Flight:
    """One thread's errand to fetch some keys."""

    ticket: int = field(default_factory=partial(next, _tickets))
    landed: threading.Event = field(default_factory=threading.Event)
    values: Values = field(default_factory=dict)


_flights: dict[str, _Flight] = {}
_flights_lock = threading.Lock()


class Miss:
    """One caller's way to the values that it did not find."""

    def __init__(self, load: Load, breaker: Breaker, *, serve_stale: bool) -> None:
        self._load = load
        self._breaker = breaker
        self._serve_stale = serve_stale
        self._ticket = next(_tickets)
        self._deadline = time.monotonic() + LONGEST_WAIT

    def resolve(self, keys: list[str]) -> Values:
        """Return every key's value, after waiting at most `LONGEST_WAIT` for other callers."""
        # Joining a flight means waiting for it, which a caller who will take a stale value need not do.
        values = self._take_turn(keys) if self._serve_stale else {}
        while missing := [key for key in keys if key not in values]:
            values |= self._share(missing) if self._patience() else self._take_turn(missing)
        return values

    def _share(self, keys: list[str]) -> Values:
        """Fetch the keys that no other thread is fetching, then wait for the rest. Some may still be missing."""
        with _flights_lock:
            mine = _Flight()
            flights = {key: _flights.setdefault(key, mine) for key in keys}
        led = [key for key in keys if flights[key] is mine]
        try:
            mine.values = self._fetch(led)
        finally:
            with _flights_lock:
                for key in led:
                    del _flights[key]
            mine.landed.set()
        for flight in set(flights.values()) - {mine}:
            _return_connections()
            flight.landed.wait(self._patience())
        # A flight that left before this caller came may have read the row before a commit that the caller knows of.
        # The next flight will do, and usually finds in Redis what this one stored.
        recent = {key: flight for key, flight in flights.items() if flight.ticket > self._ticket}
        return {key: flight.values[key] for key, flight in recent.items() if key in flight.values}

    def _fetch(self, keys: list[str]) -> Values:
        values = self._take_turn(keys) if keys else {}
        while missing := [key for key in keys if key not in values]:
            _return_connections()
            time.sleep(POLL_SECONDS)
            values |= self._take_turn(missing)
        return values

    def _take_turn(self, keys: list[str]) -> Values:
        """Return what Redis has, and load what no other process is loading. Past the deadline, load that too."""
        token = secrets.token_hex(16)
        claims = self._breaker.attempt(partial(store.claim, keys, token, LOCK_SECONDS, serve_stale=self._serve_stale))
        if claims is None:
            return self._load(keys, None)
        values = {key: claim.value for key, claim in claims.items() if claim.value}
        won = [key for key, claim in claims.items() if claim.won]
        try:
            if wanted := won if self._patience() else [key for key in keys if key not in values]:
                values |= self._load(wanted, {key: claims[key].stamp for key in wanted})
        finally:
            if won:
                self._breaker.attempt(partial(store.release, won, token))
        return values

    def _patience(self) -> float:
        return max(0, self._deadline - time.monotonic())


def _return_connections() -> None:
    """Waiters that kept theirs could empty a pool, and starve the very loader that they wait for."""
    for connection in connections.all(initialized_only=True):
        if connection.autocommit:  # Closing any other would lose its transaction.
            connection.close()
