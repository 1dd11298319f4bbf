from hashlib import sha256
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Upper
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html, format_html_join

from inventory import services
from inventory.models import FOLDED_NAME, Product, Reservation, StockDelivery
from outbox.admin.outages import NamesOutages
from outbox.admin.paging import BoundedPaginator
from outbox.admin.read_only import ReadOnlyAdmin, SearchesByUUID

STALE = "Someone else changed this product while the form was open."


def fingerprint(product: Product | None) -> str:
    """Stands for the values that the form would overwrite.

    The version would not do: every order raises it, so a popular product could never be edited.
    """
    if product is None:
        return ""
    return sha256(f"{product.on_hand} {product.price} {product.name}".encode()).hexdigest()


class ProductForm(forms.ModelForm[Product]):
    seen = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["seen"] = fingerprint(self.instance if self.instance.pk else None)


@admin.register(Product)
class ProductAdmin(NamesOutages, admin.ModelAdmin[Product]):
    form = ProductForm
    list_display = ["sku", "name", "price", "on_hand", "reserved", "available"]
    search_fields = ["sku", "name"]
    search_help_text = "The start of a SKU or of a name."
    ordering = ["sku"]
    sortable_by = ["sku"]  # An index on the stock would tax every order.
    paginator = BoundedPaginator
    show_full_result_count = False

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Product], search_term: str
    ) -> tuple[QuerySet[Product], bool]:
        # Admin's own search looks inside the text, which no index serves.
        if not (term := search_term.strip()):
            return queryset, False
        starts = Q(sku__startswith=term) | Q(sku__startswith=term.upper()) | Q(folded__startswith=Upper(Value(term)))
        return queryset.alias(folded=FOLDED_NAME).filter(starts), False

    def get_fields(self, request: HttpRequest, obj: Product | None = None) -> list[Any]:
        return ["sku", "name", "price", "on_hand", *(["reserved", "available", "version"] if obj else []), "seen"]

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
            only_if=lambda current: fingerprint(current) == form.cleaned_data["seen"],
        )
        obj.pk = saved.pk

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Only the service holds the row's lock, so these two cannot be decided while validating the form.
        try:
            return super().changeform_view(request, *args, **kwargs)
        except services.StaleWrite:
            reason = STALE
        except services.BelowReserved as error:
            reason = str(error)
        self.message_user(request, f"Nothing was saved. {reason}", messages.ERROR)
        return HttpResponseRedirect(request.get_full_path())


@admin.register(Reservation)
class ReservationAdmin(SearchesByUUID):
    list_display = ["order_id", "status", "created_at"]
    list_filter = ["status"]
    search_fields = ["order_id"]
    search_help_text = "A whole order id."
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

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[StockDelivery], search_term: str
    ) -> tuple[QuerySet[StockDelivery], bool]:
        term = search_term.strip()
        return queryset.filter(Q(delivery_id=term) | Q(sku=term)) if term else queryset, False
