"""What orders ask of payments. Nothing here calls the gateway."""

from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from caching import Entry, VersionedCache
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
from outbox import PermanentError, current_cause, publish
from payments.models import HOLDS_NOTHING, Payment, Status, Wanted
from payments.worker import worker

cache = VersionedCache("payment", using="payments")


def authorize(*, order_id: UUID, customer_id: int, amount: Decimal, currency: str, payment_method: str) -> None:
    """Record that the amount is to be held. An order that already has a payment, even a voided one, keeps it."""
    if Payment.objects.filter(pk=order_id).exists():
        return
    payment = Payment(
        order_id=order_id,
        customer_id=customer_id,
        amount=amount,
        currency=currency,
        payment_method=payment_method,
        wanted=Wanted.AUTHORIZED,
        cause=current_cause(),
    )
    announce(payment, Status.PENDING if amount else Status.AUTHORIZED)
    _schedule(payment)
    payment.save(force_insert=True)


def capture(order_id: UUID) -> None:
    """Record that the hold is to become a charge, or answer at once if the outcome is known."""
    payment = _lock(order_id)
    if payment.wanted == Wanted.NOTHING:
        return  # The cancellation came first, and is permanent.
    if payment.status == Status.PENDING:
        raise PermanentError(f"The payment of order {order_id} cannot be captured before it is authorized.")
    _want(payment, Wanted.CAPTURED)
    if payment.status in HOLDS_NOTHING:
        _publish(payment, Status.CAPTURE_FAILED)
    elif payment.status == Status.CAPTURED or not payment.amount:
        announce(payment, Status.CAPTURED)
    _schedule(payment)
    payment.save()


def refund(order_id: UUID) -> None:
    """Like `cancel`, but the sender waits for an answer, and gets one even if nothing is left to do."""
    payment = _lock(order_id)
    if payment.status in HOLDS_NOTHING:
        _publish(payment, Status.REFUNDED if payment.status == Status.REFUNDED else Status.VOIDED)
    _let_go(payment)


def cancel(*, order_id: UUID, customer_id: int, amount: Decimal, currency: str) -> None:
    """Record, for good, that nothing is to be held. A worker in mid-call sees it when it records its result."""
    payment = Payment.objects.select_for_update().filter(pk=order_id).first()
    if payment is None:
        # The order's creation was set aside as a dead letter. This row stops a replay of it from charging.
        payment = Payment(order_id=order_id, customer_id=customer_id, amount=amount, currency=currency)
    _let_go(payment)


def announce(payment: Payment, status: Status) -> None:
    """Change the status, with its event and its invalidation. The caller holds the row's lock, and saves it."""
    payment.status = status
    _publish(payment, status)


def describe(order_id: UUID) -> dict[str, Any] | None:
    """The payment's public fields and its owner, through the cache."""

    def load() -> Entry | None:
        row = Payment.objects.filter(pk=order_id).values("order_id", "status", "amount", "customer_id", "version")
        return next((Entry(fields["version"], fields) for fields in row), None)

    return cache.get(str(order_id), load)


def repair_cache(order_id: UUID) -> None:
    versions = Payment.objects.filter(pk=order_id).values_list("version", flat=True)
    cache.repair({str(order_id): version for version in versions})


def unattended_for() -> timedelta:
    return worker.unattended_for()


def _lock(order_id: UUID) -> Payment:
    payment = Payment.objects.select_for_update().filter(pk=order_id).first()
    if payment is None:
        raise PermanentError(f"Order {order_id} has no payment.")
    return payment


def _want(payment: Payment, wanted: Wanted) -> None:
    # The two change together, because a worker may publish only what the cause's handler declares.
    if payment.wanted != wanted:
        payment.wanted, payment.cause = wanted, current_cause()


def _let_go(payment: Payment) -> None:
    _want(payment, Wanted.NOTHING)
    if not (payment.settled or payment.intent_id or payment.lease):  # The gateway cannot hold anything.
        announce(payment, Status.REFUNDED if payment.status == Status.CAPTURED else Status.VOIDED)
    _schedule(payment)
    payment.save()


def _publish(payment: Payment, outcome: Status) -> None:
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


def _schedule(payment: Payment) -> None:
    if payment.settled:
        worker.finish(payment)
    else:
        worker.schedule(payment)
