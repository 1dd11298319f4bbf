from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.text import Truncator

from outbox.admin import dead_letters, retries
from outbox.admin.actions import bounded, confirmation, record, record_queued
from outbox.admin.base import PerDatabaseAdmin, block, list_url, row_at, table, timeline_url
from outbox.admin.filters import ConsumerFilter, DatabaseFilter, ErrorFilter
from outbox.inbox import consumers, envelopes
from outbox.inbox.records import Record
from outbox.models import ParkedMessage, ParkedMessages, UnparkedMessage
from outbox.monitoring.views import outside_transactions
from outbox.monitoring.waits import reason_for_waiting
from outbox.repair import repairs

State = ParkedMessage.State


class GapFilter(admin.SimpleListFilter):
    title = "cause of waiting"
    parameter_name = "behind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("gap", "Behind a gap")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.behind_gaps() if self.value() else queryset


@admin.register(ParkedMessage)
class ParkedMessageAdmin(PerDatabaseAdmin):
    list_display = ["message", "badge", "consumer", "aggregate_id", "sequence", "attempts", "problem", "parked_at"]
    list_filter = [DatabaseFilter, "state", GapFilter, ConsumerFilter, ErrorFilter]
    search_fields = ["aggregate_id", "event_id"]
    search_help_text = "The id of an aggregate or of an event."
    actions = ["retry", "discard", "fill_gaps", "skip_gaps"]
    fieldsets = [
        (None, {"fields": [("badge", "attempts", "retry_at"), "reason", ("consumer", "parked_at")]}),
        ("Message", {"fields": ["event_id", ("aggregate_type", "aggregate_id", "sequence"), "payload"]}),
        ("Failure", {"fields": ["full_traceback", ("out_of_turn", "passed")]}),
        ("As it came from Kafka", {"fields": [("topic", "partition", "offset"), "headers", "raw_key", "raw_value"]}),
    ]

    def get_urls(self) -> list[URLPattern]:
        grouped = self.admin_site.admin_view(lambda request: dead_letters.page(request, self))
        return [path("dead-letters/", outside_transactions(grouped), name="outbox_dead_letters"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ParkedMessage]:
        return super().get_queryset(request).defer("value", "packed_headers", "traceback")

    def _get_obj_does_not_exist_redirect(self, request: HttpRequest, opts: Any, object_id: str) -> HttpResponse:
        """Admin would ask whether it was deleted. A parked message goes when it has been dealt with."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        row = row_at(UnparkedMessage, object_id)
        actions = LogEntry.objects.filter(content_type=ContentType.objects.get_for_model(ParkedMessage))
        context = {
            **self.admin_site.each_context(request),
            "title": str(row or "No such parked message"),
            "row": row,
            "whole_list_url": list_url(ParkedMessage, self.database_for(request, object_id)),
            "timeline_url": timeline_url(row.aggregate_id) if row else "",
            "actions": actions.filter(object_id=object_id).select_related("user").order_by("pk"),
        }
        return TemplateResponse(request, "outbox/unparked.html", context, status=200 if row else 404)

    @admin.display
    def message(self, row: ParkedMessage) -> str:
        return row.event_type or "Unreadable"

    @admin.display(description="State")
    def badge(self, row: ParkedMessage) -> str:
        return format_html('<span class="outbox-badge {0}">{0}</span>', row.state)

    @admin.display(description="Error")
    def problem(self, row: ParkedMessage) -> str:
        return Truncator(row.error.partition("\n")[0]).chars(80)

    @admin.display(description="Why")
    def reason(self, row: ParkedMessage) -> str:
        if row.state != State.WAITING:
            return block(row.error or "It no longer waits for an earlier event.")
        return reason_for_waiting(row)

    @admin.display
    def payload(self, row: ParkedMessage) -> str:
        return block(envelopes.display(consumers.registry.get(row.consumer), row))

    @admin.display(description="Traceback")
    def full_traceback(self, row: ParkedMessage) -> str:
        return block(row.traceback or "-")

    @admin.display
    def headers(self, row: ParkedMessage) -> str:
        return table((name, repr(value).removeprefix("b")) for name, value in Record.of(row).headers)

    @admin.display
    def raw_key(self, row: ParkedMessage) -> str:
        return block(repr(Record.of(row).key))

    @admin.display
    def raw_value(self, row: ParkedMessage) -> str:
        return block(repr(Record.of(row).value))

    def actions_for(self, row: ParkedMessage) -> list[str]:
        if row.state == State.WAITING:
            return ["fill_gaps", "skip_gaps"] if repairs.gaps(_only(row)) else []
        return ["retry", "discard"] if row.state == State.DEAD else ["retry"]

    def has_repair_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("outbox.repair_parkedmessage")

    def has_republish_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("outbox.republish_outboxevent")

    @admin.action(description="Retry", permissions=["repair"])
    def retry(self, request: HttpRequest, queryset: ParkedMessages) -> None:
        retried = repairs.retry(bounded(request, queryset.exclude(state=State.WAITING)))
        retries.report(request, retried, otherwise="Only a dead or scheduled message can be retried.")

    @admin.action(description="Discard", permissions=["repair"])
    def discard(self, request: HttpRequest, queryset: ParkedMessages) -> HttpResponse | None:
        dead = bounded(request, queryset.filter(state=State.DEAD))
        warning = "These will never take effect, even if they are republished. The messages behind them go on."
        if question := confirmation(request, dead, "Discard", warning):
            return question
        record(request, "Discarded", repairs.discard(dead), otherwise="Only a dead letter can be discarded.", gone=True)
        return None

    @admin.action(description="Republish the missing events", permissions=["republish"])
    def fill_gaps(self, request: HttpRequest, queryset: ParkedMessages) -> None:
        filled = [
            row
            for row in repairs.gaps(bounded(request, queryset.behind_gaps()))
            if sum(repairs.republish(events) for events in repairs.missing_events(row))
        ]
        nothing = "Either there is no gap, or no outbox has sent what is missing: it is pending, refused or deleted."
        record_queued(
            request, "Republished what is missing before", filled, "What is missing before {}", otherwise=nothing
        )

    @admin.action(description="Skip the gap", permissions=["repair"])
    def skip_gaps(self, request: HttpRequest, queryset: ParkedMessages) -> HttpResponse | None:
        behind = bounded(request, queryset.behind_gaps())
        warning = "The missing events will never take effect: should they still come, they are dropped."
        if question := confirmation(request, behind, "Skip the gap before", warning):
            return question
        gaps = repairs.gaps(behind)
        freed = repairs.skip_unfillable(gaps, using=queryset.db)
        if kept := len(gaps) - len(freed):
            messages.warning(request, f"Gaps kept because an outbox still has their events: {kept}. Republish those.")
        record(request, "Skipped the gap before", freed, otherwise="Only a gap that nothing can fill is skipped.")
        return None


def _only(row: ParkedMessage) -> QuerySet[ParkedMessage]:
    return ParkedMessage.objects.using(row._state.db).filter(pk=row.pk)
