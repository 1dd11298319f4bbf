"""The relay's locking queries."""

from dataclasses import dataclass
from datetime import timedelta

from django.db import connections
from django.utils import timezone

from outbox import broker
from outbox.errors import next_try, storable
from outbox.models import OutboxEvent
from outbox.publishing import SHARDS

# A quarter, so that a backlog keeps several relays busy while each still has many aggregates to send side by side.
SHARDS_PER_PASS = SHARDS // 4
TOPIC_RETRY_INTERVAL = timedelta(seconds=10)
LOCK_SPACE = int.from_bytes(b"obox")

# The type of the placeholder that keeps a discarded event's number in use. No consumer has a handler for it.
DISCARDED = "outbox.Discarded"

_SENDABLE = """
    status = 'PENDING' AND NOT EXISTS (
        SELECT FROM outbox_event refused
        WHERE refused.status = 'REFUSED'
          AND (refused.aggregate_id, refused.aggregate_type) = (event.aggregate_id, event.aggregate_type)
          AND refused.sequence < event.sequence
    )
"""

# With a plain "shard = number", the planner may walk the whole primary key in search of a shard that has nothing.
_LINE = f"outbox_event event WHERE shard BETWEEN number AND number AND {_SENDABLE} ORDER BY shard, position"

_HEADS = f"""
    generate_series(0, {SHARDS - 1}) number, LATERAL (SELECT position, created_at FROM {_LINE} LIMIT 1) head
"""

PENDING_SAMPLE = f"""
    SELECT event.* FROM generate_series(0, {SHARDS - 1}) number,
    LATERAL (SELECT position, aggregate_type, created_at FROM {_LINE} LIMIT 20) event
"""

# Relays claim whole shards of aggregates. If they claimed rows, two could hold events of one aggregate and swap them.
# MATERIALIZED keeps the lock out of the sort, which would otherwise take it on every shard.
_CLAIM = f"""
    WITH busy AS MATERIALIZED (SELECT number FROM {_HEADS} ORDER BY head.position)
    SELECT number FROM busy WHERE pg_try_advisory_xact_lock({LOCK_SPACE}, number) LIMIT {SHARDS_PER_PASS}
"""

_READ = f"""
    SELECT position, aggregate_type, aggregate_id, discarded, payload, attempts,
           {", ".join(f"convert_to({column}::text, 'UTF8')" for column in OutboxEvent.HEADERS.values())}
    FROM unnest(%s::int[]) number, LATERAL (SELECT * FROM {_LINE} LIMIT %s) event
    ORDER BY position
"""


@dataclass(slots=True)
class Outgoing:
    position: int
    attempts: int
    topic: str
    key: bytes
    value: bytes
    headers: list[tuple[str, bytes]]


def claim(using: str, limit: int) -> list[Outgoing]:
    """Lock some shards until the transaction ends, and return their oldest sendable events in order."""
    with connections[using].cursor() as sql:
        sql.execute(_CLAIM)
        if not (shards := [number for (number,) in sql.fetchall()]):
            return []
        # A second statement, because the first one's snapshot may predate the last holder's commit.
        sql.execute(_READ, [shards, max(limit // len(shards), 1)])
        rows = sql.fetchall()
    events = []
    for position, aggregate_type, aggregate_id, discarded, payload, attempts, *values in rows:
        headers = list(zip(OutboxEvent.HEADERS, values, strict=True))
        if discarded:
            payload, headers = b"", list((dict(headers) | {"ce_type": DISCARDED.encode()}).items())
        events.append(
            Outgoing(position, attempts, broker.topic(aggregate_type), aggregate_id.encode(), payload, headers)
        )
    return events


def mark_sent(using: str, events: list[Outgoing]) -> None:
    with connections[using].cursor() as sql:
        sql.execute(
            # A republished row keeps its first time, so that it cannot outlive the processed ids that guard against it.
            "UPDATE outbox_event SET status = 'PROCESSED', sent_at = coalesce(sent_at, clock_timestamp()) "
            "WHERE position = ANY(%s)",
            [[event.position for event in events]],
        )


def mark_refused(using: str, event: Outgoing, reason: str, *, its_fault: bool) -> None:
    """A refusal of the whole topic is an outage of that topic: it uses up no attempt."""
    attempts = event.attempts + its_fault
    retry_at = next_try(attempts) if its_fault else timezone.now() + TOPIC_RETRY_INTERVAL
    OutboxEvent.objects.using(using).filter(position=event.position).update(
        status=OutboxEvent.Status.REFUSED, attempts=attempts, retry_at=retry_at, error=storable(reason)
    )


def requeue_due(using: str) -> None:
    """Put refused events back in line once their retry is due."""
    with connections[using].cursor() as sql:
        sql.execute(
            "UPDATE outbox_event SET status = 'PENDING', retry_at = NULL WHERE status = 'REFUSED' AND retry_at <= %s",
            [timezone.now()],
        )


def oldest_sendable_age(using: str) -> timedelta:
    with connections[using].cursor() as sql:
        sql.execute(f"SELECT clock_timestamp() - min(created_at) FROM {_HEADS}")
        return sql.fetchone()[0] or timedelta(0)
