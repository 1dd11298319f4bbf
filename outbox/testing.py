"""Helpers for testing code that publishes and consumes, without a broker."""

import uuid
from typing import TypeVar

from django.db import transaction
from django.utils import timezone

from outbox import broker, codecs, events
from outbox.consumers import Consumer
from outbox.events import BaseMessage
from outbox.inbox.delivery import Delivery
from outbox.inbox.messages import Headers, Message, Record
from outbox.models import OutboxEvent, Progress

__all__ = ["deliver", "published"]

E = TypeVar("E", bound=BaseMessage)


def published(using: str = "default", of: type[E] = BaseMessage) -> list[E]:  # type: ignore[assignment]
    """The events in this database's outbox, oldest first, optionally of one type."""
    rows = OutboxEvent.objects.using(using).order_by("position")
    decoded = (
        codecs.decode(row.content_type, bytes(row.payload), events.registry[row.aggregate_type, row.event_type])
        for row in rows
    )
    return [event for event in decoded if isinstance(event, of)]


def deliver(consumer: Consumer, *events: BaseMessage) -> None:
    """Put each event through the consumer's real inbox, as its aggregate's next. A handler's error is raised."""
    for event in events:
        aggregate = event._meta.aggregate, str(getattr(event, event._meta.key))
        progress = Progress.objects.using(consumer.using).filter(pk=(consumer.name, *aggregate)).first()
        sequence = progress.sequence + 1 if progress else 1
        message = Message.read(_record(event, aggregate[1], sequence, consumer.using))
        with transaction.atomic(using=consumer.using):
            delivery = Delivery(consumer, [aggregate], guarded=True)
            delivery.receive([message])
            for _, error in delivery.failures:
                raise error
            delivery.save()


def _record(event: BaseMessage, key: str, sequence: int, using: str) -> Record:
    content_type, payload = codecs.encode(event, using)
    headers: Headers = [
        ("ce_id", str(uuid.uuid4()).encode()),
        ("ce_type", type(event).__name__.encode()),
        ("ce_time", timezone.now().isoformat().encode()),
        ("ce_sequence", b"%020d" % sequence),
        ("content-type", content_type.encode()),
    ]
    return Record(broker.topic(event._meta.aggregate), 0, 0, key.encode(), payload, headers)
