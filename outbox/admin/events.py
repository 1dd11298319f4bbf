from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.db.models import Max, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from outbox.admin.actions import bounded, confirmation, record_queued
from outbox.admin.base import PerDatabaseAdmin, block, table
from outbox.admin.filters import ColumnFilter, DatabaseFilter
from outbox.kafka import streams
from outbox.messages import codecs, events
from outbox.models import OutboxEvent
from outbox.repair import repairs

Status = OutboxEvent.Status

ONLY_REFUSED = "This applies only to events that the broker has refused."


class TypeFilter(ColumnFilter):
    title = "type"
    parameter_name = "event_type"

    # An index on the type would tax every publish, and without one a rare type means reading the whole table.
    WINDOW = 250_000

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return (name for (_, name), kind in events.registry.items() if not events.subclasses(kind))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        queryset = super().queryset(request, queryset)
        if not self.value() or request.GET.get("q", "").strip():
            return queryset
        ends = OutboxEvent.objects.using(queryset.db).aggregate(newest=Max("position"))
        start = (ends["newest"] or 0) - self.WINDOW
        if start <= 0:
            return queryset
        if request.method == "GET":
            messages.info(request, f"Without a search, a type is looked for among the newest {self.WINDOW:,} events.")
        return queryset.filter(position__gt=start)


class SentFilter(admin.SimpleListFilter):
    title = "time of sending"
    parameter_name = "sent"

    MINUTES = {"30": "Last 30 minutes", "180": "Last 3 hours", "1440": "Last 24 hours"}

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(self.MINUTES.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if (minutes := self.value()) not in self.MINUTES:
            return queryset
        return queryset.filter(status=Status.PROCESSED, sent_at__gte=timezone.now() - timedelta(minutes=int(minutes)))


@admin.register(OutboxEvent)
class OutboxEventAdmin(PerDatabaseAdmin):
    list_display = ["event_type", "aggregate_id", "sequence", "status", "created_at", "sent_at"]
    list_filter = [DatabaseFilter, "status", TypeFilter, SentFilter]
    search_fields = ["aggregate_id", "id"]
    search_help_text = "The id of an aggregate or of an event."
    fields = [
        ("event_type", "id"),
        ("aggregate_type", "aggregate_id", "whole_topic", "sequence"),
        ("status", "created_at", "queued_at", "sent_at"),
        "decoded_payload",
        "message_headers",
        ("attempts", "retry_at", "discarded"),
        "error",
    ]
    actions = ["republish", "retry", "discard"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[OutboxEvent]:
        return super().get_queryset(request).defer("payload", "extra_headers")

    @admin.display(description="Payload")
    def decoded_payload(self, event: OutboxEvent) -> str:
        if event.is_forgotten:
            return "Erased: its aggregate is forgotten."
        kind = events.kind_for(event.stream, event.event_type)
        return block(codecs.display(event.content_type, event.value(), kind))

    @admin.display(description="Topic")
    def whole_topic(self, event: OutboxEvent) -> str:
        return streams.topic_of(event.stream)

    @admin.display(description="Headers")
    def message_headers(self, event: OutboxEvent) -> str:
        return table(event.headers().items())

    def actions_for(self, row: OutboxEvent) -> list[str]:
        return {"PROCESSED": ["republish"], "REFUSED": ["retry", "discard"]}.get(row.status, [])

    def has_republish_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("outbox.republish_outboxevent")

    @admin.action(description="Republish", permissions=["republish"])
    def republish(self, request: HttpRequest, queryset: QuerySet[OutboxEvent]) -> None:
        sent = bounded(request, queryset.filter(status=Status.PROCESSED))
        rows = list(sent)
        repairs.republish(sent)
        record_queued(request, "Republished", rows, "{}", otherwise="Only a sent event can be sent again.")

    @admin.action(description="Retry after a refusal", permissions=["republish"])
    def retry(self, request: HttpRequest, queryset: QuerySet[OutboxEvent]) -> None:
        refused = bounded(request, queryset.filter(status=Status.REFUSED))
        rows = list(refused)
        repairs.resend_refused(refused)
        record_queued(request, "Retried", rows, "{}", otherwise=ONLY_REFUSED)

    @admin.action(description="Discard after a refusal", permissions=["republish"])
    def discard(self, request: HttpRequest, queryset: QuerySet[OutboxEvent]) -> HttpResponse | None:
        refused = bounded(request, queryset.filter(status=Status.REFUSED))
        warning = "No consumer will get these. An empty placeholder takes each one's number, and later events go on."
        if question := confirmation(request, refused, "Discard", warning):
            return question
        rows = list(refused)
        repairs.resend_refused(refused, as_placeholder=True)
        record_queued(request, "Discarded", rows, "A placeholder for {}", otherwise=ONLY_REFUSED)
        return None
