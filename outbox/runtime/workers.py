"""What the long-running commands share: stopping cleanly, and riding out outages."""

import gc
import logging
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from django.db import connections

from outbox.errors import is_conflict, is_outage, is_timeout
from outbox.runtime import threads
from outbox.runtime.heartbeats import HeartbeatWriter

logger = logging.getLogger(__name__)

MAX_PAUSE = 2.0
REMINDER_INTERVAL = 60.0


def stop_on_signal() -> threading.Event:
    """The first SIGTERM or SIGINT asks the worker to finish its step. The second ends the process at once."""
    stop = threading.Event()
    signals = signal.SIGTERM, signal.SIGINT

    def request_stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in signals:
        signal.signal(number, request_stop)
    return stop


def side_by_side(loops: Sequence[Callable[[], None]], stop: threading.Event) -> None:
    """Run each in a thread. When one ends, all do: a process that had lost a thread would look healthy."""

    def run(loop: Callable[[], None]) -> None:
        try:
            loop()
        finally:
            stop.set()

    ends: list[Future[None]] = [threads.start(run, loop) for loop in loops]
    # Python handles a signal only in this thread, which does not wake if the kernel has given it to another.
    while wait(ends, timeout=0.5).not_done:
        pass
    for end in ends:
        end.result()


class OutageLog:
    """Reports an outage when it starts, once a minute while it lasts, and when it ends."""

    def __init__(self, worker: str) -> None:
        self.worker = worker
        self.failures = 0
        self.cause = ""
        self._reported_at = 0.0

    def failed(self, error: BaseException) -> None:
        if not self.failures or time.monotonic() - self._reported_at > REMINDER_INTERVAL:
            logger.warning("%s is paused: %s", self.worker, error)
            self._reported_at = time.monotonic()
        self.failures += 1
        self.cause = str(error).partition("\n")[0]

    def succeeded(self) -> None:
        if self.failures:
            logger.info("%s has resumed", self.worker)
        self.failures, self.cause = 0, ""


def repeat(
    step: Callable[[], object], *, worker: str, stop: threading.Event, heartbeat: HeartbeatWriter | None = None
) -> None:
    """Call the step until asked to stop. An outage pauses it; any other error is a bug, and ends the process."""
    gc.set_threshold(50_000)  # A batch is that many small objects, and by default each 700 start a collection.
    outages = OutageLog(worker)
    logger.info("%s has started", worker)
    while not stop.is_set():
        if heartbeat:
            heartbeat.looped_at, heartbeat.outage = time.monotonic(), outages.cause
        try:
            step()
        except Exception as error:
            if is_conflict(error):
                stop.wait(0.01)  # Above READ COMMITTED, even two heartbeats can conflict.
                continue
            # A handler's own timeout does not come this far: its message is parked.
            if not (is_outage(error) or is_timeout(error)):
                raise
            outages.failed(error)
            connections.close_all()  # Django would keep handing out the broken connection.
            stop.wait(min(0.1 * 2 ** min(outages.failures, 10), MAX_PAUSE))
        else:
            outages.succeeded()
    connections.close_all()
    logger.info("%s has stopped", worker)
