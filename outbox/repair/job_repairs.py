"""What an operator can do about jobs that will not move by themselves."""

from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce, Now

from outbox.jobs.declaring import tasks_of
from outbox.models import Job, Jobs
from outbox.publishing import wakeups
from outbox.transactions import atomic

BATCH_SIZE = 200


def retry(jobs: Jobs) -> list[Job]:
    """Give each dead job one more attempt, and bring forward any retry that is already scheduled."""
    retried = _change(jobs.failed(), state=Job.State.SCHEDULED, due_at=Now(), ended_at=None, losses=0)
    wakeups.send_on_commit(jobs.db, wakeups.JOBS)
    return retried


def hopeless(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """The dead ones, and the due ones that no function here would run."""
    declared = [name for task in tasks_of(jobs.db) for name in (task.name, *task.was)]
    return jobs.filter(Q(state=Job.State.DEAD) | Q(due_at__lte=Now()) & ~Q(name__in=declared))


def discard(jobs: QuerySet[Job]) -> list[Job]:
    ended = {"due_at": None, "lease": None, "ended_at": Now()}
    # With a start, it leaves its key free for a new job.
    return _change(hopeless(jobs), state=Job.State.DISCARDED, started_at=Coalesce("started_at", Now()), **ended)


def _change(jobs: QuerySet[Job], **changes: Any) -> list[Job]:
    changed: list[Job] = []
    while True:
        with atomic(jobs.db):
            rest = jobs.filter(pk__gt=changed[-1].pk if changed else 0).order_by("pk")
            if not (batch := list(rest.select_for_update().defer("arguments", "traceback")[:BATCH_SIZE])):
                return changed
            Job.objects.using(jobs.db).filter(pk__in=[job.pk for job in batch]).update(**changes)
        changed += batch
