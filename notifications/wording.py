"""What each mail says, as plain text. A subject holds nothing that anybody typed."""

from typing import NamedTuple

from contracts.orders import OrderCancelled, OrderConfirmed, OrderEvent, OrderShipped
from notifications.models import Kind

REASONS = {
    "out_of_stock": "Some of it is out of stock.",
    "payment_declined": "The payment did not go through.",
    "timed_out": "We could not complete it in time.",
    "customer_request": "You asked us to cancel it.",
    "undeliverable": "The carrier does not deliver to that address.",
}


class Letter(NamedTuple):
    kind: Kind
    subject: str
    body: str


def confirmed(event: OrderConfirmed) -> Letter:
    return _letter(event, Kind.CONFIRMED, "is confirmed", "Thank you. We will write again when it is ready.")


def shipped(event: OrderShipped) -> Letter:
    if not event.tracking_number:
        return _letter(event, Kind.SHIPPED, "is ready for collection", "Please quote the order below when you come.")
    return _letter(event, Kind.SHIPPED, "has shipped", f"Its tracking number is {event.tracking_number}.")


def cancelled(event: OrderCancelled) -> Letter:
    money = "Anything held on your card or charged to it for this order goes back to you."
    reason = "The shop has cancelled it. We are sorry." if event.by_shop else REASONS.get(event.reason, "")
    return _letter(event, Kind.CANCELLED, "is cancelled", f"{reason} {money}".lstrip())


def _letter(event: OrderEvent, kind: Kind, news: str, detail: str) -> Letter:
    body = f"Your order {news}.\n\n{detail}\n\nOrder: {event.order_id}\nTotal: {event.total:.2f} {event.currency}\n"
    return Letter(kind, f"Your order {event.order_id} {news}", body)
