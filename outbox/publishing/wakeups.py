"""Waking the relay or a worker after a commit. Only a hint: polling covers a wake-up that is lost."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from django.db import DatabaseError, connections, transaction
from psycopg.sql import Literal

from outbox.db.sockets import has_input, is_direct
from outbox.errors import Unavailable

logger = logging.getLogger(__name__)

EVENTS, JOBS = "outbox", "outbox_jobs"  # The channels.


@dataclass(frozen=True)
class _Wakeup:
    using: str
    channel: str
    hint: str

    def __call__(self) -> None:
        with suppress(DatabaseError), connections[self.using].cursor() as sql:
            sql.execute(f"NOTIFY {self.channel}" + (f", {Literal(self.hint).as_string()}" if self.hint else ""))


def send_on_commit(using: str, channel: str = EVENTS, hint: str = "") -> None:
    """Send one wake-up for the whole transaction, after it: a NOTIFY inside would serialise the server's commits."""
    wakeup = _Wakeup(using, channel, hint)
    if not any(wakeup in entry for entry in connections[using].run_on_commit):
        transaction.on_commit(wakeup, using=using)


class Listener:
    """Waits on a connection of its own, since a pooled one would forget that it was listening."""

    def __init__(self, using: str, channel: str = EVENTS) -> None:
        self._using, self._channel = using, channel
        self._connection: psycopg.Connection | None = None
        self._behind_pooler = False

    @property
    def is_listening(self) -> bool:
        return self._connection is not None

    def wait(self, timeout: float, stop: threading.Event | None = None) -> list[str]:
        """Return the hint of each wake-up, and so nothing if the time ran out."""
        if self._behind_pooler:
            (stop or threading.Event()).wait(timeout)
            return []
        try:
            if self._connection is None:
                self._listen()
                return [""]  # A commit may have slipped in before the LISTEN.
            # psycopg's own wait comes round ten times a second.
            deadline = time.monotonic() + timeout
            while not has_input(self._connection, min(left := deadline - time.monotonic(), 1)):
                if left <= 1 or (stop and stop.is_set()):
                    return []
            return [it.payload for it in self._connection.notifies(timeout=0)]
        except psycopg.OperationalError as error:
            self.close()
            raise Unavailable(str(error)) from error

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _listen(self) -> None:
        self._connection = psycopg.connect(**connections[self._using].get_connection_params(), autocommit=True)
        # Behind a pooler, LISTEN would stay on a shared server connection, and wake whichever client had it next.
        if is_direct(self._connection):
            self._connection.execute(f"LISTEN {self._channel}")
        else:
            who = "worker" if self._channel == JOBS else "relay"
            logger.info("%s is behind a connection pooler, so its %s only polls", self._using, who)
            self._behind_pooler = True
            self.close()
