"""The relay inside a Celery worker, which beat's ticks drive. It stands by while `run_relay` does the work."""

import threading
import time
from contextlib import closing

from django.db import connections

from outbox.conf import options
from outbox.errors import is_outage
from outbox.heartbeats import INTERVAL, seconds_since
from outbox.models import Heartbeat
from outbox.relay.modes import relay_for
from outbox.wakeups import Listener
from outbox.workers import OutageLog

TICK_BUDGET = 5.0  # Seconds. The next tick carries on with a longer backlog.
SLACK = 1.0  # By which a heartbeat or a tick may be late.

stop = threading.Event()


class Standby:
    def __init__(self, using: str) -> None:
        self._using = using
        self._relay = relay_for(using)
        self._outages = OutageLog(f"The beat relay of {using}")
        self._busy = threading.Lock()  # While Kafka is slow, ticks would otherwise pile up and take every thread.
        self._ticked_at = 0.0

    def tick(self, *, may_stay: bool) -> None:
        """Relay until the outbox is empty. With BEAT_INTERVAL and no `run_relay`, go on for as long as ticks come."""
        self._ticked_at = time.monotonic()
        if not self._busy.acquire(blocking=False):
            return
        try:
            if may_stay and (interval := options().beat_interval):
                self._stand_in(interval)
            else:
                self._drain()
            self._outages.succeeded()
        except Exception as error:
            if not is_outage(error):
                raise
            self._outages.failed(error)
        finally:
            self._busy.release()

    def _stand_in(self, interval: float) -> None:
        if (silence := self._silence()) < INTERVAL + SLACK:
            return
        # An idle `run_relay` is silent for longer than a busy one, and leaves no event behind.
        if not self._drain() and silence < options().idle_poll_interval + SLACK:
            return
        began, database = time.monotonic(), connections[self._using]
        with closing(Listener(self._using)) as wakeups:
            while not stop.is_set() and time.monotonic() < self._ticked_at + interval + SLACK:
                if database.settings_dict["OPTIONS"].get("pool"):
                    database.close()  # A pool's few connections are for tasks that have work.
                if not self._relay.behind:
                    wakeups.wait(options().longest_wait, stop)
                if self._silence() < time.monotonic() - began:
                    return
                self._drain()

    def _drain(self) -> int:
        count, deadline = 0, time.monotonic() + TICK_BUDGET
        while time.monotonic() < deadline and (relayed := self._relay.run_once()):
            count += relayed
        return count

    def _silence(self) -> float:
        return seconds_since(Heartbeat.RUN_RELAY, self._using)
