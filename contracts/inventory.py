from dataclasses import dataclass, field
from uuid import UUID

from contracts.money import Money
from outbox import Event


@dataclass(frozen=True, kw_only=True)
class ProductChanged(Event, aggregate="product", key="sku", owner="inventory", snapshot=True):
    """A product as it is now. The last two fields let a restored inventory count its stock again."""

    sku: str
    name: str
    price: Money
    added: int | None = field(default=None, compare=False)  # By how much this change raised the count on hand.
    delivery_id: str = field(default="", compare=False)  # If it was a delivery that did.


@dataclass(frozen=True, kw_only=True)
class ReservationEvent(Event, aggregate="reservation", key="order_id", owner="inventory"):
    order_id: UUID


@dataclass(frozen=True, kw_only=True)
class InventoryReserved(ReservationEvent):
    """Every line of the order is set aside."""


@dataclass(frozen=True, kw_only=True)
class InventoryRejected(ReservationEvent):
    """Nothing is set aside, because these products are short."""

    skus: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class InventoryReleased(ReservationEvent):
    """What was set aside for a cancelled order is for sale again."""


@dataclass(frozen=True, kw_only=True)
class InventorySold(ReservationEvent):
    """What was set aside for a shipped order has left the shelf."""
