"""The calls to Stripe. Each gives the PaymentIntent as it now is, or raises `Declined` or `TryAgain`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache

import stripe
from django.conf import settings

from outbox import tracing
from payments.models import Payment

CONNECT_TIMEOUT = 2


@dataclass(frozen=True)
class Refund:
    id: str
    status: str
    cents: int
    reason: str  # Why it is pending, or why it failed.


@dataclass(frozen=True)
class Intent:
    id: str
    status: str
    reason: str  # Why it was declined or cancelled.
    cents_received: int
    refunds: tuple[Refund, ...] | None = None  # Newest first. None until they have been asked for.

    @property
    def refunded(self) -> bool:
        paid_back = sum(refund.cents for refund in self.refunds or () if refund.status == "succeeded")
        return 0 < self.cents_received <= paid_back


class Declined(Exception):
    """The gateway will never authorize this payment. The text is its code for why."""


class TryAgain(Exception):
    """The call may or may not have had its effect."""

    def __init__(
        self, message: str, *, key_is_spent: bool = False, may_take_days: bool = False, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.may_take_days = may_take_days
        self.key_is_spent = key_is_spent
        self.retry_after = retry_after


def create(payment: Payment) -> Intent:
    """Make the intent unconfirmed: it can hold no money until its id is safely stored."""
    with _calling("create") as client:
        intent = client.v1.payment_intents.create(
            {
                "amount": int(payment.amount * 100),
                "currency": payment.currency.lower(),
                "capture_method": "manual",
                "allowed_payment_method_types": ["card"],
                "payment_method": payment.payment_method,
                "metadata": {"order_id": str(payment.order_id)},
            },
            _key(payment, "create"),
        )
        return _read(intent)


def retrieve(payment: Payment) -> Intent:
    with _calling("retrieve", can_decline=False) as client:
        return _read(client.v1.payment_intents.retrieve(payment.intent_id))


def confirm(payment: Payment) -> Intent:
    with _calling("confirm") as client:
        # No customer is present to answer a 3-D Secure challenge, so a card that asks for one is declined.
        intent = client.v1.payment_intents.confirm(
            payment.intent_id, {"error_on_requires_action": True}, _key(payment, "confirm")
        )
        return _read(intent)


def cancel(payment: Payment) -> Intent:
    with _calling("cancel", can_decline=False) as client:
        return _read(client.v1.payment_intents.cancel(payment.intent_id, options=_key(payment, "cancel")))


def capture(payment: Payment) -> Intent:
    # A refusal is judged by the retrieval that follows it: only the intent's status shows that the hold is gone.
    with _calling("capture", can_decline=False) as client:
        return _read(client.v1.payment_intents.capture(payment.intent_id, options=_key(payment, "capture")))


def list_refunds(intent: Intent) -> Intent:
    """A refund whose reply was lost has no id to retrieve, and leaves its intent's status unchanged."""
    with _calling("list refunds", can_decline=False) as client:
        page = client.v1.refunds.list({"payment_intent": intent.id, "limit": 100})
        return replace(intent, refunds=tuple(map(_read_refund, page.data)))


def refund(payment: Payment, intent: Intent) -> Intent:
    """Pay back all that is left. With no amount named, the gateway itself refuses to do that twice."""
    earlier = intent.refunds or ()
    # The key of a refund that has failed would only replay its first answer.
    key = _key(payment, f"refund-after-{earlier[0].id}" if earlier else "refund")
    with _calling("refund", can_decline=False) as client:
        made = client.v1.refunds.create(
            {"payment_intent": intent.id, "metadata": {"order_id": str(payment.order_id)}}, key
        )
        return replace(intent, refunds=(_read_refund(made), *earlier))


def _key(payment: Payment, operation: str) -> stripe.RequestOptions:
    return {"idempotency_key": f"{payment.order_id}:{operation}:{payment.key_generation}"}


def _read(intent: stripe.PaymentIntent) -> Intent:
    reason = getattr(intent.last_payment_error, "code", None) or intent.cancellation_reason or intent.status
    return Intent(intent.id, intent.status, reason, intent.amount_received)


def _read_refund(refund: stripe.Refund) -> Refund:
    reason = getattr(refund, "failure_reason", None) or getattr(refund, "pending_reason", None) or "no reason given"
    return Refund(refund.id, str(refund.status), refund.amount, reason)


@contextmanager
def _calling(operation: str, *, can_decline: bool = True) -> Iterator[stripe.StripeClient]:
    if not (settings.STRIPE_API_BASE and settings.STRIPE_API_KEY):
        raise TryAgain("Set STRIPE_API_BASE and STRIPE_API_KEY.")
    try:
        with tracing.call(f"gateway {operation}"):
            yield _client(settings.STRIPE_API_BASE, settings.STRIPE_API_KEY, settings.STRIPE_TIMEOUT)
    except stripe.AuthenticationError:
        raise TryAgain("The gateway refused STRIPE_API_KEY.") from None  # Stripe's own text quotes part of the key.
    except stripe.StripeError as error:
        if can_decline and _is_about_the_payment(error):
            raise Declined(error.code or "invalid_request") from error
        text = " ".join(str(error).split()).replace(settings.STRIPE_API_KEY, "[STRIPE_API_KEY]")
        # A key that replays an error will do nothing else for as long as the gateway remembers it.
        headers = error.headers or {}
        replayed, wait = headers.get("Idempotent-Replayed") == "true", headers.get("Retry-After")
        raise TryAgain(f"{type(error).__name__}: {text}", key_is_spent=replayed, retry_after=wait) from error


def _is_about_the_payment(error: stripe.StripeError) -> bool:
    """Any other error is an outage or a mistake of ours, and neither is a reason to turn a customer away."""
    if isinstance(error, stripe.InvalidRequestError):
        return error.param in ("payment_method", "amount")
    return isinstance(error, stripe.CardError)


@cache
def _client(base: str, key: str, timeout: timedelta) -> stripe.StripeClient:
    # The SDK's own retries would outlast the lease. Its HTTP client keeps a connection for each thread.
    http = stripe.RequestsClient(timeout=(CONNECT_TIMEOUT, timeout.total_seconds()))
    return stripe.StripeClient(key, base_addresses={"api": base}, max_network_retries=0, http_client=http)
