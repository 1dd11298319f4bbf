from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator

from intents.admin import ProgressFilter
from outbox.admin import WithJobs
from payments.jobs import settle
from payments.models import Payment, Status


@admin.register(Payment)
class PaymentAdmin(WithJobs, admin.ModelAdmin[Payment]):
    task = settle
    list_display = ["order_id", "amount", "wanted", "status", "problem", "created_at"]
    list_filter = [ProgressFilter, "status"]
    ordering = ["-created_at"]
    sortable_by = ["created_at"]
    search_fields = ["order_id", "intent_id"]
    search_help_text = "The id of an order or of a PaymentIntent."
    fieldsets = [
        (None, {"fields": ["order_id", "customer_id", "amount", "currency", "payment_method", "created_at"]}),
        ("State", {"fields": ["wanted", "status", "failure_reason", "intent_id", "version"]}),
        ("Work", {"fields": ["job", "key_generation"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Payment]:
        payments: QuerySet[Payment] = super().get_queryset(request)
        # A pending payment is always due. Saying so lets a partial index serve the filter.
        return payments.filter(due_at__isnull=False) if request.GET.get("status__exact") == Status.PENDING else payments

    @admin.display
    def problem(self, payment: Payment) -> str:
        return Truncator(self.error_of(payment) or payment.failure_reason).chars(80)
