from collections.abc import Iterable
from typing import Any, cast

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.text import Truncator

from outbox.admin import retries
from outbox.admin.actions import bounded, confirmation, record
from outbox.admin.base import PerDatabaseAdmin, block
from outbox.admin.filters import ColumnFilter, DatabaseFilter, ErrorFilter, chosen_database
from outbox.jobs import declaring
from outbox.messages import codecs
from outbox.models import Job, Jobs
from outbox.monitoring import history, pasted
from outbox.repair import job_repairs

MAX_FOUND = 10_000


class NameFilter(ColumnFilter):
    title = parameter_name = "name"

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return (task.name for task in declaring.tasks_of(chosen_database(request)))


class RetryingFilter(admin.SimpleListFilter):
    title = parameter_name = "progress"

    def lookups(self, *_: Any) -> list[tuple[str, str]]:
        return [("retrying", "Retrying after an error")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.retrying() if self.value() else queryset


@admin.register(Job)
class JobAdmin(PerDatabaseAdmin):
    list_display = ["name", "badge", "key", "due_at", "failures", "problem", "created_at"]
    list_filter = [DatabaseFilter, "state", RetryingFilter, NameFilter, ErrorFilter]
    search_fields = ["key"]
    search_help_text = "An unfinished or dead job's key or id, or the id of the aggregate that caused a job."
    actions = ["retry", "discard"]
    fieldsets = [
        (None, {"fields": [("badge", "failures", "losses"), "reason", ("created_at", "due_at")]}),
        ("Job", {"fields": ["name", "id", "key", "stored_arguments", "causation_id"]}),
        ("Attempts", {"fields": [("started_at", "ended_at"), "full_traceback"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return super().get_queryset(request).defer("arguments", "traceback")

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Job], search_term: str
    ) -> tuple[QuerySet[Job], bool]:
        if not search_term.strip():
            return queryset, False
        # Only these have an index on their key. A finished job is found through the event that caused it.
        unsettled = self.get_queryset(request).filter(state__in=Job.UNSETTLED)
        by_key = pasted.best(unsettled.exclude(key=""), ["key"], search_term)
        found = unsettled.exclude(key="").filter(by_key).values_list("pk", flat=True)[:MAX_FOUND]
        caused = self.get_queryset(request).filter(causation_id__in=history.event_ids_for(search_term))
        keys = [*found, *caused.exclude(causation_id="").values_list("pk", flat=True)[:MAX_FOUND]]
        if not keys:
            keys += unsettled.filter(pasted.best(unsettled, ["id"], search_term)).values_list("pk", flat=True)[
                :MAX_FOUND
            ]
        return queryset.filter(pk__in=keys), False

    @admin.display(description="State")
    def badge(self, row: Job) -> str:
        return format_html('<span class="outbox-badge {0}">{0}</span>', row.state)

    @admin.display(description="Error")
    def problem(self, row: Job) -> str:
        return Truncator(_reason(row).partition("\n")[0]).chars(80)

    @admin.display(description="Last error")
    def reason(self, row: Job) -> str:
        return block(_reason(row) or "-")

    @admin.display(description="Arguments")
    def stored_arguments(self, row: Job) -> str:
        return block(codecs.display(codecs.JSON, row.arguments.encode()))

    @admin.display(description="Traceback")
    def full_traceback(self, row: Job) -> str:
        return block(row.traceback or "-")

    def actions_for(self, row: Job) -> list[str]:
        if row.state == Job.State.DEAD:
            return ["retry", "discard"]
        if _is_orphaned(row):
            return ["discard"]
        return ["retry"] if row.state == Job.State.SCHEDULED and row.error else []

    def has_repair_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("outbox.repair_job")

    @admin.action(description="Retry", permissions=["repair"])
    def retry(self, request: HttpRequest, queryset: Any) -> None:
        retried = job_repairs.retry(cast(Jobs, bounded(request, queryset.failed())))
        retries.report(request, retried, otherwise="Only a dead job, or one that waits for a retry, can be retried.")

    @admin.action(description="Discard", permissions=["repair"])
    def discard(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        hopeless = bounded(request, job_repairs.hopeless(queryset))
        warning = "They will never run again. An earlier attempt may still have had its effect outside."
        if question := confirmation(request, hopeless, "Discard", warning):
            return question
        otherwise = "Only a dead job, or a due one whose function has gone, can be discarded."
        record(request, "Discarded", job_repairs.discard(hopeless), otherwise=otherwise)
        return None


def _is_orphaned(row: Job) -> bool:
    return bool(row.due_at) and row.name not in [task.name for task in declaring.tasks_of(str(row._state.db))]


def _reason(row: Job) -> str:
    return "No function of this name is declared for this database." if _is_orphaned(row) else row.error
