"""The calls to Stripe. Each gives the PaymentIntent as it now is, or raises `Declined` or `TryAgain`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import stripe
from stripe.params import PaymentIntentListParams

from payments.models import Payment
from payments.stripe_client import calling

CLOCK_MARGIN = timedelta(seconds=10)  # By which our clock may be ahead of the gateway's.
PAGE = 100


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
    order_id: str
    refunds: tuple[Refund, ...] | None = None  # Newest first. None until they have been asked for.
    dispute: str = ""  # Its status. Empty until it has been asked for, and if there is none.

    @property
    def refunded(self) -> bool:
        paid_back = sum(refund.cents for refund in self.refunds or () if refund.status == "succeeded")
        return 0 < self.cents_received <= paid_back

    @property
    def has_money(self) -> bool:
        return self.status in ("requires_capture", "succeeded")


def create(payment: Payment, customer: str) -> Intent:
    """Make the intent unconfirmed: it can hold no money until its id is safely stored."""
    with calling("create") as client:
        intent = client.v1.payment_intents.create(
            {
                "amount": int(payment.amount * 100),
                "currency": payment.currency.lower(),
                "customer": customer,  # The gateway then refuses a card that another customer has saved.
                "capture_method": "manual",
                "allowed_payment_method_types": ["card"],
                "payment_method": payment.payment_method,
                "metadata": {"order_id": str(payment.order_id)},
            },
            _key(payment, "create"),
        )
        return _read(intent)


def retrieve(payment: Payment) -> Intent:
    with calling("retrieve", can_decline=False) as client:
        return _read(client.v1.payment_intents.retrieve(payment.intent_id))


def list_intents(since: datetime) -> Iterator[list[Intent]]:
    """Pages of all intents from that time on, newest first. A search by metadata would lag by up to an hour."""
    query: PaymentIntentListParams = {"created": {"gte": int((since - CLOCK_MARGIN).timestamp())}, "limit": PAGE}
    while True:
        with calling("list intents", can_decline=False) as client:
            page = client.v1.payment_intents.list(query)
        yield [_read(intent) for intent in page.data]
        if not page.has_more:
            return
        query["starting_after"] = page.data[-1].id


def in_use(intents: Iterable[Intent]) -> Intent | None:
    """Of one order's intents, newest first: the one that has money on it, or else the newest."""
    return max(intents, key=lambda intent: intent.has_money, default=None)


def confirm(payment: Payment) -> Intent:
    with calling("confirm") as client:
        # No customer is present to answer a 3-D Secure challenge, so a card that asks for one is declined.
        intent = client.v1.payment_intents.confirm(
            payment.intent_id, {"error_on_requires_action": True}, _key(payment, "confirm")
        )
        return _read(intent)


def cancel(payment: Payment) -> Intent:
    with calling("cancel", can_decline=False) as client:
        return _read(client.v1.payment_intents.cancel(payment.intent_id, options=_key(payment, "cancel")))


def capture(payment: Payment) -> Intent:
    # A refusal is judged by the retrieval that follows it: only the intent's status shows that the hold is gone.
    with calling("capture", can_decline=False) as client:
        return _read(client.v1.payment_intents.capture(payment.intent_id, options=_key(payment, "capture")))


def list_refunds(intent: Intent) -> Intent:
    """A refund whose reply was lost has no id to retrieve, and leaves its intent's status unchanged."""
    with calling("list refunds", can_decline=False) as client:
        page = client.v1.refunds.list({"payment_intent": intent.id, "limit": PAGE})
        return replace(intent, refunds=tuple(map(_read_refund, page.data)))


def list_disputes(intent: Intent) -> Intent:
    with calling("list disputes", can_decline=False) as client:
        statuses = [str(it.status) for it in client.v1.disputes.list({"payment_intent": intent.id}).data]
        return replace(intent, dispute="lost" if "lost" in statuses else next(iter(statuses), ""))


def refund(payment: Payment, intent: Intent) -> Intent:
    """Pay back all that is left. With no amount named, the gateway itself refuses to do that twice."""
    earlier = intent.refunds or ()
    # The key of a refund that has failed would only replay its first answer.
    key = _key(payment, f"refund-after-{earlier[0].id}" if earlier else "refund")
    with calling("refund", can_decline=False) as client:
        made = client.v1.refunds.create(
            {"payment_intent": intent.id, "metadata": {"order_id": str(payment.order_id)}}, key
        )
        return replace(intent, refunds=(_read_refund(made), *earlier))


def _key(payment: Payment, operation: str) -> stripe.RequestOptions:
    return {"idempotency_key": f"{payment.order_id}:{operation}:{payment.key_generation}"}


def _read(intent: stripe.PaymentIntent) -> Intent:
    reason = getattr(intent.last_payment_error, "code", None) or intent.cancellation_reason or intent.status
    order_id = getattr(intent.metadata, "order_id", "")
    return Intent(intent.id, intent.status, reason, intent.amount_received, order_id)


def _read_refund(refund: stripe.Refund) -> Refund:
    reason = getattr(refund, "failure_reason", None) or getattr(refund, "pending_reason", None) or "no reason given"
    return Refund(refund.id, str(refund.status), refund.amount, reason)
