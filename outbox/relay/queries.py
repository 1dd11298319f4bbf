"""The relay's locking queries."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import psycopg
from django.db import connections
from django.utils import timezone

from outbox.conf import options
from outbox.db import prepared
from outbox.errors import next_try, storable
from outbox.messages.events import DISCARDED
from outbox.models import OutboxEvent
from outbox.publishing.backlog import LOCK_SPACE, SHARD_QUEUE
from outbox.publishing.writing import SHARDS

# Half, so that a backlog keeps two cycles busy while each still has many aggregates to send side by side.
SHARDS_PER_CYCLE = SHARDS // 2
# A cycle reads about this much, however large the payloads are, but always the first event of each of its shards.
BYTES_PER_CYCLE = 16 * 2**20
# A shard is crowded if its batch has this many events for each aggregate, each of which costs a round trip to Kafka.
CROWDED = 16
WIDE = 128  # With more aggregates side by side, a backlog leaves at full speed and nothing has to overtake it.
LOOK_AHEAD = 500_000  # The most rows that a cycle passes over in search of other aggregates.
TOPIC_RETRY_INTERVAL = timedelta(seconds=10)
BYTEA_OID = 17
_HEADER_NAMES = tuple(OutboxEvent.HEADERS)

SETTINGS = (
    "transaction_isolation = 'read committed'",  # The read has to see what its shards' last holder has marked.
    "synchronous_commit = off",  # If a crash undoes the marking, the event is only sent again.
    "plan_cache_mode = force_generic_plan",  # No parameter would change a plan.
    # A plan outlives the size of the table that it was made for, and only the queue's index suits every size.
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "jit = off",
)

# Step 1 locks the shards whose events have waited longest. If relays claimed rows, two could hold events of one
# aggregate and swap them. MATERIALIZED keeps the lock out of the sort, which would otherwise take it on every shard.
_CLAIM = f"""
    WITH busy AS MATERIALIZED (
        SELECT number FROM generate_series(0, {SHARDS - 1}) number,
        LATERAL (SELECT position FROM {SHARD_QUEUE} LIMIT 1) head ORDER BY head.position
    )
    SELECT number FROM busy WHERE pg_try_advisory_xact_lock({LOCK_SPACE}, number) LIMIT {SHARDS_PER_CYCLE}
"""

# Step 2 reads the oldest events of each claimed shard, up to a count and a running total of bytes.
# The count is no parameter, since a plan that did not know it might sort a shard's whole backlog.
_READ = f"""
    SELECT position, attempts, discarded, %(namespace)s || coalesce(nullif(topic, ''), %(prefix)s || aggregate_type),
           aggregate_id, payload, nullif(extra_headers, '{{{{}}}}')::text, bytes, number,
           {", ".join(f"{column}::text" for column in OutboxEvent.HEADERS.values())}
    FROM unnest(%(shards)s::int[]) number, LATERAL (
        SELECT *, sum(size) OVER (ORDER BY shard, position ROWS UNBOUNDED PRECEDING) AS bytes FROM (
            SELECT *, coalesce(octet_length(payload), 0)
                    + coalesce(octet_length(nullif(extra_headers, '{{{{}}}}')::text), 0) AS size
            FROM {{queue}} LIMIT {{limit}}
        ) event
    ) event
    WHERE bytes - size < %(room)s
"""

# In a crowded shard, step 2 is repeated for the aggregates that it has not met. They take turns, first events first,
# so that none waits for another's backlog. Each still gives its oldest events, and from a single snapshot.
_OTHERS = f"""
    outbox_event WHERE position = ANY(ARRAY(
        SELECT position FROM (SELECT position, aggregate_id FROM {SHARD_QUEUE} LIMIT {{ahead}}) queue
        WHERE aggregate_id NOT IN (SELECT unnest(%(met)s::text[]))
        ORDER BY row_number() OVER (PARTITION BY aggregate_id COLLATE "C" ORDER BY position), position LIMIT {{limit}}
    ))
    ORDER BY shard, position
"""

# Step 3 marks or deletes what Kafka has acknowledged.
# A republished row keeps its first time, so that it cannot outlive the processed ids that guard against it.
# From the same commit on, no local relay hands over a later event.
_NOTED = "WITH noted AS (UPDATE outbox_stamp SET has_used_kafka = true WHERE NOT has_used_kafka)"
_MARK_SENT = f"""
    {_NOTED}
    UPDATE outbox_event SET status = 'PROCESSED', sent_at = coalesce(sent_at, statement_timestamp())
    WHERE position = ANY(%b::bigint[])
"""
_DELETE_SENT = f"{_NOTED} DELETE FROM outbox_event WHERE position = ANY(%b::bigint[])"

# An event that is queued again has waited only since then. It goes to the head of its shard, and may hide older ones.
_OLDEST = f"""
    SELECT clock_timestamp() - min(CASE WHEN head.queued_at IS NULL THEN head.created_at ELSE (
        SELECT min(since) FROM (SELECT coalesce(queued_at, created_at) AS since FROM {SHARD_QUEUE} LIMIT 200) behind
    ) END)
    FROM generate_series(0, {SHARDS - 1}) number,
    LATERAL (SELECT created_at, queued_at FROM {SHARD_QUEUE} LIMIT 1) head
"""


class Outgoing(msgspec.Struct, gc=False):
    position: int
    attempts: int
    topic: str
    key: bytes
    value: bytes | None
    headers: list[tuple[str, bytes]]


class Batch(NamedTuple):
    events: list[Outgoing]  # Those of one aggregate are in order.
    more: bool  # Whether a limit may have left some out.
    wasted: float = 0  # The seconds of a search for other aggregates that has found none.


def claim(using: str, limit: int, may_search: bool = True) -> Batch:
    """Lock some shards until the transaction ends, and return their oldest sendable events."""
    with _bytes_cursor(using) as sql:
        if not (shards := [number for (number,) in sql.execute(_CLAIM)]):
            return Batch([], more=False)
        each, room = max(limit // len(shards), 1), BYTES_PER_CYCLE // len(shards)
        # A second statement, because the first one's snapshot may predate the last holder's commit.
        given = {"namespace": options().namespace, "prefix": options().topic_prefix, "shards": shards, "room": room}
        rows = sql.execute(_READ.format(queue=SHARD_QUEUE, limit=each), given).fetchall()
        wasted = 0.0
        if may_search and (crowded := _crowded(rows, each, room)):
            others = _OTHERS.format(ahead=LOOK_AHEAD // len(crowded), limit=each)
            given |= {"shards": list(crowded), "met": [key.decode() for keys in crowded.values() for key in keys]}
            began = time.monotonic()
            rows += (found := sql.execute(_READ.format(queue=others, limit=each), given).fetchall())
            wasted = 0 if found else time.monotonic() - began
    rows.sort(key=itemgetter(0))
    events = []
    for row in rows:
        position, attempts, discarded, topic, key, payload, extra = row[:7]
        headers = list(zip(_HEADER_NAMES, row[9:]))  # noqa: B905 - Even strict=False makes it slower.
        if discarded:
            payload, headers = b"", list((dict(headers) | {"ce_type": DISCARDED.encode()}).items())
        elif extra:
            headers += sorted((name, value.encode()) for name, value in msgspec.json.decode(extra).items())
        events.append(Outgoing(position, attempts, topic.decode(), key, payload, headers))
    full = len(events) >= each or any(row[7] >= room for row in rows)
    return Batch(events, more=full or len(shards) == SHARDS_PER_CYCLE, wasted=wasted)


def _crowded(rows: list[Any], each: int, room: int) -> dict[int, set[bytes]]:
    """The shards in which a few aggregates have filled the batch, and the ids of those."""
    keys, full = defaultdict(list), set()
    for key, size, shard in map(itemgetter(4, 7, 8), rows):
        keys[shard].append(key)
        if len(keys[shard]) == each or size >= room:
            full.add(shard)
    crowded = {shard: met for shard in full if len(keys[shard]) >= CROWDED * len(met := set(keys[shard]))}
    return crowded if sum(map(len, crowded.values())) <= WIDE else {}


def mark_sent(using: str, events: list[Outgoing]) -> None:
    with _bytes_cursor(using) as sql:
        sql.execute(_DELETE_SENT if options().deletes_when_sent else _MARK_SENT, [[event.position for event in events]])


def mark_refused(using: str, event: Outgoing, reason: str, *, its_fault: bool) -> None:
    """A refusal of the whole topic is an outage of that topic: it uses up no attempt."""
    attempts = event.attempts + its_fault
    retry_at = next_try(attempts) if its_fault else timezone.now() + TOPIC_RETRY_INTERVAL
    OutboxEvent.objects.using(using).filter(position=event.position).update(
        status=OutboxEvent.Status.REFUSED, attempts=attempts, retry_at=retry_at, error=storable(reason)
    )


def requeue_due(using: str) -> None:
    """Put refused events back in the queue once their retry is due."""
    with connections[using].cursor() as sql:
        sql.execute(
            "UPDATE outbox_event SET status = 'PENDING', retry_at = NULL WHERE status = 'REFUSED' AND retry_at <= %s",
            [timezone.now()],
        )


def oldest_sendable_age(using: str) -> timedelta:
    with connections[using].cursor() as sql:
        sql.execute(_OLDEST)
        return sql.fetchone()[0] or timedelta(0)


@contextmanager
def _bytes_cursor(using: str) -> Iterator[psycopg.Cursor[Any]]:
    """Django's cursor would carry each payload as hexadecimal, and decode each header only for us to encode it."""
    with prepared.cursor(using) as wrapper, connections[using].wrap_database_errors:
        sql = wrapper.cursor
        sql.format = psycopg.pq.Format.BINARY
        sql.adapters.register_loader("text", sql.adapters.get_loader(BYTEA_OID, sql.format))
        yield sql
