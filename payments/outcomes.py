"""Tells the other services, and the cache, what a payment has come to."""

from caching import VersionedCache
from contracts.payments import (
    PaymentAuthorized,
    PaymentCaptured,
    PaymentCaptureFailed,
    PaymentEvent,
    PaymentFailed,
    PaymentRefunded,
    PaymentRequested,
    PaymentVoided,
)
from outbox import publish
from payments.models import Payment, Status

cache = VersionedCache("payment", using="payments")


def conclude(payment: Payment, status: Status) -> None:
    """Change the status, with its event and its invalidation. The caller holds the row's lock, and saves it."""
    payment.status = status
    announce(payment, status)


def announce(payment: Payment, outcome: Status) -> None:
    order_id, amount, reason = payment.order_id, payment.amount, payment.failure_reason
    event: PaymentEvent = {
        Status.PENDING: PaymentRequested(order_id=order_id, amount=amount),
        Status.AUTHORIZED: PaymentAuthorized(order_id=order_id, amount=amount),
        Status.FAILED: PaymentFailed(order_id=order_id, reason=reason),
        Status.CAPTURED: PaymentCaptured(order_id=order_id, amount=amount),
        Status.CAPTURE_FAILED: PaymentCaptureFailed(order_id=order_id, reason=reason),
        Status.VOIDED: PaymentVoided(order_id=order_id),
        Status.REFUNDED: PaymentRefunded(order_id=order_id, amount=amount),
    }[outcome]
    payment.version = publish(event, using="payments").sequence
    cache.invalidate_on_commit({str(order_id): payment.version})
