"""The consumer's two kinds of transaction: a batch from Kafka, and a batch of parked messages that are due.

A handler's own error is dealt with inside the transaction. When the whole transaction fails, and the databases answer a
fresh connection, each message gets a transaction to itself. One that keeps losing its own has failed an attempt.
"""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from django.utils import timezone

from outbox import prepared
from outbox.consumers import Consumer
from outbox.errors import Unavailable, is_conflict, is_disconnection, is_outage, is_timeout
from outbox.inbox import blame, envelopes, offsets
from outbox.inbox.delivery import Delivery
from outbox.inbox.offsets import Positions
from outbox.inbox.records import Record
from outbox.inbox.watchdog import Watchdog
from outbox.models import ParkedMessage
from outbox.transactions import atomic, shield_callbacks

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

RETRY_BATCH_SIZE = 50
TRIES_ALONE = 3  # One lost race or dropped connection is bad luck, and uses up no attempt.

# Asked up to ten times a second, and the ORM would take longer to write it than PostgreSQL does to answer.
_DUE = f"""
    SELECT id, aggregate_type, aggregate_id FROM outbox_parkedmessage
    WHERE consumer = %s AND state = 'scheduled' AND retry_at <= %s ORDER BY retry_at LIMIT {RETRY_BATCH_SIZE}
"""


class _Commit(Protocol[T_contra]):
    def __call__(self, items: Sequence[T_contra], watchdog: Watchdog, /, *, alone: bool) -> None: ...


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

    settle(consumer, records, commit)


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
        settle(consumer, due, commit)
    return len(due)


def settle(consumer: Consumer, items: Sequence[T], commit: _Commit[T]) -> None:
    watchdog = Watchdog(consumer.using)
    if not _failure_of(partial(commit, items, watchdog, alone=False), consumer, watchdog):
        return
    for item in items:
        _settle_alone(partial(commit, [item], watchdog, alone=True), consumer, watchdog)
        if watchdog.spared_a_slow_handler:
            return


def _settle_alone(commit: Callable[[], None], consumer: Consumer, watchdog: Watchdog) -> None:
    for tries in range(1, TRIES_ALONE + 1):
        if not (error := _failure_of(commit, consumer, watchdog)):
            return
        if tries == TRIES_ALONE:
            watchdog.convict(error)
        time.sleep(random.uniform(0, 0.01 * tries))  # Or two that lost to each other would meet again.
    watchdog.begin()
    commit()  # The handler does not run this time, so an error here is none of the message's doing.


def _failure_of(commit: Callable[[], None], consumer: Consumer, watchdog: Watchdog) -> Exception | None:
    """Try the transaction. Return an error for which a message may be to blame, and raise any other."""
    watchdog.begin()
    try:
        commit()
    except (Unavailable, offsets.Fenced):
        raise
    except Exception as error:
        if not watchdog.ran and (is_outage(error) or is_timeout(error)):
            raise
        if is_disconnection(error):
            watchdog.convict_if_slow()
        if not is_conflict(error):
            blame.require_fresh_connections(consumer.using, error)
        return error
    return None
