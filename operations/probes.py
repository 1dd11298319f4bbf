"""Asks several servers at once, and does not wait for one that is down or silent."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, TypeVar

from django.db import connections

from outbox.errors import Unavailable
from outbox.workers import OutageLog

T = TypeVar("T")

# Callers share a probe that is under way, or each would leave a thread behind at a silent server. After this many
# seconds it counts as lost, since its connection may never fail.
LOST_AFTER = 10

_lock = threading.Lock()
_latest: dict[str, tuple[float, Future[Any]]] = {}


def ask(purpose: str, probes: Mapping[str, Callable[[], T]], *, timeout: float) -> dict[str, T]:
    """The answers of those probes that succeed in time."""
    futures = {name: _start(f"{purpose} of {name}", probe) for name, probe in probes.items()}
    wait(futures.values(), timeout)
    answers = {}
    for name, future in futures.items():
        outages = _outages(f"{purpose} of {name}")
        try:
            answers[name] = future.result(timeout=0)
        except Exception as error:
            outages.failed(error if future.done() else Unavailable(f"no answer within {timeout} s"))
        else:
            outages.succeeded()
    return answers


@cache
def _outages(name: str) -> OutageLog:
    return OutageLog(name)


def _start(name: str, probe: Callable[[], T]) -> Future[T]:
    with _lock:
        started, future = _latest.get(name, (0, None))
        if future is None or future.done() or time.monotonic() - started > LOST_AFTER:
            future = Future()
            _latest[name] = time.monotonic(), future
            # Not an executor, whose threads would hold up the process's exit.
            threading.Thread(target=_run, args=(probe, future), daemon=True).start()
        return future


def _run(probe: Callable[[], T], future: Future[T]) -> None:
    try:
        try:
            answer = probe()
        finally:
            connections.close_all()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(answer)
