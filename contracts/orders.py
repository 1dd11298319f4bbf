from dataclasses import dataclass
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


@dataclass(frozen=True, kw_only=True)
class OrderConfirmed(OrderEvent):
    """The stock is reserved and the payment is authorized."""


@dataclass(frozen=True, kw_only=True)
class OrderShipped(OrderEvent):
    """The order is paid for and on its way. One that is for collection has an empty tracking number."""

    tracking_number: str


@dataclass(frozen=True, kw_only=True)
class OrderCancelled(OrderEvent):
    """The order will never ship, and whatever is held for it must be let go."""

    reason: str
    by_shop: bool = False  # With the reason customer_request: it was staff who asked.
