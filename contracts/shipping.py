"""A shipment has exactly one outcome, for ever. A command that arrives after it gets that outcome again."""

from dataclasses import dataclass
from uuid import UUID

from contracts.orders import Address
from outbox import Command, Event


@dataclass(frozen=True, kw_only=True)
class ShipmentCommand(Command, aggregate="shipment_command", key="order_id"):
    order_id: UUID


@dataclass(frozen=True, kw_only=True)
class CreateShipment(ShipmentCommand):
    """Book a parcel. Without an address the order is for collection, and needs no carrier."""

    address: Address | None


@dataclass(frozen=True, kw_only=True)
class CancelShipment(ShipmentCommand):
    """Send no parcel, unless it is too late. The answer is the shipment's outcome, whichever that is."""


@dataclass(frozen=True, kw_only=True)
class ShipmentEvent(Event, aggregate="shipment", key="order_id", owner="shipping"):
    order_id: UUID


@dataclass(frozen=True, kw_only=True)
class ShipmentCreated(ShipmentEvent):
    """The parcel is leaving. An order for collection has an empty tracking number."""

    tracking_number: str


@dataclass(frozen=True, kw_only=True)
class ShipmentRefused(ShipmentEvent):
    """The carrier refused for good, and no parcel leaves."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class ShipmentCancelled(ShipmentEvent):
    """The carrier was never asked and never will be, so no parcel leaves."""
