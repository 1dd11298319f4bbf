"""What a relay, a consumer or a worker knows of itself. Each function returns what is wrong."""

import math
import time
from collections.abc import Sequence

from outbox.conf import options
from outbox.db.probes import Probe, ping
from outbox.models import Heartbeat
from outbox.runtime.heartbeats import HeartbeatWriter

HUNG_AFTER = 15  # Times STALLED_AFTER. A restart in the middle of a slow batch would only begin that batch again.


def lack_of_progress(heartbeats: Sequence[HeartbeatWriter]) -> list[str]:
    """Asks no server."""
    return [
        f"{name_of(it)} has made no progress {'yet' if math.isinf(it.age) else f'for {it.age:.0f} s'}. {it.outage}"
        for it in heartbeats
        if it.age > options().stalled_after
    ]


def hung_loops(heartbeats: Sequence[HeartbeatWriter]) -> list[str]:
    """Only what a restart can cure. A loop that pauses for an outage still comes round."""
    limit = HUNG_AFTER * options().stalled_after
    silent = [it for it in heartbeats if (it.age if it.is_stuck else time.monotonic() - it.looped_at) > limit]
    # A query to a database that has vanished may never return, and a new process would wait for it just the same.
    pings = [Probe(ping, it.using, name=f"The liveness check of {it.using}", patience=0.5) for it in silent]
    return [
        f"{name_of(it)} has hung for over {limit:.0f} s."
        for it, database in zip(silent, pings, strict=True)
        if not database.error
    ]


def name_of(heartbeat: HeartbeatWriter) -> str:
    roles = {Heartbeat.RUN_RELAY: f"The relay of {heartbeat.using}", Heartbeat.JOBS: f"The worker of {heartbeat.using}"}
    return roles.get(heartbeat.worker, f"The consumer {heartbeat.worker}")
