from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from contracts.money import Money
from outbox import Event


@dataclass(frozen=True, kw_only=True)
class OrderLine:
    sku: str
    quantity: int
    unit_price: Money


@dataclass(frozen=True, kw_only=True)
class Address:
    name: str
    line1: str
    city: str
    postal_code: str
    country: str


@dataclass(frozen=True, kw_only=True)
class OrderEvent(Event, aggregate="order", key="order_id", owner="orders"):
    order_id: UUID
    customer_id: int
    customer_email: str
    total: Money
    currency: str


@dataclass(frozen=True, kw_only=True)
class OrderCreated(OrderEvent):
    """A customer placed an order. Each SKU is on one line; without an address the order is for collection."""

    items: tuple[OrderLine, ...]
    payment_method: str
    shipping_address: Address | None = None
    # With these two, an order that a restore has lost answers a repeated request as it did the first.
    placed_at: datetime | None = field(default=None, compare=False)
    request_digest: str = field(default="", compare=False)  # If the request had an Idempotency-Key.


@dataclass(frozen=True, kw_only=True)
class Item:
    name: str
    quantity: int


@dataclass(frozen=True, kw_only=True)
class OrderNews(OrderEvent):
    """A change of status. It names the order's first items for a mail, since all of them might not fit in a record."""

    items: tuple[Item, ...] = field(default=(), compare=False)
    more_items: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class OrderConfirmed(OrderNews):
    """The stock is reserved and the payment is authorized."""


@dataclass(frozen=True, kw_only=True)
class OrderShipped(OrderNews):
    """The order is paid for and on its way. One that is for collection has an empty tracking number."""

    tracking_number: str


@dataclass(frozen=True, kw_only=True)
class OrderCancelled(OrderNews):
    """The order will never ship, and whatever is held for it must be let go."""

    reason: str
    by_shop: bool = False  # With the reason customer_request: it was staff who asked.
    short_of: tuple[str, ...] = field(default=(), compare=False)  # With out_of_stock: the first products' names.
