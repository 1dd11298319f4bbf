"""Shorthand for the inventory tests."""

from decimal import Decimal
from uuid import uuid4

from contracts.orders import OrderCancelled, OrderCreated, OrderLine, OrderShipped
from inventory import services
from inventory.models import Product

CUSTOMER = {"customer_id": 1, "customer_email": "ada@example.com", "total": Decimal("9.99"), "currency": "USD"}


def stock(**counts):
    for sku, on_hand in counts.items():
        services.put_product(sku=sku, name=sku.title(), price=Decimal("9.99"), on_hand=on_hand)


def available():
    return {product.sku: product.available for product in Product.objects.all()}


def order(*lines, **quantities):
    items = tuple(OrderLine(sku=sku, quantity=n, unit_price=Decimal(1)) for sku, n in [*lines, *quantities.items()])
    return OrderCreated(order_id=uuid4(), items=items, payment_method="pm_card_visa", **CUSTOMER)


def cancellation(created):
    return OrderCancelled(order_id=created.order_id, reason="customer_request", **CUSTOMER)


def shipping(created):
    return OrderShipped(order_id=created.order_id, tracking_number="", **CUSTOMER)


def body(**changes):
    return {"name": "Kettle", "price": "9.99", "on_hand": 5, **changes}
