"""Messages to bytes and back. Avro's libraries are imported only by a process that comes to need them."""

from typing import Any, TypeVar, cast

import msgspec

from outbox.conf import options
from outbox.errors import PermanentError, Unavailable
from outbox.events import BaseMessage
from outbox.messages import as_json
from outbox.messages.comparing import require_same
from outbox.messages.values import Unfit, field_names

E = TypeVar("E", bound=BaseMessage)

JSON = "application/json"
AVRO = "application/avro"

_UNREADABLE = (ValueError, RecursionError, msgspec.MsgspecError)


def is_avro(kind: type[BaseMessage]) -> bool:
    return f"{kind.__module__}.".startswith(f"{options().avro_package}.")


def encode(event: BaseMessage, using: str) -> tuple[str, bytes]:
    """Return the content type and the payload, or raise ValueError unless a consumer would read this very event."""
    name = type(event).__name__
    try:
        if is_avro(type(event)):
            from outbox.avro import writing

            return AVRO, writing.encode(event, using)
        return JSON, _encode_json(event)
    except Unfit as unfit:
        raise ValueError(f"Invalid {name}: {unfit.within(name)}") from unfit.__cause__
    except as_json.FAULTS as error:
        raise ValueError(f"Invalid {name}: {error}") from error


def _encode_json(event: BaseMessage) -> bytes:
    kind: type = type(event)
    if field_names(kind) is None:
        raise Unfit("needs @dataclass")
    try:
        payload = as_json.write(event)
    except as_json.FAULTS as error:
        raise as_json.unwritable(event, error) from error
    try:
        arrived = as_json.read(payload, kind)  # A dataclass does not check its own fields.
    except (TypeError, NameError) as error:
        raise as_json.unreadable(kind, error) from error
    require_same(event, arrived)
    return payload


def decode(content_type: str, payload: bytes | None, kind: type[E], key: str = "") -> E:
    """Raise PermanentError for what can never be read, and Unavailable while its schema cannot be fetched."""
    try:
        if content_type.startswith(AVRO):
            # Resolves by name: a field that only the writer has is dropped, and one that it lacks gets its default.
            return cast(E, as_json.convert(read_avro(payload, kind.__name__), kind))
        return cast(E, as_json.read(payload or b"", kind))
    except _UNREADABLE as error:
        raise PermanentError(f"Not a valid {kind.__name__}: {error}") from error


def display(content_type: str, payload: bytes | None) -> str:
    """The payload for a person to read, even if it is garbage or the registry is down."""
    try:
        text = as_json.write(read_avro(payload)) if content_type.startswith(AVRO) else payload
        return msgspec.json.format(text or b"").decode()
    except Unavailable as outage:
        return f"{outage}\n{payload!r}"
    except _UNREADABLE:
        return repr(payload)


def read_avro(payload: bytes | None, name: str | None = None) -> Any:
    if not (options().avro_package or options().schema_registry_url):
        raise ValueError("it is Avro, and OUTBOX['SCHEMA_REGISTRY_URL'] is not set")
    from outbox.avro import reading

    return reading.read(payload or b"", name)
