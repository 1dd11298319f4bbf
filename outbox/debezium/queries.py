"""What changes in the outbox table while Debezium is the relay."""

from datetime import datetime
from typing import NamedTuple

from django.db import connections

from outbox.models import OutboxEvent
from outbox.relay.queries import DISCARDED, LOCK_SPACE, PENDING_SAMPLE

_SAME = [field.column for field in OutboxEvent._meta.concrete_fields if field.name not in ("event_type", "payload")]

# Debezium reacts to nothing but an insert.
_REINSERT = f"""
    WITH gone AS (DELETE FROM outbox_event WHERE position = ANY(%s) AND status = 'PENDING' RETURNING *)
    INSERT INTO outbox_event ({", ".join(_SAME)}, event_type, payload)
    SELECT {", ".join(_SAME)},
           CASE WHEN discarded THEN '{DISCARDED}' ELSE event_type END, CASE WHEN discarded THEN '' ELSE payload END
    FROM gone ORDER BY position
"""


class Pending(NamedTuple):
    position: int
    aggregate_type: str
    created_at: datetime


def take_turn(using: str) -> None:
    """Wait for any other relay's transaction, which might be changing the same rows in another order."""
    with connections[using].cursor() as sql:
        sql.execute(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, -1)")


def oldest_pending(using: str) -> list[Pending]:
    """Some of the oldest pending events of each shard."""
    with connections[using].cursor() as sql:
        sql.execute(PENDING_SAMPLE)
        return [Pending(*row) for row in sql.fetchall()]


def mark_seen(using: str, ids: list[str]) -> int:
    with connections[using].cursor() as sql:
        sql.execute(
            "UPDATE outbox_event SET status = 'PROCESSED', sent_at = coalesce(sent_at, clock_timestamp()) "
            "WHERE id = ANY(%s::uuid[]) AND status || '' = 'PENDING'",  # The || keeps the planner on the index of ids.
            [ids],
        )
        return int(sql.rowcount)


def reinsert(using: str, positions: list[int]) -> int:
    """Make Debezium send those of these events that are pending."""
    with connections[using].cursor() as sql:
        sql.execute(_REINSERT, [positions])
        return int(sql.rowcount)
