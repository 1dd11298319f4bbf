"""Copies of dead letters for tools that watch Kafka."""

from dataclasses import dataclass

from outbox import causes
from outbox.conf import options
from outbox.events import Event
from outbox.inbox.messages import Message
from outbox.models import ParkedMessage
from outbox.publishing import publish

MAX_TEXT = 2000
MAX_HEADERS = 32


@dataclass(frozen=True, kw_only=True)
class Header:
    name: str
    value: bytes | None


@dataclass(frozen=True, kw_only=True)
class DeadLettered(Event, aggregate="dead_letter", key="consumer"):
    """A consumer gave up on a message. If `size` exceeds the length of `value`, the rest is in its database."""

    consumer: str
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    size: int
    headers: tuple[Header, ...]
    error: str


def copy(message: Message, row: ParkedMessage, *, using: str) -> None:
    # Everything is cut to fit, because a copy that could not be published would stop its partition.
    record = message.record
    event = DeadLettered(
        consumer=row.consumer,
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        key=record.key and record.key[:MAX_TEXT],
        value=record.value and record.value[: options().max_payload_bytes // 2],
        size=len(record.value or b""),
        headers=tuple(
            Header(name=name[:100], value=value and value[:MAX_TEXT]) for name, value in record.headers[:MAX_HEADERS]
        ),
        error=row.error[:MAX_TEXT],
    )
    with causes.following(message.cause):
        publish(event, using=using)
