"""The rules of PaymentIntents and Refunds. Each function runs inside one transaction of the store."""

import secrets
import time

from stack.gateway import params
from stack.gateway.store import Store
from stack.gateway.wire import Json, Refusal

SLOW = "pm_sandbox_slow"
LOST_REPLY = "pm_sandbox_lost_reply"
PENDING_REFUND = "pm_sandbox_pending_refund"
# Each payment method, with the reason for which it is declined.
CARDS = {
    "pm_card_visa": None,
    "pm_card_chargeDeclined": "generic_decline",
    "pm_card_chargeDeclinedInsufficientFunds": "insufficient_funds",
    SLOW: None,
    LOST_REPLY: None,
    PENDING_REFUND: None,
}
UNCONFIRMED = ("requires_payment_method", "requires_confirmation")


def create(store: Store, _: str, given: params.Create) -> Json:
    if given.amount < 50:
        raise Refusal(400, "Amount must be at least 0.50", code="amount_too_small", param="amount")
    if given.amount > 99_999_999:
        raise Refusal(400, "Amount must be no more than 999,999.99", code="amount_too_large", param="amount")
    if given.payment_method is not None or given.confirm:
        _known_card(given.payment_method)
    intent = _new("payment_intent", "pi") | {
        "amount": given.amount,
        "amount_capturable": 0,
        "amount_received": 0,
        "canceled_at": None,
        "cancellation_reason": None,
        "capture_method": given.capture_method,
        "currency": given.currency.lower(),
        "description": given.description,
        "last_payment_error": None,
        "livemode": False,
        "metadata": given.metadata,
        "payment_method": given.payment_method,
        "status": "requires_confirmation" if given.payment_method else "requires_payment_method",
    }
    store.put(intent)
    return confirm(store, intent["id"], params.Confirm()) if given.confirm else intent


def retrieve(store: Store, id: str, _: params.Params) -> Json:
    return store.get("payment_intent", id)


def confirm(store: Store, id: str, given: params.Confirm) -> Json:
    intent = _intent(store, id, "confirm", UNCONFIRMED)
    card = _known_card(given.payment_method or intent["payment_method"])
    if reason := CARDS[card]:
        error: Json = {"type": "card_error", "code": "card_declined", "decline_code": reason}
        error["message"] = "Your card was declined."
        intent |= {"status": "requires_payment_method", "payment_method": None, "last_payment_error": error}
        raise Refusal(402, **error, payment_intent=store.put(intent))
    intent |= {"payment_method": card, "last_payment_error": None}
    if intent["capture_method"] == "manual":
        return store.put(intent | {"status": "requires_capture", "amount_capturable": intent["amount"]})
    return store.put(intent | {"status": "succeeded", "amount_received": intent["amount"]})


def cancel(store: Store, id: str, given: params.Cancel) -> Json:
    intent = _intent(store, id, "cancel", (*UNCONFIRMED, "requires_capture"))
    intent |= {"canceled_at": int(time.time()), "cancellation_reason": given.cancellation_reason}
    return store.put(intent | {"status": "canceled", "amount_capturable": 0, "last_payment_error": None})


def capture(store: Store, id: str, given: params.Capture) -> Json:
    intent = _intent(store, id, "capture", ("requires_capture",))
    amount = given.amount_to_capture or intent["amount_capturable"]
    if amount > intent["amount_capturable"]:
        raise Refusal(400, "That is more than can be captured.", code="amount_too_large", param="amount_to_capture")
    return store.put(intent | {"status": "succeeded", "amount_capturable": 0, "amount_received": amount})


def refund(store: Store, _: str, given: params.Refund) -> Json:
    intent = store.get("payment_intent", given.payment_intent, param="payment_intent")
    if intent["status"] != "succeeded":
        raise Refusal(400, f"The PaymentIntent {intent['id']} does not have a successful charge to refund.")
    earlier = store.scan("refund", parent=intent["id"])
    left = intent["amount_received"] - sum(each["amount"] for each in earlier if each["status"] != "failed")
    if not left:
        raise Refusal(400, "The charge has already been refunded.", code="charge_already_refunded")
    if (amount := given.amount or left) > left:
        raise Refusal(400, "That is more than is left to refund.", code="amount_too_large", param="amount")
    fields = {"amount": amount, "currency": intent["currency"], "metadata": given.metadata, "reason": given.reason}
    fields |= {"payment_intent": intent["id"], "status": "succeeded"}
    if intent["payment_method"] == PENDING_REFUND:
        fields |= {"status": "pending", "pending_reason": "processing"}
    return store.put(_new("refund", "re") | fields)


def end_refund(store: Store, given: params.RefundOutcome) -> Json:
    """Play the customer's bank, which answers long after the refund was asked for."""
    refund = store.get("refund", given.id, param="id")
    if refund["status"] != "pending":
        raise Refusal(400, f"The refund is {refund['status']}, not pending.")
    del refund["pending_reason"]
    if given.status == "failed":
        refund["failure_reason"] = "expired_or_canceled_card"
    return store.put(refund | {"status": given.status})


def retrieve_refund(store: Store, id: str, _: params.Params) -> Json:
    return store.get("refund", id)


def list_intents(store: Store, _: str, given: params.Page) -> Json:
    return _page(store, "payment_intent", given, parent=None)


def list_refunds(store: Store, _: str, given: params.RefundPage) -> Json:
    return _page(store, "refund", given, parent=given.payment_intent)


def _page(store: Store, kind: str, given: params.Page, parent: str | None) -> Json:
    if given.starting_after and given.ending_before:
        raise Refusal(400, "Give only one of starting_after and ending_before.", code="parameters_exclusive")
    newer = bool(given.ending_before)
    if cursor := given.starting_after or given.ending_before:
        store.get(kind, cursor, param="ending_before" if newer else "starting_after")
    found = store.scan(kind, limit=given.limit + 1, parent=parent, beyond=cursor, newer=newer)
    data = found[: given.limit]
    if newer:
        data.reverse()
    return {"object": "list", "url": f"/v1/{kind}s", "has_more": len(found) > given.limit, "data": data}


def _new(kind: str, prefix: str) -> Json:
    return {"id": f"{prefix}_{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}


def _intent(store: Store, id: str, verb: str, allowed: tuple[str, ...]) -> Json:
    intent = store.get("payment_intent", id)
    if intent["status"] not in allowed:
        message = f"You cannot {verb} this PaymentIntent because it has a status of {intent['status']}."
        raise Refusal(400, message, code="payment_intent_unexpected_state", payment_intent=intent)
    return intent


def _known_card(card: str | None) -> str:
    if card is None:
        message = "You cannot confirm this PaymentIntent because it is missing a payment method."
        raise Refusal(400, message, code="payment_intent_unexpected_state")
    if card not in CARDS:
        raise Refusal(400, f"No such PaymentMethod: '{card}'", code="resource_missing", param="payment_method")
    return card
