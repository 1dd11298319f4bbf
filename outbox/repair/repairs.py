"""What an operator can do about events and messages that will not move by themselves."""

import logging
from collections.abc import Iterable, Iterator

from django.db.models import F, Model, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from outbox.conf import options
from outbox.db.aliases import databases
from outbox.debezium.queries import reinsert
from outbox.inbox.gaps import skip_gaps
from outbox.inbox.messages import Message
from outbox.inbox.store import locked_batches
from outbox.kafka import streams
from outbox.models import OutboxEvent, ParkedMessage, ProcessedEvent, Progress
from outbox.publishing import wakeups
from outbox.transactions import atomic

logger = logging.getLogger(__name__)

State = ParkedMessage.State
Status = OutboxEvent.Status

REPUBLISH_BATCH_SIZE = 2000


def retry(messages: QuerySet[ParkedMessage]) -> list[ParkedMessage]:
    """Give each dead letter one more attempt, and bring forward any retry that is already scheduled."""
    retried = []
    for store, rows in locked_batches(messages.exclude(state=State.WAITING)):
        for row in rows:
            row.state, row.retry_at = State.SCHEDULED, timezone.now()
            store.park(row)
        retried += rows
    return retried


def discard(messages: QuerySet[ParkedMessage]) -> list[ParkedMessage]:
    """Give up on dead letters for good, so that their aggregates go on. A copy that arrives later is dropped."""
    discarded = []
    for store, rows in locked_batches(messages.filter(state=State.DEAD)):
        for row in rows:
            store.finish(Message.unpark(row), ProcessedEvent.Outcome.DISCARDED, advance=not row.out_of_turn)
        discarded += rows
    return discarded


def skip_unfillable(after_gaps: list[ParkedMessage], *, using: str) -> list[ParkedMessage]:
    """Skip the gaps before these messages, except where an outbox still has a missing event."""
    hopeless = [row.pk for row in after_gaps if not any(events.exists() for events in missing_events(row))]
    return skip_gaps(ParkedMessage.objects.using(using).filter(pk__in=hopeless))


def gaps(messages: QuerySet[ParkedMessage]) -> list[ParkedMessage]:
    """For each aggregate of these messages that has a gap, the message which comes right after it."""
    aggregate = "consumer", "aggregate_type", "aggregate_id"
    chosen = set(messages.values_list(*aggregate))
    behind = ParkedMessage.objects.db_manager(messages.db).behind_gaps().filter(aggregate_id__in=[c[2] for c in chosen])
    firsts = behind.order_by(*aggregate, "sequence").distinct(*aggregate).defer("value")
    return [row for row in firsts if (row.consumer, row.aggregate_type, row.aggregate_id) in chosen]


def missing_events(message: ParkedMessage) -> Iterator[QuerySet[OutboxEvent]]:
    """For each outbox that this process can reach, the events that a waiting message's consumer has yet to apply."""
    key = message.consumer, message.aggregate_type, message.aggregate_id
    applied = Progress.objects.using(message._state.db).get(pk=key).sequence
    named = streams.is_named(stream := message.aggregate_type)
    for alias in databases():
        yield OutboxEvent.objects.using(alias).filter(
            Q(topic=streams.topic_of(stream)) if named else Q(topic="", aggregate_type=stream),
            aggregate_id=message.aggregate_id,
            sequence__gt=applied,
            sequence__lt=message.sequence or 0,
        )


def republish(events: QuerySet[OutboxEvent]) -> int:
    """Send events to Kafka again. A consumer that already has one drops it."""
    sent, count, last = events.filter(status=Status.PROCESSED).order_by("position"), 0, 0
    while positions := list(sent.filter(position__gt=last).values_list("position", flat=True)[:REPUBLISH_BATCH_SIZE]):
        with atomic(events.db):
            count += sent.filter(position__in=positions).update(status=Status.PENDING, queued_at=Now())
            if options().relay == "debezium":
                reinsert(events.db, positions)
        wakeups.send_on_commit(events.db)
        last = positions[-1]
    return count


def resend_refused(events: QuerySet[OutboxEvent], *, as_placeholder: bool = False) -> int:
    """Offer refused events to the broker again. A placeholder drops the content, and leaves consumers no gap."""
    # A placeholder can be refused too, and retrying it must not bring back what was discarded.
    discarded = True if as_placeholder else F("discarded")
    refused = events.filter(status=Status.REFUSED)
    count = refused.update(status=Status.PENDING, queued_at=Now(), retry_at=None, discarded=discarded)
    wakeups.send_on_commit(events.db)
    return count


def log(who: str, what: str, rows: Iterable[Model]) -> None:
    """Name each row in the application's log. A discarded message leaves no other account of who gave it up."""
    for row in rows:
        logger.warning("%s by %s in %s: %r", what, who, row._state.db, describe(row))


def describe(row: Model) -> str:
    if isinstance(row, ParkedMessage):
        return f"{row} ({row.aggregate_type} {row.aggregate_id}, event {row.event_id})"
    return str(row)
