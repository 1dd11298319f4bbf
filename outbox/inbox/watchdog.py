"""Finds the handler that is to blame when a whole transaction is lost, and keeps that one from running again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections

from outbox.conf import options
from outbox.inbox.messages import Message
from outbox.inbox.records import Place

# The share of FROZEN_TIMEOUT for which earlier handlers may have been silent when the next one starts.
SLACK = 0.1


class HandlerTooSlow(Exception):
    pass


class Convicted(Exception):
    """Stands in for a handler that would only lose the transaction again."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Watchdog:
    """Watches the handlers of one batch, through every try at committing it."""

    def __init__(self, using: str) -> None:
        self.ran: Message | None = None  # The last whose handler was called in this transaction.
        self.spared_a_slow_handler = False
        self._using = using
        self._heard_at = time.monotonic()
        self._overran: Message | None = None
        self._convicted: dict[Place, Exception] = {}

    def begin(self) -> None:
        self.ran, self._overran, self._heard_at = None, None, time.monotonic()

    @contextmanager
    def watching(self, message: Message, *, alone: bool = True) -> Iterator[None]:
        """A batch handler's call is watched under its first message, which is not thereby the slow one."""
        if self._convicted and (error := self._convicted.get(message.record.place)):
            self.spared_a_slow_handler |= isinstance(error, HandlerTooSlow)
            raise Convicted(error)
        limit = options().frozen_timeout
        if time.monotonic() - self._heard_at > limit * SLACK:
            with connections[self._using].cursor() as sql:
                sql.execute("SELECT")  # Or the silences of many handlers would add up.
            self._heard_at, self._overran = time.monotonic(), None
        self.ran, deadline = message, time.monotonic() + limit * (1 - SLACK)
        try:
            yield
        finally:
            if alone and time.monotonic() > deadline:
                self._overran = message

    def convict_if_slow(self) -> None:
        """PostgreSQL ends a transaction that is silent for too long, as it is while a handler waits for the outside."""
        if self._overran:
            self._convicted[self._overran.record.place] = HandlerTooSlow(
                "The handler was slow, and its transaction was lost. "
                f"PostgreSQL allows {options().frozen_timeout:g} s between queries."
            )

    def convict(self, error: Exception) -> None:
        """Make this error the next attempt of the message whose handler ran last."""
        if self.ran:
            self._convicted.setdefault(self.ran.record.place, error)
