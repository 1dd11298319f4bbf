"""The consumer's two kinds of transaction: a batch from Kafka, and a batch of parked messages that are due.

`Delivery` parks a message whose handler fails, inside the transaction. `isolation` deals with a transaction that fails
as a whole.
"""

from collections.abc import Sequence

from django.utils import timezone

from outbox.db import prepared
from outbox.inbox import envelopes, isolation, offsets
from outbox.inbox.consumers import Consumer
from outbox.inbox.delivery import Delivery
from outbox.inbox.offsets import Positions
from outbox.inbox.records import Record
from outbox.inbox.watchdog import Watchdog
from outbox.models import ParkedMessage
from outbox.transactions import atomic, shield_callbacks

RETRY_BATCH_SIZE = 50

# Asked up to ten times a second, and the ORM would take longer to write it than PostgreSQL does to answer.
_DUE = f"""
    SELECT id, aggregate_type, aggregate_id FROM outbox_parkedmessage
    WHERE consumer = %s AND state = 'scheduled' AND retry_at <= %s ORDER BY retry_at LIMIT {RETRY_BATCH_SIZE}
"""


def consume(consumer: Consumer, records: list[Record], positions: Positions) -> None:
    """Commit the records' effects together with their offsets, and move `positions` to match.

    It stops after a handler that was too slow, since the next may be too, and a restart would forget them all.
    """

    def commit(taken: Sequence[Record], watchdog: Watchdog, *, alone: bool) -> None:
        messages = envelopes.read(consumer, list(taken))
        ends = {(record.topic, record.partition): record.offset + 1 for record in taken}
        with atomic(consumer.using):
            delivery = Delivery.receive(consumer, messages, watchdog, guarded=alone)
            delivery.save()
            offsets.advance(consumer, positions, ends)  # Last, so that no handler can commit it without the rest.
            shield_callbacks(consumer.using)
        positions.update(ends)

    isolation.commit_or_isolate(consumer, records, commit)


def retry_due(consumer: Consumer) -> int:
    """Offer the parked messages that are due, and what waits behind them. Return how many were due."""

    def commit(taken: Sequence[tuple[int, str, str]], watchdog: Watchdog, *, alone: bool) -> None:
        with atomic(consumer.using):
            delivery = Delivery(consumer, ((kind, key) for _, kind, key in taken), watchdog, guarded=True)
            # Read again under the locks: another process may have made these attempts while this one waited.
            parked = ParkedMessage.objects.using(consumer.using).filter(pk__in=[pk for pk, _, _ in taken])
            rows = parked.filter(state=ParkedMessage.State.SCHEDULED, retry_at__lte=timezone.now())
            delivery.offer_parked(rows.order_by("sequence", "pk"))
            if not alone:
                delivery.offer_waiting(RETRY_BATCH_SIZE)
            delivery.save()
            offsets.require_unpaused(consumer)
            shield_callbacks(consumer.using)

    with prepared.cursor(consumer.using) as sql:
        sql.execute(_DUE, [consumer.name, timezone.now()])
        due = sql.fetchall()
    if due:
        isolation.commit_or_isolate(consumer, due, commit)
    return len(due)
