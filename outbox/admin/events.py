from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from outbox import codecs, events
from outbox.admin.base import DatabaseFilter, PerDatabaseAdmin, block, table
from outbox.models import OutboxEvent

SUMMARY = ("event_type", "aggregate_type", "aggregate_id", "sequence", "status", "created_at", "sent_at")


class TypeFilter(admin.SimpleListFilter):
    """Offers the declared types, where Django's own filter would scan the table for them."""

    title = "type"
    parameter_name = "event_type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        leaves = {name for (_, name), kind in events.registry.items() if not kind.__subclasses__()}
        return [(name, name) for name in sorted(leaves)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(event_type=self.value()) if self.value() else queryset


@admin.register(OutboxEvent)
class OutboxEventAdmin(PerDatabaseAdmin):
    list_display = SUMMARY
    list_filter = [DatabaseFilter, "status", TypeFilter, "created_at"]
    search_fields = ["aggregate_id"]
    search_help_text = "The whole id of an aggregate, such as an order."
    fields = [*SUMMARY, "decoded_payload", "message_headers", "attempts", "retry_at", "error", "discarded"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[OutboxEvent]:
        return super().get_queryset(request).defer("payload")

    @admin.display(description="Payload")
    def decoded_payload(self, event: OutboxEvent) -> str:
        return block(codecs.display(event.content_type, bytes(event.payload)))

    @admin.display(description="Headers")
    def message_headers(self, event: OutboxEvent) -> str:
        return table(event.headers().items())
