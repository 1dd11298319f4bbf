"""The Kafka record whose handler is running."""

from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from outbox.inbox.records import Record
from outbox.runtime.context import Holding

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)

_record: ContextVar[Record | None] = ContextVar("outbox_record", default=None)


@dataclass(frozen=True, slots=True)
class CurrentRecord:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    headers: dict[str, bytes]  # Without those that are null. Of two with one name, the last.
    timestamp: datetime | None  # None if the record has no valid one.


def current_record() -> CurrentRecord:
    """The record that this handler was called for. A retry sees the same as the first attempt."""
    if (record := _record.get()) is None:
        raise LookupError("current_record() works only inside a handler that gets one message, so not with batch=True.")
    return CurrentRecord(*record.place, record.key, record.present_headers(), time_of(record))


def time_of(record: Record) -> datetime | None:
    ms = record.timestamp
    return _EPOCH + timedelta(milliseconds=ms) if ms is not None and 0 <= ms <= _LATEST else None


def handling(record: Record | None) -> Holding[Record | None]:
    return Holding(_record, record)
