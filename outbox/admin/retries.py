"""Tells an operator what came of a retry, which another process makes a moment later."""

import time
from collections import Counter
from collections.abc import Sequence

from django.contrib import messages
from django.db import connections
from django.db.models import Model
from django.db.models.functions import Now
from django.http import HttpRequest
from django.utils.text import Truncator

from outbox.admin.actions import count_of, log
from outbox.models import Heartbeat, Job, ParkedMessage, ProcessedEvent, UnparkedMessage
from outbox.monitoring import figures
from outbox.monitoring.words import no_progress

PATIENCE = 5  # Seconds.
ERRORS_SHOWN = 3
SUCCEEDED, DROPPED, UNKNOWN = object(), object(), object()

Rows = Sequence[ParkedMessage | Job]


def report(request: HttpRequest, rows: Rows, *, otherwise: str) -> None:
    if not log(request, "Retried", rows, otherwise=otherwise):
        return
    using = str(rows[0]._state.db)
    last_seen = {worker: figures.seen_at(worker, using) for worker in set(map(_worker, rows))}
    stalled = {worker: at for worker, at in last_seen.items() if figures.is_stalled(at)}
    # Inside a transaction, nobody else can see the retry yet.
    deadline = time.monotonic() + (0 if connections[using].in_atomic_block else PATIENCE)
    fates = [(row, UNKNOWN) for row in rows]
    while True:
        latest = _fates(rows, using)
        fates = [(row, fate if new is UNKNOWN else new) for (row, fate), new in zip(fates, latest, strict=True)]
        if time.monotonic() > deadline or all(fate is not UNKNOWN or _worker(row) in stalled for row, fate in fates):
            break
        time.sleep(0.1)

    def those(wanted: object) -> list[Model]:
        return [row for row, fate in fates if fate is wanted]

    if succeeded := those(SUCCEEDED):
        messages.success(request, f"Retried {count_of(succeeded)}. {len(succeeded):,} succeeded.")
    if errors := Counter(Truncator(fate.partition("\n")[0]).chars(300) for _, fate in fates if isinstance(fate, str)):
        shown = " | ".join(error for error, _ in errors.most_common(ERRORS_SHOWN))
        more = f" | and {len(errors) - ERRORS_SHOWN} other errors" if len(errors) > ERRORS_SHOWN else ""
        messages.error(request, f"{errors.total():,} failed again: {shown}{more}")
    if dropped := those(DROPPED):
        messages.warning(request, f"{count_of(dropped)} ended without effect: ignored, discarded or cancelled.")
    if waiting := those(UNKNOWN):
        causes = [
            f" The {'worker' if worker == Heartbeat.JOBS else f'consumer {worker}'} {no_progress(at)}."
            for worker, at in sorted(stalled.items())
        ]
        messages.warning(request, f"{count_of(waiting)} queued for a retry, with no result yet.{''.join(causes)}")


def _worker(row: ParkedMessage | Job) -> str:
    return Heartbeat.JOBS if isinstance(row, Job) else row.consumer


def _fates(rows: Rows, using: str) -> list[object]:
    """For each, an error's text or one of the three constants."""
    keys = [row.pk for row in rows]
    if isinstance(rows[0], Job):
        jobs = Job.objects.using(using).defer("arguments", "traceback")
        # An attempt that met an outage counts as no failure, and shows only in the job's new time.
        put_off = set(jobs.filter(pk__in=keys, state="scheduled", due_at__gt=Now()).values_list("pk", flat=True))
        now = jobs.in_bulk(keys)
        return [_of_job(row, now.get(row.pk), row.pk in put_off) for row in rows if isinstance(row, Job)]
    parked = ParkedMessage.objects.using(using).only("state", "retry_at", "error").in_bulk(keys)
    ended = dict(UnparkedMessage.objects.using(using).filter(pk__in=keys).values_list("pk", "outcome"))
    return [_of_message(it, parked.get(it.pk), ended.get(it.pk)) for it in rows if isinstance(it, ParkedMessage)]


def _of_message(before: ParkedMessage, now: ParkedMessage | None, outcome: str | None) -> object:
    if outcome:
        return SUCCEEDED if outcome == ProcessedEvent.Outcome.APPLIED else DROPPED
    if now is None or now.state == ParkedMessage.State.WAITING or now.retry_at == before.retry_at:
        return UNKNOWN
    return now.error


def _of_job(before: Job, now: Job | None, is_put_off: bool) -> object:
    if now is None or now.state == Job.State.DISCARDED:
        return DROPPED
    if now.state == Job.State.DONE:
        return SUCCEEDED
    return now.error if is_put_off or now.state == Job.State.DEAD or now.failures > before.failures else UNKNOWN
