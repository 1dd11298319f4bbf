"""How long a loop rests between two cycles: longer under load, so that it batches, and longer when all is quiet."""

import time

from outbox.conf import options

SHARE = 0.08  # Of its time, which a loop may spend on small batches before it lingers.
BURST = 0.1  # Seconds of such work that never make it linger. One order's messages stay well below this.
FREE = 0.005  # Seconds of each cycle that do not count, so a loop whose servers answer promptly never lingers.
MOST = 0.03  # Seconds of one cycle that count at most. One stall of a server is no sign of load.


class Pacer:
    """A batch of ten costs little more than a batch of one, and a loop that wakes for each message never gets ten.

    So a loop that has used up its share waits for more work to gather. It never waits with a backlog.
    """

    def __init__(self, free: float = FREE) -> None:
        self._free = free
        self.linger = 0.0  # Seconds to wait before the next cycle.
        self._credit = BURST
        self._worked_at = self._woken_at = time.monotonic()

    def worked(self, *, since: float, has_backlog: bool) -> None:
        now, longest = time.monotonic(), options().max_linger
        earned = min(self._credit + (now - self._worked_at) * SHARE, BURST)
        spent = min(max(now - since - self._free, 0), MOST)
        self._credit = BURST if has_backlog else max(earned - spent, -longest * SHARE)
        self._worked_at, self.linger = now, max(-self._credit, 0) / SHARE

    def was_woken(self) -> None:
        """Under Debezium, the work that a wake-up announces may be there only a few polls later."""
        self._woken_at = time.monotonic()

    def found_nothing(self) -> None:
        self.linger = 0.0

    def poll_interval(self, usual: float) -> float:
        """For a loop that new work wakes. Its interval grows with the time for which it has had none."""
        chosen, quiet = options(), time.monotonic() - max(self._worked_at, self._woken_at)
        return max(usual, min(quiet / 5, chosen.idle_poll_interval, chosen.stalled_after / 4))
