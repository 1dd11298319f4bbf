"""What a consumer already knows about a batch, read in one round trip."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from outbox.db import prepared
from outbox.inbox.duplicates import Seen
from outbox.inbox.messages import Aggregate, source_of
from outbox.inbox.records import Headers
from outbox.models import ProcessedEvent

# ARRAY() hides the number of elements from the planner, which would otherwise plan each batch anew.
_READ = """
    SELECT 'blocker', aggregate_type, aggregate_id, event_id, coalesce(sequence, 0), NULL::bytea
    FROM outbox_parkedmessage
    WHERE aggregate_id = ANY(ARRAY(SELECT unnest(%(keys)s::text[]))) AND consumer = %(consumer)s
      AND state IN ('scheduled', 'dead') AND NOT passed
    UNION ALL (
        SELECT 'waiting', NULL, NULL, NULL, NULL, NULL FROM outbox_parkedmessage
        WHERE aggregate_id = ANY(ARRAY(SELECT unnest(%(keys)s::text[]))) AND consumer = %(consumer)s
          AND state = 'waiting' LIMIT 1
    )
    UNION ALL
    SELECT 'processed', outcome, NULL, event_id, source, NULL FROM outbox_processedevent
    WHERE event_id = ANY(ARRAY(SELECT unnest(%(ids)b::text[]))) AND consumer = %(consumer)s
    UNION ALL
    SELECT 'parked', topic, NULL, event_id, NULL, packed_headers FROM outbox_parkedmessage
    WHERE event_id = ANY(ARRAY(SELECT unnest(%(ids)b::text[]))) AND consumer = %(consumer)s
"""


@dataclass
class Known:
    blockers: list[tuple[Aggregate, str, int]] = field(default_factory=list)  # Each with its id and its number.
    has_waiting: bool = False
    seen: dict[str, Seen] = field(default_factory=dict)


def read(consumer: str, using: str, *, keys: Sequence[str] = (), ids: Sequence[str] = ()) -> Known:
    """The parked messages of the aggregates with these keys, and the messages that are stored under these ids."""
    known = Known()
    with prepared.cursor(using) as sql:
        sql.execute(_READ, {"consumer": consumer, "keys": list(keys), "ids": list(ids)})
        for row in sql.fetchall():
            match row:
                case "blocker", kind, key, event_id, number, _:
                    known.blockers.append(((kind, key), event_id, number))
                case "waiting", *_:
                    known.has_waiting = True
                case "processed", outcome, _, event_id, source, _:
                    known.seen[event_id] = Seen(source, outcome == ProcessedEvent.Outcome.IGNORED)
                case "parked", topic, _, event_id, _, headers:
                    known.seen[event_id] = Seen(source_of(topic, msgspec.msgpack.decode(headers, type=Headers)))
    return known
