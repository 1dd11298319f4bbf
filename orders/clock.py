"""A clock that stands still while our own pipeline is down or behind, so that an outage makes no order late.

It is ticked only when the pipeline has just been found current, and counts only the time between ticks that
are close together. All its times come from the database, so the clocks of other machines do not matter.
"""

from datetime import timedelta

from django.db import connections
from django.db.models import DurationField
from django.db.models.expressions import RawSQL

# Ticks come every 2 s. One late or lost tick is ordinary; after a longer silence nobody knows what was running.
MAX_GAP = timedelta(seconds=6)

_READING_NOW = """
    clock.reading + CASE WHEN clock_timestamp() - clock.ticked_at BETWEEN interval '0' AND %s
                         THEN clock_timestamp() - clock.ticked_at ELSE interval '0' END
"""


def advance() -> timedelta:
    """Tick, and return the new reading. Ticking more often, as two beats do, makes the clock no faster."""
    with connections["orders"].cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO orders_clock AS clock (id, reading, ticked_at) VALUES (1, interval '0', clock_timestamp())
            ON CONFLICT (id) DO UPDATE SET reading = {_READING_NOW}, ticked_at = clock_timestamp()
            RETURNING reading
            """,
            [MAX_GAP],  # type: ignore[list-item]
        )
        reading: timedelta = cursor.fetchone()[0]
    return reading


def after(delay: timedelta) -> RawSQL:
    """The reading that is `delay` from now, as an expression, which costs its statement no query and no lock."""
    # Counting from the stored reading would take the time since the last tick off the delay.
    sql = f"COALESCE((SELECT {_READING_NOW} FROM orders_clock AS clock), interval '0') + %s"
    return RawSQL(sql, [MAX_GAP, delay], output_field=DurationField())
