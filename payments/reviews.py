"""Looks at a payment again when a webhook says that something has happened to it.

It believes only what the gateway says now, so webhooks may be late, repeated or out of order.
"""

from uuid import UUID

from django.conf import settings

from contracts.payments import PaymentCaptureFailed, PaymentRefundFailed
from outbox import RetryAfter, current_job, job
from payments import gateway, outcomes
from payments.jobs import settle
from payments.models import Payment, Status, Wanted
from payments.stripe_client import TryAgain


@job(
    using="payments",
    attempts=None,
    timeout=3 * settings.STRIPE_TIMEOUT,
    max_delay=60,
    rate="4/s",  # With STRIPE_RATE's default, that stays within Stripe's limits.
    publishes=[PaymentCaptureFailed, PaymentRefundFailed],
)
def review(order_id: UUID) -> None:
    before = Payment.objects.get(pk=order_id)
    try:
        intent = gateway.retrieve(before)
        if intent.status == "succeeded":
            intent = gateway.list_disputes(gateway.list_refunds(intent))
    except TryAgain as error:
        raise RetryAfter(error.retry_after, str(error)) from None  # The SDK's own error can quote the API key.
    with current_job().finish():
        payment = Payment.objects.select_for_update().get(pk=order_id)
        if payment.version != before.version:
            raise RetryAfter(1, "The payment changed while the gateway was asked.")
        payment.dispute = intent.dispute
        if payment.status == payment.wanted == Wanted.AUTHORIZED and intent.status == "canceled":
            payment.failure_reason = intent.reason
            outcomes.conclude(payment, Status.CAPTURE_FAILED)
        elif payment.status == Status.REFUNDED and intent.refunds and not (intent.refunded or payment.repaid_by):
            outcomes.undo_refund(payment, intent.refunds[0].reason)
        payment.save()
        if not payment.settled:
            settle.cancel(order_id)  # It may be in a pause of an hour.
            settle.enqueue(order_id, key=order_id)
