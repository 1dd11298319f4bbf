import uuid
import zlib
from typing import Any, NamedTuple
from urllib.parse import quote

from django.db import connections
from opentelemetry.trace import SpanKind

from outbox import causes, codecs, flows, tracing, wakeups
from outbox.conf import options
from outbox.events import BaseMessage
from outbox.transactions import require_transaction

SHARDS = 64
MAX_ID_LENGTH = 200
MAX_TRAIL_LENGTH = 2000

# The counter row stays locked until commit, so one aggregate's events commit in the order of their numbers, and a
# rollback gives its number back.
_INSERT = """
    WITH counter AS (
        INSERT INTO outbox_counter (aggregate_type, aggregate_id, sequence)
        VALUES (%(aggregate_type)s, %(aggregate_id)s, 1)
        ON CONFLICT (aggregate_type, aggregate_id) DO UPDATE SET sequence = outbox_counter.sequence + 1
        RETURNING sequence, clock_timestamp() AS now
    )
    INSERT INTO outbox_event (
        id, aggregate_type, aggregate_id, event_type, shard, payload, content_type,
        source, correlation_id, causation_id, hops, trail, traceparent,
        sequence, padded_sequence, created_at, time
    )
    SELECT
        %(id)s, %(aggregate_type)s, %(aggregate_id)s, %(event_type)s, %(shard)s, %(payload)s, %(content_type)s,
        %(source)s, %(correlation_id)s, %(causation_id)s, %(hops)s, %(trail)s, %(traceparent)s,
        sequence, lpad(sequence::text, 20, '0'), now, to_char(now AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
    FROM counter
    RETURNING sequence
"""


class Published(NamedTuple):
    id: uuid.UUID
    sequence: int


def publish(event: BaseMessage, *, using: str = "default") -> Published:
    """Write the event in the open transaction of `using`. It reaches Kafka if and only if that commits.

    An event that is invalid or too large raises ValueError here, in its writer, and never reaches a relay.
    """
    require_transaction(using)
    flows.require_declared(type(event))
    content_type, payload = codecs.encode(event, using)
    if len(payload) > (limit := options().max_payload_bytes):
        raise ValueError(f"This {type(event).__name__} takes {len(payload):,} bytes, and the limit is {limit:,}.")
    aggregate_type, aggregate_id = event._meta.aggregate, _aggregate_id(event)
    event_id = uuid.uuid4()
    cause = causes.current.get()
    row: dict[str, Any] = {
        "id": event_id,
        "aggregate_type": aggregate_type,
        "aggregate_id": aggregate_id,
        "event_type": type(event).__name__,
        "shard": zlib.crc32(aggregate_id.encode()) % SHARDS,
        "payload": payload,
        "content_type": content_type,
        "source": f"/{quote(aggregate_type, safe='')}/{quote(aggregate_id, safe='')}",
        "correlation_id": cause.correlation_id if cause else str(event_id),
        "causation_id": cause.event_id if cause else str(event_id),
        "hops": str(cause.hops + 1 if cause else 1),
        "trail": f"{cause.trail if cause else ''} {type(event).__name__}"[-MAX_TRAIL_LENGTH:].lstrip(),
    }
    ids = {"event_id": str(event_id), "aggregate_type": aggregate_type, "aggregate_id": aggregate_id}
    with tracing.span(f"publish {row['event_type']}", SpanKind.PRODUCER, ids), connections[using].cursor() as sql:
        row["traceparent"] = tracing.traceparent()
        sql.execute(_INSERT, row)
        (sequence,) = sql.fetchone()
        if options().relay == "debezium" and options().debezium.delete_at_once:
            sql.execute("DELETE FROM outbox_event WHERE id = %s", [event_id])  # The insert is in the WAL regardless.
    wakeups.send_on_commit(using)
    return Published(event_id, sequence)


def _aggregate_id(event: BaseMessage) -> str:
    value = getattr(event, event._meta.key)
    text = str(value)
    if value is None or not 0 < len(text) <= MAX_ID_LENGTH or "\0" in text:
        name = f"{type(event).__name__}.{event._meta.key}"
        raise ValueError(f"{name} names the aggregate, so it needs 1 to {MAX_ID_LENGTH} characters and no NUL.")
    return text
