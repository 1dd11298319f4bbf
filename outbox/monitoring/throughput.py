"""How many events an outbox has sent lately, at a cost that does not grow with the traffic."""

from dataclasses import dataclass

from django.db import connections

MINUTES = 30
EXACT_UP_TO = 5000  # Events in a minute. Beyond it, the distance between its first and last rows stands for a count.

_IN_MINUTE = "FROM outbox_event WHERE status = 'PROCESSED' AND sent_at > start AND sent_at <= start + interval '1 min'"
_PER_MINUTE = f"""
    SELECT CASE WHEN counted < {EXACT_UP_TO} THEN counted ELSE greatest(counted,
        (SELECT position {_IN_MINUTE} ORDER BY sent_at DESC LIMIT 1)
        - (SELECT position {_IN_MINUTE} ORDER BY sent_at LIMIT 1) + 1
    ) END
    FROM generate_series(now() - interval '{MINUTES} min', now() - interval '1 min', interval '1 min') start,
    LATERAL (SELECT count(*) counted FROM (SELECT {_IN_MINUTE} ORDER BY sent_at LIMIT {EXACT_UP_TO}) sample) minute
    ORDER BY start
"""


@dataclass(frozen=True)
class Throughput:
    per_minute: list[int]  # Oldest first.

    @property
    def total(self) -> int:
        return sum(self.per_minute)

    @property
    def estimated(self) -> bool:
        return max(self.per_minute) >= EXACT_UP_TO

    @property
    def bars(self) -> list[tuple[int, int]]:
        """Each minute's count, and its height out of 100. One event is still visible beside thousands."""
        peak = max(self.per_minute)
        return [(count, max(100 * count // peak, 8) if count else 3) for count in self.per_minute]


def of_outbox(using: str) -> Throughput:
    with connections[using].cursor() as sql:
        sql.execute(_PER_MINUTE)
        return Throughput([count for (count,) in sql.fetchall()])
