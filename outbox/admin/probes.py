"""Asks several servers at once, so that a page renders promptly while one of them is down or silent."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

from django.db import connections

from outbox.errors import is_outage

T = TypeVar("T")

PATIENCE = 3  # Seconds.


class Probe(Generic[T]):
    """Starts the call at once. Its `value` is None if there is a `problem`; an error that is no outage is raised."""

    def __init__(self, call: Callable[..., T], *arguments: Any) -> None:
        self._deadline = time.monotonic() + PATIENCE
        self._future: Future[T] = Future()
        self._answered: bool | None = None
        # A daemon, or a thread that waits on a silent server would keep the process from stopping.
        threading.Thread(target=self._run, args=(call, arguments), daemon=True).start()

    @property
    def problem(self) -> str:
        if self._answered is None:  # Decided once, so that a late answer cannot make a page contradict itself.
            self._answered = bool(wait([self._future], max(self._deadline - time.monotonic(), 0)).done)
        if not self._answered:
            return f"no answer within {PATIENCE} s"
        if (error := self._future.exception()) is None:
            return ""
        if not is_outage(error):
            raise error
        return str(error).partition("\n")[0] or type(error).__name__

    @property
    def value(self) -> T | None:
        return None if self.problem else self._future.result()

    def _run(self, call: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        try:
            try:
                result = call(*arguments)
            finally:
                connections.close_all()  # They belong to this thread, and would never return to their pools.
        except Exception as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(result)
