"""What `publish`, `enqueue` and `cancel` do inside a handler that is being replayed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from outbox.errors import PermanentError

KEEP, DROP, REFUSE = "keep", "drop", "refuse"

_mode: ContextVar[str] = ContextVar("outbox_replayed_output", default="")


class OutputRefused(PermanentError):
    pass


@contextmanager
def treated_as(mode: str) -> Iterator[None]:
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)


def is_dropped(what: str) -> bool:
    if (mode := _mode.get()) == REFUSE:
        raise OutputRefused(f"A replayed handler {what}, and the replay was given neither --output drop nor keep.")
    return mode == DROP
