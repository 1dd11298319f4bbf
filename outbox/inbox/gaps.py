"""Gives up on events that are missing, so that the messages behind them can go on."""

from django.db.models import Exists, OuterRef, QuerySet

from outbox.inbox.consumers import Consumer
from outbox.inbox.messages import Message
from outbox.inbox.store import locked_batches
from outbox.models import ParkedMessage, Progress


def skip_gaps(messages: QuerySet[ParkedMessage]) -> list[ParkedMessage]:
    """Stop waiting for the missing events that these messages are behind. Should they still come, they are dropped."""
    freed = []
    for store, rows in locked_batches(messages.filter(state=ParkedMessage.State.WAITING)):
        for aggregate in {(row.aggregate_type, row.aggregate_id) for row in rows}:
            if not store.cursors[aggregate].blockers:
                first = store.waiting(aggregate)[0]
                store.cursors[aggregate].skip_to(Message.unpark(first))
                freed.append(first)
    return freed


def skip_beginnings(consumer: Consumer) -> None:
    """Start each aggregate of which nothing has been applied at the first of its waiting messages."""
    same = {name: OuterRef(name) for name in ("consumer", "aggregate_type", "aggregate_id")}
    parked = ParkedMessage.objects.using(consumer.using).filter(consumer=consumer.name)
    skip_gaps(parked.filter(Exists(Progress.objects.filter(**same, sequence=0))))
