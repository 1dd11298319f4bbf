"""Checks the headers that a writer adds to ours."""

import re
from collections.abc import Mapping

from outbox.kafka.headers import COLUMNS
from outbox.messages.values import plain

MAX_EXTRA = 100  # Kafka frames each with a few bytes, for which the size limit leaves only so much room.

# A reader may take the last three for one of ours.
_RESERVED = {*COLUMNS, "id", "eventtype", "ce_datacontenttype"}


def require_name(name: object) -> None:
    """Raise ValueError unless a writer may add this header, and every relay can send it."""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.:/-]{1,200}", name, re.ASCII)):
        raise ValueError(f"{name!r} cannot name a header: use up to 200 letters, digits, '_', '.', ':', '/' or '-'.")
    if name.lower() in _RESERVED:
        raise ValueError(f"The header {name!r} belongs to the outbox, and cannot be overridden.")


def checked(given: Mapping[str, str | bytes]) -> dict[str, str]:
    """A writer's headers as they are stored. Raise ValueError unless each would arrive as it is."""
    if not isinstance(given, Mapping):
        raise TypeError(f"headers must be a dict of names and texts, not a {type(given).__name__}.")
    if len(given) > MAX_EXTRA:
        raise ValueError(f"These are {len(given):,} headers, and the limit is {MAX_EXTRA}.")
    for name in given:
        require_name(name)
    return dict(sorted((plain(name), _text(name, plain(value))) for name, value in given.items()))


def size(headers: Mapping[str, str]) -> int:
    return sum(len(name) + len(value.encode()) for name, value in headers.items())


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | bytes):
        raise ValueError(f"The header {name!r} must be text, not {type(value).__name__}.")
    try:
        text = (value.encode() if isinstance(value, str) else value).decode()
    except UnicodeError:
        raise ValueError(f"The header {name!r} is not UTF-8 text. Encode it, as base64 for example.") from None
    if "\0" in text:
        raise ValueError(f"The header {name!r} holds a NUL, which PostgreSQL cannot store.")
    return text
