"""CloudEvents' Kafka binding: the attributes are in the headers (binary mode), or in the value (structured mode)."""

from typing import Annotated, NamedTuple

import msgspec

from outbox.inbox.records import Record

Text = Annotated[str, msgspec.Meta(min_length=1)]


class CloudEvent(NamedTuple):
    id: str
    source: str
    type: str
    content_type: str
    data: bytes | None


class _Binary(msgspec.Struct):
    ce_id: Text
    ce_source: Text
    ce_type: Text


class _Structured(msgspec.Struct):
    id: Text | int
    source: Text
    type: Text
    datacontenttype: str | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")
    data_base64: bytes | None = None


def unwrap(record: Record) -> CloudEvent | None:
    """Return None for a tombstone without attributes, and raise ValueError for anything else that is no CloudEvent."""
    headers = {name.lower().replace("-", "_"): value for name, value in record.present_headers().items()}
    content_type = headers.get("content_type", b"").decode(errors="replace").strip().lower()
    attributes = {name: headers[name] for name in _Binary.__struct_fields__ if name in headers}
    try:
        if attributes and not (content_type.startswith("application/cloudevents") and record.value):
            binary = msgspec.convert({name: value.decode() for name, value in attributes.items()}, _Binary)
            return CloudEvent(binary.ce_id, binary.ce_source, binary.ce_type, content_type, record.value or None)
        if record.value is None:
            return None
        event = msgspec.json.decode(record.value.decode("utf-8-sig"), type=_Structured)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(f"it is not a CloudEvent: {error}") from error
    if event.data_base64 is not None:
        return CloudEvent(str(event.id), event.source, event.type, event.datacontenttype or "", event.data_base64)
    data = bytes(event.data)
    return CloudEvent(str(event.id), event.source, event.type, "", None if data == b"null" else data)
