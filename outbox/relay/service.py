"""The relay as a long-running process."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from django.db import connections

from outbox.conf import options
from outbox.models import Heartbeat
from outbox.publishing.wakeups import Listener
from outbox.relay.core import Relay
from outbox.relay.modes import relay_for
from outbox.runtime import heartbeats
from outbox.runtime.heartbeats import heartbeat_of
from outbox.runtime.pacing import Pacer
from outbox.runtime.workers import repeat, side_by_side

# Seconds. A relay's cycle waits for Kafka, so it is longer than a consumer's even when the machine is not busy.
# Every consumer pays for a relay's linger in latency, so the relay lingers only when its cycles take longer than this.
USUAL_CYCLE = 0.02


def serve(aliases: list[str], stop: threading.Event) -> None:
    """Relay until asked to stop. Each database has its own threads, so that its outage holds up no other."""
    loops: list[Callable[[], None]] = []
    for using in aliases:
        backlog = threading.Event()
        loops.append(partial(_lead, using, backlog, stop))
        if options().relay == "polling":
            loops.append(partial(_help, using, backlog, stop))
    side_by_side(loops, stop)


def _lead(using: str, backlog: threading.Event, stop: threading.Event) -> None:
    pacer, own = Pacer(free=USUAL_CYCLE), heartbeat_of(Heartbeat.RUN_RELAY, using)
    with closing(relay_for(using)) as relay, closing(Listener(using)) as wakeups:

        def step() -> None:
            began = time.monotonic()
            if (count := relay.run_once()) >= options().relay_batch_size // 4:
                backlog.set()
            own.beat()
            if count:
                pacer.worked(since=began, has_backlog=relay.behind)
                stop.wait(pacer.linger)
            if not relay.behind:
                rest(options().longest_wait)

        def rest(usual: float) -> None:
            """Until a commit or the next poll. The heartbeats go on, or beat's relay would take over."""
            poll_at = time.monotonic() + (pacer.poll_interval(usual) if wakeups.is_listening else usual)
            while not stop.is_set() and (left := poll_at - time.monotonic()) > 0:
                if wakeups.wait(min(left, max(heartbeats.INTERVAL - own.age, 0.1)), stop):
                    pacer.was_woken()
                    return
                own.beat()

        try:
            repeat(step, worker=f"The relay of {using}", stop=stop, heartbeat=own)
        finally:
            backlog.set()  # So that the helper sees the stop.


def _help(using: str, backlog: threading.Event, stop: threading.Event) -> None:
    """A cycle waits in turn for PostgreSQL and for Kafka. During a backlog, this second relay uses those waits."""
    with closing(Relay(using)) as relay:

        def step() -> None:
            # Stops only after an empty cycle: the lead may have gone to sleep because this one held the shards.
            if not relay.run_once():
                backlog.clear()
                connections[using].close()  # In a small pool, an idle helper would hold what the lead needs.
                wait()

        def wait() -> None:
            while not (stop.is_set() or backlog.wait(options().idle_poll_interval)):
                pass

        wait()
        if not stop.is_set():
            repeat(step, worker=f"The helper of the relay of {using}", stop=stop)
