"""What happens to an order after checkout. Each step locks it, and publishes the change in the same transaction."""

from decimal import Decimal
from typing import Any
from uuid import UUID

from django.utils import timezone

from contracts.orders import OrderCancelled, OrderConfirmed, OrderEvent
from orders.errors import TooLate
from orders.models import FINAL, CancelReason, Order, Status
from outbox import PermanentError, caused_by, current_cause, origin, publish
from outbox.transactions import watched_transaction

STATE = (
    "status",
    "cancel_reason",
    "stock_reserved",
    "payment_authorized",
    "sequence",
    "due",
    "cause",
    "confirmed_at",
    "ended_at",
)


def record_reservation(order_id: UUID) -> None:
    order = _lock(order_id)
    order.stock_reserved = True
    _join(order)


def record_authorization(order_id: UUID, amount: Decimal) -> None:
    order = _lock(order_id)
    if amount != order.total:
        raise PermanentError(f"{amount} was authorized for order {order_id}, whose total is {order.total}.")
    order.payment_authorized = True
    _join(order)


def record_refusal(order_id: UUID, reason: CancelReason) -> None:
    order = _lock(order_id)
    if order.status not in FINAL:
        _cancel(order, reason)


@origin("POST /orders/{id}/cancel", publishes=[OrderCancelled])
@watched_transaction("orders")
def request_cancellation(order_id: UUID) -> Order:
    """Cancel an order that has not shipped. Asking again changes nothing, so a client can safely retry."""
    order = _lock(order_id)
    if order.status == Status.SHIPPED:
        raise TooLate
    if order.status != Status.CANCELLED:
        with caused_by(order.cause):
            _cancel(order, CancelReason.CUSTOMER_REQUEST)
    return order


@origin("An order's deadline", publishes=[OrderCancelled])
def time_out(order: Order) -> None:
    """Give up on an overdue order, which the caller has locked."""
    with caused_by(order.cause):
        _cancel(order, CancelReason.TIMED_OUT)


def _lock(order_id: UUID) -> Order:
    # The two answers come on different topics. Unlocked, each could miss the other, or overwrite a cancellation.
    try:
        return Order.objects.select_for_update().defer("items").get(id=order_id)
    except Order.DoesNotExist:
        # An order commits with its first event, so no answer can arrive ahead of it, and waiting would not help.
        raise PermanentError(f"There is no order {order_id}.") from None


def _join(order: Order) -> None:
    """Keep the first good answer, and confirm on the second."""
    if order.status != Status.PENDING:
        return  # A late answer revives nothing. Its sender lets go when it reads OrderCancelled.
    order.cause = current_cause()
    if order.stock_reserved and order.payment_authorized:
        order.status, order.due, order.confirmed_at = Status.CONFIRMED, None, timezone.now()
        _announce(order, OrderConfirmed)
    else:
        order.save(update_fields=STATE)


def _cancel(order: Order, reason: CancelReason) -> None:
    order.status, order.cancel_reason, order.due = Status.CANCELLED, reason, None
    order.ended_at = timezone.now()
    _announce(order, OrderCancelled, reason=reason.value)


def _announce(order: Order, kind: type[OrderEvent], **fields: Any) -> None:
    """Save a change of status together with its event."""
    event = kind(
        order_id=order.id,
        customer_id=order.customer_id,
        customer_email=order.customer_email,
        total=order.total,
        currency=order.currency,
        **fields,
    )
    order.sequence = publish(event, using="orders").sequence
    order.save(update_fields=STATE)
