"""Works through a table of intents, under the same leases as the library's jobs.

A task names no row and takes whichever is due, so a lost, late or repeated task does no harm.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Generic, TypeVar

from django.conf import settings
from django.db import OperationalError, connections
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from intents import wakeup
from intents.models import DurableIntent
from outbox import after_commit, atomic, caused_by, tracing
from outbox.jobs import leases
from outbox.jobs.leases import MARGIN, LeaseLost

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=DurableIntent)

# However slow all the outside systems are together, a quarter of the threads stay free for the relay's ticks.
MAX_CALLS = max(1, settings.CELERY_WORKER_CONCURRENCY * 3 // 4)
TURN = 1  # Seconds. A task that worked through a whole backlog would hold up the worker's shutdown.
RESWEEP_AFTER = timedelta(seconds=5)
LONGEST_BACKOFF = 8  # Seconds. With the sweeper's period, the longest that work waits after an outage ends.

_slots = threading.BoundedSemaphore(MAX_CALLS)


class Worker(Generic[M]):
    """Works through one table of intents.

    `task` names the Celery task that calls `take_turn`. `timeout` gives the longest that one call can take. `about`
    names the field that identifies a row in logs and traces. `share` is the part of `MAX_CALLS` that this table may
    take, which keeps one slow system from stopping the calls to the others.
    """

    def __init__(
        self, model: type[M], *, using: str, task: str, timeout: Callable[[], timedelta], about: str, share: float = 1
    ) -> None:
        self._rows = model._default_manager.db_manager(using)
        self._table = leases.Table(model._meta.db_table, str(model._meta.pk.column))
        self._noun = str(model._meta.verbose_name)
        self._using, self._task, self._timeout, self._about = using, task, timeout, about
        self._max_calls = max(1, int(MAX_CALLS * share))
        self._own_slots = threading.BoundedSemaphore(self._max_calls)

    # These four change a row whose lock the caller holds, and leave the saving to the caller.

    def schedule(self, row: M) -> None:
        if row.due_at is None:  # Bringing an existing time forward would cut a worker's lease short.
            row.due_at = Now()
            after_commit(lambda: wakeup.send(self._task), using=self._using)

    def renew(self, row: M) -> None:
        row.due_at = Now() + (self._timeout() + MARGIN)

    def finish(self, row: M) -> None:
        """Nothing more is owed. An attempt that is still under way loses its lease."""
        row.lease, row.due_at, row.failures, row.last_error = None, None, 0, ""

    def postpone(self, row: M, error: object, *, longest: int = LONGEST_BACKOFF) -> None:
        row.failures += 1
        row.last_error = str(error).replace("\0", "")[:1000]
        row.lease, row.due_at = None, Now() + backoff(row.failures, longest)
        if row.failures == 2:  # One lost reply is routine, and a line for every retry would flood the log.
            logger.warning("The %s %s will be retried until it settles: %s", self._noun, row, row.last_error)

    def due(self) -> QuerySet[M]:
        return self._rows.filter(due_at__lte=Now()).order_by("due_at")

    def unattended_for(self) -> timedelta:
        """How long the oldest due row has waited for a worker. A call under way and a backoff are not waiting."""
        return self.due().annotate(wait=Now() - F("due_at")).values_list("wait", flat=True).first() or timedelta(0)

    def claim(self) -> M | None:
        """Lease the row that has been due longest."""
        claim = f"{self._table.claim('swept_at = NULL')} RETURNING *"
        return next(iter(self._rows.raw(claim, leases.terms(self._timeout()))), None)

    @contextmanager
    def fenced(self, claimed: M) -> Iterator[M]:
        """Lock the row as it is now, and save it afterwards, provided that the lease is still the claimant's."""
        key = claimed._meta.pk.get_db_prep_value(claimed.pk, connections[self._using])
        with self._table.fenced(self._using, key, claimed.lease):
            yield (row := self._rows.get(pk=claimed.pk))
            row.save()

    @contextmanager
    def calling(self, name: str) -> Iterator[None]:
        """Surrounds the outside call itself."""
        # Threads far outnumber pooled connections, so a few slow calls that kept theirs would stall all the others.
        connections[self._using].close()
        with tracing.call(name):
            yield

    def attempt_next(self, attempt: Callable[[M], object]) -> bool:
        """Make one attempt at the row that has been due longest. Returns False if none is due."""
        row = self.claim()
        if row is None:
            return False
        # The task names no row, so the trace to continue is the one in the row.
        with (
            caused_by(row.cause),
            tracing.about({self._about: str(getattr(row, self._about))}),
            tracing.span(f"settle {self._noun}"),
            suppress(LeaseLost),
        ):
            try:
                attempt(row)
            except (LeaseLost, OperationalError):
                raise
            except Exception as error:
                # Left to its lease, the row would be retried for ever with no failure for admin or a metric to show.
                with suppress(LeaseLost), self.fenced(row) as failed:
                    self.postpone(failed, f"An unexpected {type(error).__name__}. See the worker's log.")
                raise
        return True

    def take_turn(self, attempt: Callable[[M], object]) -> None:
        """Attempt due rows for one turn, then hand any that remain to a new task."""
        # Without a slot, the row waits for a call of this table to end, or for the sweeper.
        with _if_free(self._own_slots) as own, _if_free(_slots) as shared:
            more = own and shared and self._work_until(time.monotonic() + TURN, attempt)
        if more:
            wakeup.send(self._task)

    def sweep(self) -> None:
        """Send tasks for rows whose task was lost, whose worker died or whose backoff has ended."""
        try:
            wakeup.send(self._task, self._mark_swept())
        except OperationalError as error:
            logger.warning("The sweeper of %s waits for its database: %s", self._using, error)

    def _work_until(self, end: float, attempt: Callable[[M], object]) -> bool:
        try:
            while self.attempt_next(attempt):
                if time.monotonic() > end:
                    return True
        except OperationalError as error:
            # The row comes due again. The sweeper reports an outage, so each of a hundred threads need not.
            logger.debug("An attempt at a %s lost its database: %s", self._noun, error)
        return False

    def _mark_swept(self) -> int:
        """Of the rows that are next in line, mark and count those for which no task was sent a moment ago."""
        with atomic(self._using):
            # Waiting for a row here, with others locked, could deadlock with a consumer's batch.
            first = list(self.due().select_for_update(skip_locked=True).values_list("pk", flat=True)[: self._max_calls])
            forgotten = Q(swept_at=None) | Q(swept_at__lte=Now() - RESWEEP_AFTER)
            return self._rows.filter(forgotten, pk__in=first).update(swept_at=Now())


def backoff(failures: int, longest: int = LONGEST_BACKOFF) -> timedelta:
    """Nothing after one failure, which is most often a lost reply; then doubling, with jitter, up to the cap."""
    if failures < 2:
        return timedelta(0)
    return timedelta(seconds=min(2 ** min(failures - 2, 16), longest) * random.uniform(0.5, 1))


@contextmanager
def _if_free(slots: threading.BoundedSemaphore) -> Iterator[bool]:
    taken = slots.acquire(blocking=False)
    try:
        yield taken
    finally:
        if taken:
            slots.release()
