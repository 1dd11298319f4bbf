"""The one loop that runs a relay, a consumer or a worker: a bounded step, and then a rest."""

import gc
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from django.db import connections

from outbox import errors
from outbox.conf import options
from outbox.runtime import threads
from outbox.runtime.heartbeats import INTERVAL, HeartbeatWriter
from outbox.runtime.waking import Wakeup

logger = logging.getLogger(__name__)

# All in seconds.
MAX_PAUSE = 2.0
REMINDER_INTERVAL = 60.0
NOTICES_A_STOP_WITHIN = 0.5
SLOW_STEP = 0.04
OUTLIVES_A_PART_BY = 5.0

# Returns the seconds for which the loop may rest: 0 if more work waits, and None to end the loop.
Step = Callable[[], float | None]


def linger(worked: float) -> float:
    """How long to let work gather after a step that took this long, and left no backlog.

    A slow small batch is the sign of a busy machine, and a batch of ten costs it little more than a batch of one.
    """
    return options().max_linger if worked > SLOW_STEP else 0


class Loop:
    """An outage pauses it. Any other error is a bug, and ends it."""

    def __init__(
        self,
        name: str,
        step: Step,
        *,
        wakeup: Wakeup | None = None,
        heartbeat: HeartbeatWriter | None = None,
        beats_at_rest: bool = True,
    ) -> None:
        self.outages = OutageLog(name)
        self._name, self._step, self._wakeup, self._heartbeat = name, step, wakeup or Wakeup(), heartbeat
        self._beats_at_rest = beats_at_rest  # Celery's standby goes by a relay's heartbeat, and sooner than status.
        self._alarm: Future[None] | None = None

    def run(self, stop: threading.Event) -> None:
        gc.set_threshold(50_000)  # A batch is that many small objects, and by default each 700 start a collection.
        logger.info("%s has started", self._name)
        while not stop.is_set() and self.turn(stop):
            pass
        connections.close_all()
        logger.info("%s has stopped", self._name)

    def turn(self, stop: threading.Event) -> bool:
        """Make one step and rest. Return whether to go on."""
        began = time.monotonic()
        if self._heartbeat:
            self._heartbeat.looped_at, self._heartbeat.outage = began, self.outages.kind
        try:
            if rest := self._step():
                self._rest(rest, at_least=linger(time.monotonic() - began), stop=stop)
        except Exception as error:
            if errors.is_conflict(error):
                stop.wait(0.01)  # Above READ COMMITTED, even two heartbeats can conflict.
            elif errors.trouble(error):
                self.outages.failed(error)
                connections.close_all()  # Django would keep handing out the broken connection.
                stop.wait(min(0.1 * 2 ** min(self.outages.failures, 10), MAX_PAUSE))
            else:
                raise
            return True
        self.outages.succeeded()
        return rest is not None

    def _rest(self, seconds: float, *, at_least: float, stop: threading.Event) -> None:
        until, beats = time.monotonic() + seconds, self._heartbeat if self._beats_at_rest else None
        stop.wait(at_least)
        while not stop.is_set():
            if not self._alarm or self._alarm.done():
                self._alarm = threads.start(self._wake_at, stop)
            # A short rest is no sign of health: a loop whose step has refused to beat also makes those.
            next_beat = max(INTERVAL - beats.age, INTERVAL / 4) if beats else math.inf
            if self._wakeup.wait(min(until - time.monotonic(), next_beat)) or time.monotonic() >= until:
                return
            if beats:
                beats.beat()

    def _wake_at(self, stop: threading.Event) -> None:
        stop.wait()
        self._wakeup.set()


class OutageLog:
    """Reports an outage when it starts or becomes a hold, once a minute while it lasts, and when it ends."""

    def __init__(self, worker: str) -> None:
        self.worker = worker
        self.failures = 0
        self.kind = ""  # Fit for a probe that anyone may ask. The error's own text is only logged.
        self._reported_at = 0.0

    def failed(self, error: BaseException) -> None:
        is_news = not self.failures or (isinstance(error, errors.Held) and self.kind != errors.HELD)
        if is_news or time.monotonic() - self._reported_at > REMINDER_INTERVAL:
            logger.warning("%s is paused: %s", self.worker, error)
            self._reported_at = time.monotonic()
        self.failures += 1
        self.kind = errors.trouble(error)

    def succeeded(self) -> None:
        if self.failures:
            logger.info("%s has resumed", self.worker)
        self.failures, self.kind = 0, ""


class Stop(threading.Event):
    """Asks the parts of a process to end."""

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[BaseException] = []
        self._hurried_at = math.inf

    def hurry(self) -> None:
        """Without waiting for long jobs."""
        self._hurried_at = min(self._hurried_at, time.monotonic())
        self.set()

    def has_hurried_for(self, seconds: float) -> bool:
        return time.monotonic() - self._hurried_at >= seconds


def stop_on_signal() -> Stop:
    """The first SIGTERM or SIGINT asks the worker to finish its step. The second ends the process at once."""
    stop = Stop()
    signals = signal.SIGTERM, signal.SIGINT

    def request_stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in signals:
        signal.signal(number, request_stop)
    return stop


def side_by_side(parts: Sequence[Callable[[], None]], stop: Stop) -> None:
    """Run each in a thread. When one ends, all do: a process that had lost a thread would look healthy.

    A part that hangs is not waited for in a hurry, and a failure makes one. The first failure is raised.
    """

    def run(part: Callable[[], None]) -> None:
        try:
            part()
        except BaseException as error:
            stop.failures.append(error)
            stop.hurry()
        stop.set()

    ends: list[Future[None]] = [threads.start(run, part) for part in parts]
    # Python handles a signal only in this thread, which does not wake if the kernel has given it to another.
    while wait(ends, timeout=NOTICES_A_STOP_WITHIN).not_done:
        if stop.has_hurried_for(OUTLIVES_A_PART_BY):
            logger.warning("A part of this process has not stopped in time, and is left behind")
            break
    if stop.failures:
        raise stop.failures[0]
