"""Moves the gateway towards a payment's wanted state: one call, one fenced write, and again until they agree."""

import logging
import random
from contextlib import suppress
from datetime import timedelta

from outbox import caused_by, tracing
from payments import gateway, leases, services
from payments.gateway import Declined, Intent, TryAgain
from payments.models import Payment, Status, Wanted

logger = logging.getLogger(__name__)

LONGEST_BACKOFF = 8  # Seconds. With the sweeper's period, the longest that work waits after the gateway returns.
LONGEST_REFUND_WAIT = 3600  # Or a closed card would collect a failed refund every few seconds.
CANCELLABLE = ("requires_payment_method", "requires_confirmation", "requires_action", "requires_capture")


def settle_next() -> bool:
    """Make one attempt at the payment that has been due longest. Returns False if none is due."""
    payment = leases.claim()
    if payment is None:
        return False
    # The task names no payment, so the trace to continue is the one in the row.
    with (
        caused_by(payment.cause),
        tracing.about({"order_id": str(payment.pk)}),
        tracing.span("settle payment"),
        suppress(leases.LeaseLost),
    ):
        _attempt(payment)
    return True


def _attempt(payment: Payment) -> None:
    intent = None
    while payment.lease:
        try:
            intent = _call(payment, intent)
        except Declined as decline:
            payment = _fail(payment, reason=str(decline))
        except TryAgain as error:
            payment = _postpone(payment, error)
        else:
            payment = _observe(payment, intent)


def _call(payment: Payment, intent: Intent | None) -> Intent | None:
    """Make the next call. `intent` is what the gateway last said during this attempt."""
    if not payment.intent_id:
        return None if payment.wanted == Wanted.NOTHING else gateway.create(payment)
    if intent is None:
        # An earlier attempt may have acted, and its key may since have been forgotten or be stuck on an error.
        return gateway.retrieve(payment)
    match payment.wanted, intent.status:
        case Wanted.AUTHORIZED, "requires_confirmation":
            return gateway.confirm(payment)
        case Wanted.CAPTURED, "requires_capture":
            return gateway.capture(payment)
        case Wanted.NOTHING, "succeeded":
            return _pay_back(payment, intent)
        case Wanted.NOTHING, status if status in CANCELLABLE:
            # Even if it is unconfirmed, because a confirmation that timed out may still be on its way.
            return gateway.cancel(payment)
    raise TryAgain(f"The PaymentIntent is {intent.status}, and the order wants: {payment.wanted}.")


def _pay_back(payment: Payment, intent: Intent) -> Intent:
    """Ask for a refund only when the gateway's own list shows that none is under way."""
    if intent.refunds is None:
        return gateway.list_refunds(intent)
    unfinished = [refund for refund in intent.refunds if refund.status not in ("succeeded", "failed", "canceled")]
    if not unfinished:
        intent = gateway.refund(payment, intent)
        if intent.refunded:
            return intent
    refund = (unfinished or intent.refunds or ())[0]
    raise TryAgain(f"The refund {refund.id} is {refund.status}: {refund.reason}.", may_take_days=True)


def _observe(claimed: Payment, intent: Intent | None) -> Payment:
    """Record what the gateway holds, judged against what is wanted now: a cancellation may have come mid-call."""
    with leases.fenced(claimed) as payment:
        if intent is None:  # No intent was ever stored, so none was ever confirmed.
            return _conclude(payment, Status.VOIDED)
        payment.intent_id = intent.id
        match payment.wanted, intent.status:
            case Wanted.NOTHING, "canceled":
                _conclude(payment, Status.VOIDED)
            case Wanted.NOTHING, "succeeded" if intent.refunded:
                _conclude(payment, Status.REFUNDED)
            case Wanted.AUTHORIZED, "requires_capture" | "succeeded":
                _conclude(payment, Status.AUTHORIZED)
            case Wanted.AUTHORIZED, "requires_payment_method" | "canceled":
                _conclude(payment, Status.FAILED, reason=intent.reason)
            case Wanted.CAPTURED, "succeeded":
                _conclude(payment, Status.CAPTURED)
            case Wanted.CAPTURED, "requires_payment_method" | "canceled":
                _conclude(payment, Status.CAPTURE_FAILED, reason=intent.reason)
            case _:
                leases.renew(payment)
        return payment


def _fail(claimed: Payment, *, reason: str) -> Payment:
    with leases.fenced(claimed) as payment:
        if payment.wanted == Wanted.NOTHING:  # Cancelled mid-call, and a declined card holds nothing.
            return _conclude(payment, Status.VOIDED)
        return _conclude(payment, Status.FAILED, reason=reason)


def _conclude(payment: Payment, status: Status, *, reason: str = "") -> Payment:
    payment.failure_reason, payment.failures, payment.last_error = reason, 0, ""
    with caused_by(payment.cause):
        services.announce(payment, status)
    leases.release(payment, retry_in=None)
    return payment


def _postpone(claimed: Payment, error: TryAgain) -> Payment:
    longest = LONGEST_REFUND_WAIT if error.may_take_days else LONGEST_BACKOFF
    with leases.fenced(claimed) as payment:
        if error.key_is_spent:
            # The next attempt retrieves first, so it uses the new key only if the old one had no effect.
            # A failed creation leaves nothing to retrieve, but at worst an intent that nobody will confirm.
            payment.key_generation += 1
        payment.failures += 1
        payment.last_error = str(error).replace("\0", "")[:1000]
        leases.release(payment, retry_in=backoff(payment.failures, longest))
    if payment.failures == 2:  # One lost reply is routine, and a line for every retry would flood the log.
        logger.warning("Payment %s will be retried until it settles: %s", payment.pk, payment.last_error)
    return payment


def backoff(failures: int, longest: int = LONGEST_BACKOFF) -> timedelta:
    """Nothing after one failure, which is most often a lost reply; then doubling, with jitter, up to the cap."""
    if failures < 2:
        return timedelta(0)
    return timedelta(seconds=min(2 ** min(failures - 2, 16), longest) * random.uniform(0.5, 1))
