"""Named places between two writes. They are wrapped from outside, so the production code knows nothing of them.

The suite arms a point by writing a file. The first process to reach the point renames that file, which only one can,
and sends itself the signal that it names.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from stack import leftovers
from stack.files import write_private
from stack.home import Home


@dataclass(frozen=True)
class Point:
    process: str  # The start of the names of the processes that have it.
    function: str
    before: bool = False  # Otherwise it lies just after the function has returned.
    step: str = ""  # Only within this step of the flow map.


# Waking the relay is the first thing that follows the commit of an event.
_AFTER_COMMIT = "outbox.publishing.wakeups._Wakeup.__call__"

POINTS = {
    "before-order-commit": Point("web", "orders.checkout.publish"),
    "after-order-commit": Point("web", _AFTER_COMMIT, before=True, step="POST /orders"),
    "after-send": Point("relay", "outbox.relay.queries.mark_sent", before=True),
    "after-handler": Point("consumer", "outbox.inbox.delivery.Delivery._call_handler"),
    "before-batch-commit": Point("consumer", "outbox.inbox.delivery.Delivery.save"),
    "after-batch-commit": Point("consumer", _AFTER_COMMIT, before=True),
    **{
        f"after-gateway-{call}": Point("worker", f"payments.gateway.{call}")
        for call in ("create", "confirm", "capture", "cancel", "refund")
    },
    "after-booking": Point("worker", "shipping.carrier.book"),
    "after-mail": Point("worker", "notifications.smtp.send"),
}


class Trap:
    def __init__(self, home: Home, point: str) -> None:
        self._armed = home.run / f"{point}.armed"
        self._sprung = home.run / f"{point}.sprung"
        self._victim = home.run / f"{point}.victim"

    def arm(self, number: signal.Signals) -> None:
        self._victim.unlink(missing_ok=True)
        write_private(self._armed, number.name)

    def victim(self) -> tuple[str, int] | None:
        """The name and id of the process that has sprung it."""
        with suppress(FileNotFoundError):
            name, pid = self._victim.read_text().split()
            return name, int(pid)
        return None

    def spring(self) -> None:
        try:
            sprung = self._armed.rename(self._sprung)
        except FileNotFoundError:
            return
        write_private(self._victim, f"{_own_name()} {os.getpid()}")
        signal.raise_signal(signal.Signals[sprung.read_text()])


def install() -> None:
    for name, point in POINTS.items():
        if _own_name().startswith(point.process):
            path, _, attribute = point.function.rpartition(".")
            owner = resolve_name(path)
            setattr(owner, attribute, _trapped(getattr(owner, attribute), point, Trap(Home(), name)))


def _trapped(function: Callable[..., Any], point: Point, trap: Trap) -> Callable[..., Any]:
    from outbox.messages import flows  # The suite itself runs without Django.

    def reach() -> None:
        if not point.step or point.step == getattr(flows.current.get(), "name", ""):
            trap.spring()

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if point.before:
            reach()
        result = function(*arguments, **keywords)
        if not point.before:
            reach()
        return result

    return wrapper


def _own_name() -> str:
    return os.environ[leftovers.MARKER].partition("@")[0]
