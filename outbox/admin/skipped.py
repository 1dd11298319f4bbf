from django.contrib import admin

from outbox.admin.base import PerDatabaseAdmin
from outbox.admin.filters import ConsumerFilter, DatabaseFilter
from outbox.models import SkipCount


@admin.register(SkipCount)
class SkipCountAdmin(PerDatabaseAdmin):
    list_display = ["event_type", "aggregate_type", "consumer", "reason", "messages", "last_at"]
    list_filter = [DatabaseFilter, "reason", ConsumerFilter]
    fields = ["event_type", "aggregate_type", "consumer", "reason", "messages", "last_at"]
    ordering = ["-last_at"]
