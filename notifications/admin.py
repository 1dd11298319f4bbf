from django.contrib import admin
from django.utils.text import Truncator

from intents.admin import ProgressFilter
from notifications.jobs import send_mails
from notifications.models import Mail
from outbox.admin import WithJobs


@admin.register(Mail)
class MailAdmin(WithJobs):
    task = send_mails
    list_display = ["order_id", "kind", "recipient", "status", "problem", "created_at"]
    list_filter = [ProgressFilter, "status"]
    ordering = ["-pk"]
    search_fields = ["order_id"]
    search_help_text = "An order's id."
    fieldsets = [
        (None, {"fields": ["order_id", "kind", "recipient", "subject", "body", "message_id", "created_at"]}),
        ("State", {"fields": ["status", "refusal"]}),
        ("Work", {"fields": ["job"]}),
    ]

    @admin.display
    def problem(self, mail: Mail) -> str:
        return Truncator(self.error_of(mail) or mail.refusal).chars(80)
