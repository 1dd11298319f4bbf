"""The promises about events: published if and only if committed, numbered without gaps, applied once."""

from operations.audit.rule import KAFKA, Rule
from outbox.messages.numbers import IS_A_FRESH_START

# The events that the business tables imply. They hold a sender to account even if it has bypassed the outbox.
FACTS = """
    SELECT key, 'order' AS aggregate, 'OrderCreated' AS type, at FROM orders
    UNION ALL SELECT key, 'order', 'OrderConfirmed', at FROM orders WHERE confirmed
    UNION ALL SELECT key, 'order', 'OrderShipped', at FROM orders WHERE status = 'shipped'
    UNION ALL SELECT key, 'order', 'OrderCancelled', at FROM orders WHERE status = 'cancelled'
    UNION ALL SELECT key, 'reservation', iif(status = 'rejected', 'InventoryRejected', 'InventoryReserved'), at
        FROM reservations
    UNION ALL SELECT key, 'reservation', iif(status = 'sold', 'InventorySold', 'InventoryReleased'), at
        FROM reservations WHERE status IN ('sold', 'released')
    UNION ALL SELECT key, 'shipment', 'Shipment' || upper(substr(status, 1, 1)) || substr(status, 2), at
        FROM shipments WHERE status <> 'pending'
    UNION ALL SELECT key, 'payment', 'Payment' || CASE status
            WHEN 'pending' THEN 'Requested' WHEN 'capture_failed' THEN 'CaptureFailed'
            ELSE upper(substr(status, 1, 1)) || substr(status, 2) END, at
        FROM payments
"""

# Each sent event once, whether it is in Kafka, in an outbox or in both, and however many copies Kafka has.
# A record that is not stable may yet be aborted, so it counts only if a committed number is there for it.
SENT = """
    SELECT key, aggregate, sequence, id, type, min(at) AS at, 1 AS in_kafka FROM records r
        WHERE stable OR (
            EXISTS (SELECT 1 FROM counters x WHERE (x.key, x.aggregate) = (r.key, r.aggregate)
                AND x.sequence >= r.sequence)
            AND NOT EXISTS (SELECT 1 FROM events x WHERE (x.key, x.aggregate) = (r.key, r.aggregate)
                AND x.sequence = r.sequence AND x.id <> r.id)
            AND NOT EXISTS (SELECT 1 FROM records x WHERE (x.key, x.aggregate) = (r.key, r.aggregate)
                AND x.sequence = r.sequence AND x.id <> r.id AND x.stable))
        GROUP BY key, aggregate, sequence, id
    UNION ALL SELECT key, aggregate, sequence, id, type, at, 0 FROM events e WHERE status = 'PROCESSED' AND NOT EXISTS (
        SELECT 1 FROM records r WHERE (r.key, r.aggregate, r.sequence, r.id) = (e.key, e.aggregate, e.sequence, e.id))
"""

# The orders whose counters and progress may be purged. Nothing can vouch for what Kafka still holds of them.
RETIRED = "SELECT key FROM orders WHERE status IN ('shipped', 'cancelled') AND at < {horizon}"

# What a consumer has not come to. Its last applied number outlives the processed ids, and covers old snapshots.
OWED = """
    SELECT e.*, s.consumer, s.snapshot, s.start
    FROM sent e CROSS JOIN subscriptions s ON s.aggregate = e.aggregate
    LEFT JOIN progress p ON (p.key, p.aggregate, p.consumer) = (e.key, e.aggregate, s.consumer)
    WHERE NOT coalesce(e.sequence <= p.sequence, e.key IN retired)
"""

# Of those, what it has not parked, whether a copy lies ahead of its offsets, and whether it has the id. The ids are
# read last of all, so one may be of an event whose effects the other rows do not show yet: that is still `unread`.
UNAPPLIED = """
    SELECT *, EXISTS (
        SELECT 1 FROM records r CROSS JOIN logs l ON (l.aggregate, l.part) = (r.aggregate, r.part)
        LEFT JOIN offsets o ON (o.consumer, o.topic, o.part) = (e.consumer, l.topic, l.part)
            AND (o.topic_id IN ('', l.topic_id) OR l.topic_id = '')
        WHERE (r.key, r.aggregate, r.id) = (e.key, e.aggregate, e.id) AND r.position >= coalesce(o.position, 0)
    ) AS unread, EXISTS (SELECT 1 FROM processed p WHERE (p.id, p.consumer) = (e.id, e.consumer)) AS handled
    FROM owed e
    WHERE NOT EXISTS (SELECT 1 FROM parked p WHERE (p.key, p.id, p.consumer) = (e.key, e.id, e.consumer))
      AND NOT (snapshot AND EXISTS (
        SELECT 1 FROM counters n WHERE (n.key, n.aggregate) = (e.key, e.aggregate) AND n.sequence > e.sequence))
"""

DISCARDS = """
    SELECT key, consumer || ' was told to discard ' || type AS detail FROM sent JOIN processed USING (id)
        WHERE outcome = 'discarded'
    UNION ALL SELECT key, 'an operator discarded ' || type FROM events WHERE discarded
    UNION ALL SELECT key, 'an operator discarded an event' FROM sent WHERE type = 'outbox.Discarded'
"""

_IMPLIED = """(
    'OrderCreated', 'OrderConfirmed', 'OrderShipped', 'OrderCancelled', 'ShipmentCreated', 'ShipmentRefused',
    'ShipmentCancelled', 'InventoryReserved', 'InventoryRejected', 'InventoryReleased', 'InventorySold'
)"""
_EVENT = "printf('%s #%d (%s)', e.type, e.sequence, e.id)"
_SAME = "(x.key, x.aggregate) = (e.key, e.aggregate)"
_SAYS_SO = "(x.type = e.type OR (x.type, e.type) = ('PaymentRefundFailed', 'PaymentCaptured'))"
_COUNTER = f"coalesce((SELECT max(sequence) FROM counters x WHERE {_SAME}), 0)"
_PURGED = f"e.key IN retired AND NOT EXISTS (SELECT 1 FROM counters x WHERE {_SAME})"
# The counter commits with the event, so it vouches for a row that has been purged.
UNCOMMITTED = f"""((sequence > {_COUNTER} AND NOT ({_PURGED}))
    OR EXISTS (SELECT 1 FROM events x WHERE {_SAME} AND x.sequence = e.sequence AND x.id <> e.id))"""
_BLOCKED = f"EXISTS (SELECT 1 FROM events x WHERE {_SAME} AND x.status = 'REFUSED' AND x.sequence <= e.sequence)"
_PARKED = "SELECT key, at, printf('%s has parked %s (%s): %s', consumer, type, id, state) FROM parked"
_IS_RETRIED = """(state <> 'dead' AND EXISTS (
    SELECT 1 FROM parked x WHERE (x.key, x.consumer, x.state) = (parked.key, parked.consumer, 'scheduled')))"""

RULES = (
    Rule(
        name="committed_events_are_in_kafka",
        needs=(KAFKA,),
        never=(
            f"""SELECT key, at, {_EVENT} || ' is marked as sent, and is not in Kafka' FROM sent e
                WHERE NOT in_kafka AND at > horizon(aggregate)""",
            f"""SELECT key, at, printf('the %s is saved, and its %s is in neither an outbox nor Kafka', aggregate, type)
                FROM facts e
                WHERE NOT EXISTS (SELECT 1 FROM sent x WHERE {_SAME} AND ({_SAYS_SO} OR x.type = 'outbox.Discarded'))
                  AND NOT EXISTS (SELECT 1 FROM events x WHERE {_SAME} AND {_SAYS_SO})
                  AND at > horizon(aggregate)""",
        ),
        in_flight=(
            f"""SELECT key, at, {_EVENT} || ' awaits the relay' FROM events e
                WHERE status = 'PENDING' AND NOT {_BLOCKED}""",
        ),
        waiting=(
            f"""SELECT key, at, {_EVENT} || ' is refused by Kafka, or behind one that is' FROM events e
                WHERE status <> 'PROCESSED' AND {_BLOCKED}""",
        ),
    ),
    Rule(
        name="kafka_holds_only_committed_events",
        needs=(KAFKA,),
        never=(
            f"""SELECT key, at, {_EVENT} || ' is in Kafka, and no transaction committed it' FROM sent e
                WHERE in_kafka AND {UNCOMMITTED}""",
            f"""SELECT key, at, printf('%s is in Kafka, and no %s in the database bears it out', {_EVENT}, aggregate)
                FROM sent e
                WHERE in_kafka AND (aggregate = 'payment' OR type IN {_IMPLIED}) AND key NOT IN rewritten
                  AND NOT EXISTS (SELECT 1 FROM facts x WHERE {_SAME} AND (x.type = e.type OR aggregate = 'payment'))
            """,
        ),
    ),
    Rule(
        name="sequences_have_no_gaps",
        needs=(KAFKA,),
        never=(
            # A missing event is younger than its predecessor and its order, which tells whether Kafka must have it.
            f"""WITH numbers AS (
                    SELECT key, aggregate, sequence, at FROM sent WHERE sequence IS NOT NULL
                    UNION ALL SELECT key, aggregate, sequence, at FROM events WHERE status <> 'PROCESSED'
                    UNION ALL SELECT key, aggregate, sequence + 1, NULL FROM counters
                ), steps AS (
                    SELECT key, aggregate, sequence, lag(sequence, 1, 0) OVER line AS previous, lag(at) OVER line AS at
                    FROM numbers WINDOW line AS (PARTITION BY key, aggregate ORDER BY sequence)
                ), gaps AS (
                    SELECT *, coalesce(at, (SELECT at FROM orders WHERE key = steps.key), 0) AS earliest
                    FROM steps WHERE sequence > previous + 1 AND NOT {IS_A_FRESH_START.format("sequence")}
                )
                SELECT key, earliest,
                    printf('the %s has no event from #%d to #%d', aggregate, previous + 1, sequence - 1)
                FROM gaps WHERE earliest > horizon(aggregate)""",
            """SELECT key, max(at), printf('%d events share #%d of the %s', count(*), sequence, aggregate) FROM sent
                WHERE sequence IS NOT NULL GROUP BY key, aggregate, sequence HAVING count(*) > 1""",
        ),
    ),
    Rule(
        name="consumers_apply_every_event",
        needs=(KAFKA,),
        never=(
            f"""SELECT key, at, printf('%s has read past %s without applying or parking it', consumer, {_EVENT})
                FROM unapplied e
                WHERE in_kafka AND NOT unread AND NOT handled AND at > :ids_kept_since AND start <> 'latest'""",
        ),
        in_flight=(
            f"SELECT key, at, printf('%s has yet to read %s', consumer, {_EVENT}) FROM unapplied e WHERE unread",
            f"{_PARKED} WHERE {_IS_RETRIED}",
        ),
        waiting=(
            f"{_PARKED} WHERE NOT {_IS_RETRIED}",
            f"""SELECT key, at, printf('Kafka deleted %s before %s read it: republish it', {_EVENT}, consumer)
                FROM unapplied e WHERE NOT in_kafka AND NOT handled AND start = 'first' AND at <= horizon(aggregate)""",
        ),
    ),
    Rule(
        name="consumers_apply_nothing_twice",
        never=(
            """SELECT key, at, printf('%s has handled %s (%s), and has taken it on again', consumer, type, id)
                FROM parked WHERE handled""",
            # Commands and dead letters are left out: a deadline or a retry repeats them under one cause.
            """SELECT key, max(at), printf('the message %s caused %s %d times', cause, type, count(*)) FROM events
                WHERE aggregate IN ('order', 'reservation', 'shipment', 'payment')
                GROUP BY key, aggregate, type, cause HAVING count(*) > 1""",
            """SELECT key, max(at), printf('%s was published %d times', type, count(*)) FROM events
                WHERE aggregate = 'reservation' OR type IN ('PaymentRequested', 'PaymentAuthorized', 'OrderConfirmed')
                GROUP BY key, aggregate, type HAVING count(*) > 1""",
        ),
    ),
)
