"""One inbox serves our messages and other teams' records. Only the envelope differs: the id, the type and the key."""

import hashlib
from decimal import Decimal
from typing import Any

from django.db import Error as DatabaseError

from outbox.errors import PermanentError, Unavailable, storable
from outbox.inbox import cloudevents, formats
from outbox.inbox.changes import Change
from outbox.inbox.consumers import Consumer, Handler
from outbox.inbox.messages import Identity, Message, aggregate_digest, digest
from outbox.inbox.records import Record
from outbox.messages import as_json, codecs, events
from outbox.messages.events import DISCARDED
from outbox.models import ParkedMessage
from outbox.publishing.causes import Cause

TOMBSTONE = "(tombstone)"
MAX_TEXT = 150  # With a digest after it, an id still fits the header of an event that it causes.


def read(consumer: Consumer, records: list[Record]) -> list[Message]:
    """A record that makes no sense becomes a message with a problem, since it still has to be stored."""
    streams = consumer._streams()
    return [_read(consumer, record, streams.get(record.topic)) for record in records]


def unpark(consumer: Consumer, row: ParkedMessage) -> Message:
    """Another team's record is read anew. If only today's code can read it, it has another id than its row."""
    if row.aggregate_type not in consumer._foreign:
        message = Message.unpark(row)
        message.handler = consumer._handler_for(row.aggregate_type, message.type)
        return message
    message = _foreign(consumer, Record.of(row), row.aggregate_type)
    message.row, message.aggregate = row, (row.aggregate_type, row.aggregate_id)
    if row.replay:
        message.replay, message.sequence = row.replay, row.sequence
    if row.replay or message.identity == Identity.PLACE:
        message.id = row.event_id
    return message


def decode(message: Message) -> Any:
    """Anew for each call, since a handler that is rolled back may have changed what it was given."""
    handler = message.handler
    assert handler
    if handler.format:
        return formats.decode(handler.format, message.record, handler.kind)
    return codecs.decode(message.content_type, message.record.value, handler.kind, message.aggregate[1])


def display(consumer: Consumer | None, row: ParkedMessage) -> str:
    if consumer and (handlers := consumer._foreign.get(row.aggregate_type)):
        handler = next(iter(handlers.values()))
        return formats.display(handler.format or "json", Record.of(row), handler.kind)
    kind = events.kind_for(row.aggregate_type, row.event_type)
    return codecs.display(Message.unpark(row).content_type, Record.of(row).value, kind)


def _read(consumer: Consumer, record: Record, stream: str | None) -> Message:
    if stream and stream in consumer._foreign:
        headers = [(str(name), value) for name, value in record.headers]  # An escaped name does no harm here.
        return _foreign(consumer, record._replace(headers=headers), stream)
    message = Message.read(record, stream)
    message.handler = consumer._handler_for(message.aggregate[0], message.type)
    return message


def _foreign(consumer: Consumer, record: Record, stream: str) -> Message:
    """It has no number, whatever its headers say: only its own producer knows what a `ce_sequence` counts."""
    place = record.place_id()
    # A record without a key gets a queue to itself, so that it waits for no other.
    message = Message(record, (stream, as_text(record.key) if record.key else place), place, 0, Identity.PLACE)
    try:
        own_id = _identify(message, consumer._foreign[stream]) or place
    except PermanentError as error:
        message.id, message.identity, message.problem, own_id = place, Identity.PLACE, str(error), place
    headers = record.present_headers()
    hops = headers.get("ce_hops", b"")  # A chain may leave the project and come back.
    traceparent = storable(headers.get("traceparent", b"").decode(errors="replace"))
    about = aggregate_digest(*message.aggregate)
    message.cause = Cause(
        own_id, own_id, int(hops[:9]) if hops.isdigit() else 1, traceparent, message.type, about=about
    )
    return message


def _identify(message: Message, handlers: dict[str | None, Handler]) -> str | None:
    """Give the message its type, its handler and, if it has one, its id. Return that id as its producer knows it."""
    record, any_handler = message.record, next(iter(handlers.values()))
    source, own_id, event = record.topic, None, None
    if any_handler.format == "cloudevents":
        try:
            event = cloudevents.unwrap(record)
        except ValueError as error:
            raise PermanentError(f"Unreadable: {error}") from error
    kind = None
    if event:
        source, own_id, kind = event.source, event.id, event.type
    elif any_handler.format == "avro" and record.value is not None and (known := list(filter(None, handlers))):
        kind = formats.avro_type(record, known)
    if kind:
        message.type = as_text(kind.encode())
    handler = handlers.get(kind) or handlers.get(None)
    if not event and record.value is None and (not handler or handler.format == "debezium"):
        message.type = TOMBSTONE  # Debezium sends one after each delete, which has said it all.
        return None
    if not handler or message.type == DISCARDED:  # Another outbox's placeholder is empty, and no tombstone.
        return None
    message.handler, message.type = handler, message.type or getattr(handler.kind, "__name__", "Record")
    if handler.unique and (value := _unique_value(handler, message)):
        source, own_id = f"{record.topic} {kind if kind and (event or kind in handlers) else ''}", value
    if own_id:
        own_id, message.source = as_text(own_id.encode()), digest(source.encode())
        message.id, message.identity = f"{own_id}@{message.source:x}", Identity.QUALIFIED
    return own_id


def _unique_value(handler: Handler, message: Message) -> str:
    """Empty if the record has none, since two records that both lack it are not thereby the same."""
    given = decode(message)
    if isinstance(given, Change):
        given = given.after  # A delete's old row has the value of an earlier change, or none at all.
    if given is None:
        return ""
    try:
        value = given[handler.unique] if isinstance(given, dict) else getattr(given, str(handler.unique))
        if isinstance(value, Decimal):
            return f"{value.normalize():f}"
        text = "" if value is None else value if isinstance(value, str) else as_json.write(value).decode().strip('"')
        text.encode()
    except (Unavailable, DatabaseError):
        raise
    except Exception as error:  # It may be a property.
        raise PermanentError(f"It has no usable field {handler.unique!r} to tell its repeats by: {error!r}") from error
    return text


def as_text(raw: bytes) -> str:
    """Any bytes as a short text that PostgreSQL can index: themselves if they are that, and otherwise in hex."""
    text = raw.decode(errors="surrogateescape")
    if text.isprintable() and len(text) <= MAX_TEXT:
        return text
    return f"0x{raw.hex()}" if 2 * len(raw) < MAX_TEXT else f"sha256:{hashlib.sha256(raw).hexdigest()}"
