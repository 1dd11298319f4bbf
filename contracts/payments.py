from dataclasses import dataclass
from uuid import UUID

from contracts.money import Money
from outbox import Command, Event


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
    """No money is wanted any more, none was captured, and the gateway holds nothing."""


@dataclass(frozen=True, kw_only=True)
class PaymentCaptured(PaymentEvent):
    """The customer has been charged."""

    amount: Money


@dataclass(frozen=True, kw_only=True)
class PaymentCaptureFailed(PaymentEvent):
    """The hold is gone, so the customer has not been charged and never will be."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class PaymentRefunded(PaymentEvent):
    """What was captured has been paid back."""

    amount: Money


@dataclass(frozen=True, kw_only=True)
class PaymentRefundFailed(PaymentEvent):
    """A refund has come back from the customer's bank after `PaymentRefunded`. Payments owes the money again."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class PaymentCommand(Command, aggregate="payment_command", key="order_id"):
    """Sent only after `PaymentAuthorized`. A command that was carried out already gets its answer again."""

    order_id: UUID


@dataclass(frozen=True, kw_only=True)
class CapturePayment(PaymentCommand):
    """Answered by `PaymentCaptured` or `PaymentCaptureFailed`, unless a cancellation or a refund overtakes it."""


@dataclass(frozen=True, kw_only=True)
class RefundPayment(PaymentCommand):
    """Hold no money, for good. Answered by `PaymentRefunded`, or by `PaymentVoided` if nothing was captured."""
