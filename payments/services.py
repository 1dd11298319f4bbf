"""What orders ask of payments. Nothing here calls the gateway."""

from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import F
from django.db.models.functions import Now

from caching import Entry, VersionedCache
from contracts.payments import PaymentAuthorized, PaymentEvent, PaymentFailed, PaymentRequested, PaymentVoided
from outbox import after_commit, current_cause, publish
from payments import leases
from payments.models import Payment, Status, Wanted
from payments.wakeup import wake_workers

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


def void(*, order_id: UUID, customer_id: int, amount: Decimal, currency: str) -> None:
    """Record, for good, that nothing is to be held. A worker in mid-call sees it when it records its result."""
    payment = Payment.objects.select_for_update().filter(pk=order_id).first()
    if payment is None:
        # The order's creation was set aside as a dead letter. This row stops a replay of it from charging.
        payment = Payment(order_id=order_id, customer_id=customer_id, amount=amount, currency=currency)
    payment.wanted = Wanted.VOIDED
    payment.cause = current_cause()
    if not (payment.settled or payment.intent_id or payment.lease):
        announce(payment, Status.VOIDED)
    _schedule(payment)
    payment.save()


def announce(payment: Payment, status: Status) -> None:
    """Change the status, with its event and its invalidation. The caller holds the row's lock, and saves it."""
    event: PaymentEvent
    match status:
        case Status.PENDING:
            event = PaymentRequested(order_id=payment.order_id, amount=payment.amount)
        case Status.AUTHORIZED:
            event = PaymentAuthorized(order_id=payment.order_id, amount=payment.amount)
        case Status.FAILED:
            event = PaymentFailed(order_id=payment.order_id, reason=payment.failure_reason)
        case Status.VOIDED:
            event = PaymentVoided(order_id=payment.order_id)
    payment.status = status
    payment.version = publish(event, using="payments").sequence
    cache.invalidate_on_commit({str(payment.order_id): payment.version})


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
    """How long the oldest due payment has waited for a worker. A call under way and a backoff are not waiting."""
    waits = leases.due().annotate(wait=Now() - F("due_at")).values_list("wait", flat=True)
    return waits.first() or timedelta(0)


def _schedule(payment: Payment) -> None:
    if payment.settled:
        payment.due_at, payment.failures, payment.last_error = None, 0, ""
    elif payment.due_at is None:  # Bringing an existing time forward would cut a worker's lease short.
        payment.due_at = Now()
        after_commit(wake_workers, using="payments")
