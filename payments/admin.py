from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator

from outbox.admin import BoundedPaginator, NamesOutages
from payments.models import Payment, Status


class ProgressFilter(admin.SimpleListFilter):
    title = parameter_name = "progress"

    def lookups(self, *_: Any) -> list[tuple[str, str]]:
        return [("unsettled", "Unsettled"), ("retrying", "Retrying after an error")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Payment]) -> QuerySet[Payment]:
        match self.value():
            case "unsettled":
                return queryset.filter(due_at__isnull=False)
            case "retrying":
                return queryset.filter(due_at__isnull=False, failures__gt=0)
        return queryset


@admin.register(Payment)
class PaymentAdmin(NamesOutages, admin.ModelAdmin[Payment]):
    """Read-only, because an edit here would change neither the gateway nor the order."""

    list_display = ["order_id", "amount", "wanted", "status", "problem", "created_at"]
    list_filter = [ProgressFilter, "status"]
    ordering = ["-created_at"]
    sortable_by = ["created_at"]
    search_fields = ["order_id"]
    search_help_text = "A whole order id or PaymentIntent id."
    paginator = BoundedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    fieldsets = [
        (None, {"fields": ["order_id", "customer_id", "amount", "currency", "payment_method", "created_at"]}),
        ("State", {"fields": ["wanted", "status", "failure_reason", "intent_id", "version"]}),
        ("Work", {"fields": ["due_at", "lease", "failures", "last_error", "key_generation"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Payment]:
        payments: QuerySet[Payment] = super().get_queryset(request)
        # A pending payment is always due. Saying so lets a partial index serve the filter.
        return payments.filter(due_at__isnull=False) if request.GET.get("status__exact") == Status.PENDING else payments

    @admin.display
    def problem(self, payment: Payment) -> str:
        return Truncator(payment.last_error or payment.failure_reason).chars(80)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Payment], search_term: str
    ) -> tuple[QuerySet[Payment], bool]:
        # Django's own search compares as text, which no index serves.
        if not (term := search_term.strip()):
            return queryset, False
        try:
            return queryset.filter(pk=UUID(term)), False
        except ValueError:
            return queryset.filter(intent_id=term), False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Payment | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Payment | None = None) -> bool:
        return False
