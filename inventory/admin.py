from typing import Any
from uuid import uuid4

from django.contrib import admin, messages
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Upper
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html, format_html_join

from inventory import services
from inventory.forms import ProductForm
from inventory.models import FOLDED_NAME, Product, Reservation, StockDelivery
from outbox.admin import LargeTableAdmin, ReadOnlyAdmin


@admin.register(Product)
class ProductAdmin(LargeTableAdmin):
    form = ProductForm
    list_display = ["sku", "name", "price", "on_hand", "reserved", "available"]
    search_fields = ["sku__startswith"]
    search_help_text = "The start of a SKU or of a name."
    ordering = ["sku"]
    sortable_by = ["sku"]  # An index on the stock would tax every order.

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Product], search_term: str
    ) -> tuple[QuerySet[Product], bool]:
        term = search_term.strip().replace("\0", "")
        starts = Q(sku__startswith=term) | Q(sku__startswith=term.upper()) | Q(folded__startswith=Upper(Value(term)))
        if term and (found := queryset.alias(folded=FOLDED_NAME).filter(starts)).exists():
            return found, False
        return super().get_search_results(request, queryset, search_term)

    def get_fields(self, request: HttpRequest, obj: Product | None = None) -> list[Any]:
        if not obj:
            return ["sku", "name", "price", "on_hand"]
        for_editing = ["add_stock", "seen", "delivery"] if self.has_change_permission(request, obj) else []
        return ["sku", "name", "price", "on_hand", *for_editing, "reserved", "available", "version"]

    def get_readonly_fields(self, request: HttpRequest, obj: Product | None = None) -> list[str]:
        return ["sku", "reserved", "available", "version"] if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: Product | None = None) -> bool:
        return False  # Reservations and the order service's price list refer to it.

    def save_model(self, request: HttpRequest, obj: Product, form: ProductForm, change: bool) -> None:
        saved, _ = services.put_product(
            sku=obj.sku,
            name=obj.name,
            price=obj.price,
            on_hand=obj.on_hand,
            only_if=lambda current: change or current is None,
        )
        obj.pk = saved.pk
        if change and (quantity := form.cleaned_data["add_stock"]):
            services.receive(f"admin-{form.cleaned_data['delivery'] or uuid4()}-{quantity}", obj.sku, quantity)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except services.StaleWrite:  # A product that does not exist yet has no row to lock.
            self.message_user(request, "Nothing was saved. Someone else has just added this SKU.", messages.ERROR)
            return HttpResponseRedirect(request.get_full_path())


@admin.register(Reservation)
class ReservationAdmin(ReadOnlyAdmin):
    list_display = ["order_id", "status", "created_at"]
    list_filter = ["status"]
    search_fields = ["order_id"]
    search_help_text = "An order's id."
    fields = ["order_id", "status", "created_at", "products"]
    ordering = ["-id"]

    def products(self, reservation: Reservation) -> str:
        lines = reservation.lines.order_by("product__sku").values_list("product__sku", "quantity")
        rows = [*lines, *((sku, "not enough") for sku in reservation.short_skus)]
        return format_html(
            "<table><thead><tr><th>SKU</th><th>Quantity</th></tr></thead><tbody>{}</tbody></table>",
            format_html_join("", "<tr><td>{}</td><td>{}</td></tr>", rows),
        )


@admin.register(StockDelivery)
class StockDeliveryAdmin(ReadOnlyAdmin):
    list_display = ["delivery_id", "sku", "quantity", "created_at"]
    fields = ["delivery_id", "sku", "quantity", "created_at"]
    search_fields = ["delivery_id", "sku"]
    search_help_text = "A whole delivery id or SKU."
    ordering = ["-id"]
