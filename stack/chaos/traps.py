"""Stops a process between two writes. Functions are wrapped from outside, so the production code has no hook.

The suite arms a point by writing a file. The first process to reach the point renames that file, which only one can,
and sends itself the signal that it names. The library's bare project runs this too, so it imports nothing of the stack.
"""

import os
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

# Waking the relay is the first thing that follows the commit of an event.
AFTER_COMMIT = "outbox.publishing.wakeups._Wakeup.__call__"


@dataclass(frozen=True)
class Point:
    process: str  # The start of the names of the processes that have it.
    function: str
    before: bool = False  # Otherwise it lies just after the function has returned.
    step: str = ""  # Only within this step of the flow map.


class Trap:
    def __init__(self, folder: Path, point: str) -> None:
        self._armed = folder / f"{point}.armed"
        self._sprung = folder / f"{point}.sprung"
        self._victim = folder / f"{point}.victim"

    def arm(self, number: signal.Signals) -> None:
        self._victim.unlink(missing_ok=True)
        _write_whole(self._armed, number.name)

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
        _write_whole(self._victim, f"{_own_name()} {os.getpid()}")
        signal.raise_signal(signal.Signals[sprung.read_text()])


def install(points: Mapping[str, Point]) -> None:
    folder = Path(os.environ["ORDERBOX_HOME"], "run")
    for name, point in points.items():
        if _own_name().startswith(point.process):
            path, _, attribute = point.function.rpartition(".")
            owner = resolve_name(path)
            setattr(owner, attribute, _trapped(getattr(owner, attribute), point, Trap(folder, name)))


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


def _write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_text(text)
    draft.rename(path)


def _own_name() -> str:
    return os.environ.get("ORDERBOX_PROCESS", "").partition("@")[0]
