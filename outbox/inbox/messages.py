"""A Kafka record, and what its headers say."""

import hashlib
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, NamedTuple, Self

import msgspec

from outbox.causes import Cause
from outbox.codecs import JSON
from outbox.conf import options
from outbox.errors import storable
from outbox.inbox.fetching import EscapedName
from outbox.models import ParkedMessage
from outbox.publishing import MAX_ID_LENGTH, source_uri

Headers = list[tuple[str, bytes | None]]
Aggregate = tuple[str, str]  # Its type and its id.
Place = tuple[str, int, int]  # A topic, a partition and an offset.

# What an indexed text column can hold.
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")]
Number = Annotated[str, msgspec.Meta(pattern=r"^0*[1-9][0-9]{0,17}$", max_length=40)]

_ADDED = ("outbox.added", None)  # In a parked message, stands before a header that the record did not have.


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def place(self) -> Place:
        return self.topic, self.partition, self.offset

    @classmethod
    def of(cls, row: ParkedMessage) -> Self:
        key, value = (None if raw is None else bytes(raw) for raw in (row.key, row.value))
        headers = msgspec.msgpack.decode(row.packed_headers, type=Headers)
        if headers[-2:-1] == [_ADDED]:
            del headers[-2:]
        return cls(row.topic, row.partition, row.offset, key, value, headers)


class _Envelope(msgspec.Struct):
    key: Name
    ce_id: Name
    ce_type: Name
    ce_sequence: Number | None = None
    ce_time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    ce_correlationid: Name | None = None
    ce_hops: Number = "1"
    ce_trail: str = ""
    content_type: str = msgspec.field(name="content-type", default=JSON)
    traceparent: str = ""


# The headers that we read, and their names in a plain Debezium outbox message.
_HEADERS = {field.encode_name: field.encode_name for field in msgspec.structs.fields(_Envelope)[1:]}
_DEBEZIUM_HEADERS = {"id": "ce_id", "eventType": "ce_type"}


@dataclass(slots=True)
class Message:
    record: Record
    aggregate: Aggregate
    id: str
    source: int  # A digest of its `ce_source`, or else of its topic.
    names_source: bool = False
    type: str = ""
    sequence: int | None = None
    time: datetime | None = None
    content_type: str = JSON
    cause: Cause | None = None
    problem: str = ""  # Why it cannot be read.
    flaw: str = ""  # What is malformed in a record that can be read all the same.
    row: ParkedMessage | None = field(default=None, repr=False)  # Set once it has been parked.

    @classmethod
    def read(cls, record: Record) -> Self:
        """Never fails: a record that makes no sense still has to be stored."""
        aggregate_type = record.topic.removeprefix(options().topic_prefix)
        source = source_of(record.topic, record.headers)
        escaped = [name for name, _ in record.headers if type(name) is EscapedName]
        flaw = f"The name of its header {escaped[0]} is not UTF-8." if escaped else ""
        if escaped:
            record = record._replace(headers=[(str(name), value) for name, value in record.headers])
        try:
            envelope = _envelope(record)
            time = envelope.ce_time and envelope.ce_time.astimezone(UTC)  # PostgreSQL refuses some offsets.
        except (ValueError, OverflowError, msgspec.ValidationError) as error:
            checksum = zlib.crc32(msgspec.msgpack.encode(record))  # A recreated topic uses its offsets again.
            made_up_id = f"{record.topic}:{record.partition}:{record.offset}:{checksum:x}"
            problem = f"Unreadable key or headers: {error} {flaw}".strip()
            return cls(record, (aggregate_type, ""), made_up_id, source, problem=problem)
        event_id, trail = envelope.ce_id, storable(envelope.ce_trail or envelope.ce_type)
        return cls(
            record,
            aggregate=(aggregate_type, envelope.key),
            id=event_id,
            source=source,
            names_source=any(name == "ce_source" and value for name, value in record.headers),
            flaw=flaw,
            type=envelope.ce_type,
            sequence=int(envelope.ce_sequence) if envelope.ce_sequence else None,
            time=time,
            content_type=envelope.content_type,
            cause=Cause(
                event_id, envelope.ce_correlationid or event_id, int(envelope.ce_hops), envelope.traceparent, trail
            ),
        )

    @classmethod
    def unpark(cls, row: ParkedMessage) -> Self:
        message = cls.read(Record.of(row))
        message.row, message.id = row, row.event_id
        message.aggregate = row.aggregate_type, row.aggregate_id
        return message

    @property
    def own_source(self) -> int:
        """The source that `publish` gives to the events of this message's aggregate."""
        return source_of("", [("ce_source", source_uri(*self.aggregate).encode())])

    def parked(self, consumer: str) -> ParkedMessage:
        """This message's row, which is new and unsaved the first time."""
        # The first release takes a parked message's id from its last `ce_id`, and may run beside this one.
        added = [_ADDED, ("ce_id", self.id.encode())] if self.id.endswith(f"@{self.source:x}") else []
        self.row = self.row or ParkedMessage(
            consumer=consumer,
            event_id=self.id,
            event_type=self.type,
            aggregate_type=self.aggregate[0],
            aggregate_id=self.aggregate[1],
            sequence=self.sequence,
            topic=self.record.topic,
            partition=self.record.partition,
            offset=self.record.offset,
            key=self.record.key,
            value=self.record.value,
            packed_headers=msgspec.msgpack.encode([*self.record.headers, *added]),
        )
        return self.row


def source_of(topic: str, headers: Headers) -> int:
    """Eight bytes stand for the source, since they are stored with every processed id."""
    source = dict(headers).get("ce_source") or topic.encode()
    return int.from_bytes(hashlib.blake2b(source, digest_size=8).digest()) >> 1


def _envelope(record: Record) -> _Envelope:
    fields = {
        names[name]: value.decode()
        for names in (_DEBEZIUM_HEADERS, _HEADERS)  # Ours win where both are present.
        for name, value in record.headers
        if name in names and value is not None
    }
    if record.key is not None:
        fields["key"] = record.key.decode()
    return msgspec.convert(fields, _Envelope)
