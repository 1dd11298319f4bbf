"""For a table of intents whose calls have become jobs, while rows and processes of the older kind may remain.

A row belongs to one side at a time. Saving it gives it to its job, and a `Worker` that had it loses its lease.
"""

from datetime import UTC, datetime, timedelta
from typing import Any, Self

from django.db.models import Min, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from intents.models import DurableIntent
from outbox import RetryAfter, current_job
from outbox.jobs import status
from outbox.jobs.declaring import Task

# To a `Worker`, this says that the call is owed and in somebody's hands.
WITH_ITS_JOB = datetime(9000, 1, 1, tzinfo=UTC)


class HandedOver(DurableIntent):
    class Meta(DurableIntent.Meta):
        abstract = True

    def save(self, *arguments: Any, **options: Any) -> None:
        """Unless the row is settled, the caller is its job or enqueues one."""
        self.due_at = None if self.settled else WITH_ITS_JOB
        self.lease, self.failures, self.last_error = None, 0, ""
        if fields := options.get("update_fields"):
            options["update_fields"] = {*fields, "due_at", "lease", "failures", "last_error"}
        super().save(*arguments, **options)

    @property
    def settled(self) -> bool:
        raise NotImplementedError

    @classmethod
    def left_behind(cls) -> QuerySet[Self]:
        """The owed rows that are no job's."""
        return cls._default_manager.filter(due_at__lt=WITH_ITS_JOB)

    @classmethod
    def unattended_for(cls, task: Task) -> timedelta:
        """How long the oldest due call has waited for a worker. A call under way and a backoff are not waiting."""
        [jobs] = status.of_names(task.using, [task.name])
        since = cls.left_behind().filter(due_at__lte=Now()).aggregate(since=Min("due_at"))["since"]
        return max(jobs.oldest_due, timezone.now() - since if since else timedelta(0))

    def take_over(self) -> bool:
        """For a job whose call has no idempotency key: wait for a `Worker`'s call. Return whether one is still owed."""
        if self.due_at != WITH_ITS_JOB:
            with current_job().checkpoint():
                self.refresh_from_db(from_queryset=type(self)._default_manager.select_for_update())
                if self.lease and self.due_at and self.due_at > timezone.now():
                    raise RetryAfter(1, "A worker of the previous release is making a call.")
                self.save()
        return not self.settled
