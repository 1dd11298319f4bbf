"""Events to bytes and back."""

from typing import TypeVar

import msgspec

from outbox.errors import PermanentError
from outbox.events import BaseMessage

E = TypeVar("E", bound=BaseMessage)

JSON = "application/json"


def encode(event: BaseMessage) -> tuple[str, bytes]:
    """Return the content type and the payload, or raise ValueError if a consumer could not read it."""
    try:
        payload = msgspec.json.encode(event)
        msgspec.json.decode(payload, type=type(event))  # A dataclass does not check its own fields.
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise ValueError(f"Invalid {type(event).__name__}: {error}") from error
    return JSON, payload


def decode(content_type: str, payload: bytes | None, kind: type[E]) -> E:
    try:
        return msgspec.json.decode(payload or b"", type=kind)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise PermanentError(f"Not a valid {kind.__name__}: {error}") from error


def display(content_type: str, payload: bytes | None) -> str:
    """The payload for a person to read, even if it is garbage."""
    try:
        return msgspec.json.format(payload or b"").decode()
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return repr(payload)
