"""The relay inside a Celery worker, which beat's ticks drive. It stands by while `run_relay` does the work."""

import threading
import time
from contextlib import closing

from django.db import connections

from outbox.conf import options
from outbox.errors import is_outage
from outbox.models import Heartbeat
from outbox.publishing.wakeups import Listener
from outbox.relay.modes import relay_for
from outbox.runtime.heartbeats import INTERVAL, seconds_since
from outbox.runtime.workers import OutageLog

TICK_BUDGET = 5.0  # Seconds. The next tick carries on with a longer backlog.
SLACK = 1.0  # By which a heartbeat may be late.
STAY = 0.95  # Of the time between two ticks.

stop = threading.Event()


class Standby:
    def __init__(self, using: str) -> None:
        self._using = using
        self._relay = relay_for(using)
        self._outages = OutageLog(f"The beat relay of {using}")
        self._busy = threading.Lock()  # While Kafka is slow, ticks would otherwise pile up and take every thread.
        self._ticked_at = 0.0

    def tick(self, *, may_stay: bool) -> None:
        """Relay until the outbox is empty. With BEAT_INTERVAL and no `run_relay`, go on until the next tick."""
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
        if self._silence() < INTERVAL + SLACK:
            return
        self._drain()
        began, database = time.monotonic(), connections[self._using]
        with closing(Listener(self._using)) as wakeups:
            # A prefork child cannot hear of the next tick, so it is free again before that one comes.
            while not stop.is_set() and (left := self._ticked_at + interval * STAY - time.monotonic()) > 0:
                if database.settings_dict["OPTIONS"].get("pool"):
                    database.close()  # A pool's few connections are for tasks that have work.
                if not self._relay.behind:
                    wakeups.wait(min(left, options().longest_wait), stop)
                if self._silence() < time.monotonic() - began:
                    return
                self._drain()

    def _drain(self) -> None:
        deadline = time.monotonic() + TICK_BUDGET
        while self._relay.run_once() and time.monotonic() < deadline:
            pass

    def _silence(self) -> float:
        return seconds_since(Heartbeat.RUN_RELAY, self._using)
