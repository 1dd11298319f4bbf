from dataclasses import dataclass
from uuid import UUID

from contracts.money import Money
from outbox import Event


@dataclass(frozen=True, kw_only=True)
class PaymentEvent(Event, aggregate="payment", key="order_id", owner="payments"):
    order_id: UUID


@dataclass(frozen=True, kw_only=True)
class PaymentRequested(PaymentEvent):
    """The payment is recorded, and the gateway has yet to answer."""

    amount: Money


@dataclass(frozen=True, kw_only=True)
class PaymentAuthorized(PaymentEvent):
    """The order's total is held on the customer's card. A total of 0 needs no hold."""

    amount: Money


@dataclass(frozen=True, kw_only=True)
class PaymentFailed(PaymentEvent):
    """The gateway refused for good, and holds nothing."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class PaymentVoided(PaymentEvent):
    """The order was cancelled, and the gateway holds nothing."""
