"""Waking the relay or a worker after a commit. Only a hint: polling covers a wake-up that is lost."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from django.db import DatabaseError, connections, transaction
from psycopg.sql import Literal

from outbox.conf import options
from outbox.db.sockets import is_direct
from outbox.runtime.waking import Wakeup, idle_interval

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


class Listener(Wakeup):
    """Is woken by commits too. It has a connection of its own, since a pooled one would forget to listen."""

    def __init__(self, using: str, channel: str = EVENTS) -> None:
        super().__init__()
        self._using, self._channel = using, channel
        self._connection: psycopg.Connection | None = None
        self._behind_pooler = False
        self._woken_at = time.monotonic()

    def poll_interval(self) -> float:
        return max(options().longest_wait, idle_interval(self._woken_at) if self._connection else 0)

    def wait(self, timeout: float) -> bool:
        if self._behind_pooler:
            return super().wait(timeout)
        try:
            with connections[self._using].wrap_database_errors:
                if self._connection is None:
                    self._listen()
                    return True  # A commit may have slipped in before the LISTEN.
                if not self._wait_for(timeout, self._connection.fileno()):
                    return False
                for notice in self._connection.notifies(timeout=0):
                    self._hints.add(notice.payload)
                    self._woken_at = time.monotonic()
        except BaseException:
            self.close()  # It may lead to a server that has become a standby.
            raise
        return True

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
