"""The price list, and what a basket costs by it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypedDict

from rest_framework.exceptions import ErrorDetail, ValidationError

from contracts.limits import MAX_AMOUNT, MAX_QUANTITY, MIN_CHARGE
from contracts.orders import OrderLine
from orders.models import Price


class Item(TypedDict):
    sku: str
    quantity: int


@dataclass(frozen=True)
class Quote:
    lines: tuple[OrderLine, ...]
    names: dict[str, str]
    total: Decimal


def set_price(sku: str, name: str, amount: Decimal) -> None:
    Price.objects.bulk_create(
        [Price(sku=sku, name=name, amount=amount)],
        update_conflicts=True,
        unique_fields=["sku"],
        update_fields=["name", "amount"],
    )


def quote(items: Sequence[Item]) -> Quote:
    """Price a basket in one query, with each SKU on one line, or refuse it naming every line at fault."""
    rows = Price.objects.filter(sku__in={item["sku"] for item in items}).values_list("sku", "name", "amount")
    names = {sku: name for sku, name, _ in rows}
    prices = {sku: amount for sku, _, amount in rows}

    quantities: Counter[str] = Counter()
    faults = {}
    for index, item in enumerate(items):
        sku = item["sku"]
        quantities[sku] += item["quantity"]
        if sku not in prices:
            faults[index] = {"sku": ErrorDetail(f"No product has the SKU {sku!r}. Case matters.", "unknown_sku")}
        elif quantities[sku] > MAX_QUANTITY:
            excess = f"The lines for {sku!r} add up to more than {MAX_QUANTITY}."
            faults[index] = {"quantity": ErrorDetail(excess, "max_value")}
    if faults:
        raise ValidationError({"items": faults})  # type: ignore[dict-item]

    lines = tuple(OrderLine(sku=sku, quantity=count, unit_price=prices[sku]) for sku, count in quantities.items())
    total = sum((line.unit_price * line.quantity for line in lines), Decimal("0.00"))
    if total > MAX_AMOUNT:
        raise ValidationError({"items": f"The total, {total}, is over the limit of {MAX_AMOUNT}."}, "total_too_large")
    if 0 < total < MIN_CHARGE:
        raise ValidationError(
            {"items": f"The total, {total}, is under the minimum of {MIN_CHARGE}."}, "total_too_small"
        )
    return Quote(lines, names, total)


def as_stored(lines: Sequence[OrderLine], names: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"sku": it.sku, "name": names[it.sku], "quantity": it.quantity, "unit_price": str(it.unit_price)}
        for it in lines
    ]
