"""Fulfilment, as one table. `orders.services` runs it, and `Order.step` holds each order's place in it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from contracts.orders import Address
from contracts.payments import CapturePayment, RefundPayment
from contracts.shipping import CancelShipment, CreateShipment
from orders.models import CancelReason, Order, Status, Step
from outbox import Command


class Input(StrEnum):
    CUSTOMER_CANCELS = "the customer cancels"
    WINDOW_CLOSES = "the window closes"
    DEADLINE = "the deadline passes"
    CAPTURED = "PaymentCaptured"
    CAPTURE_FAILED = "PaymentCaptureFailed"
    REFUNDED = "PaymentRefunded or PaymentVoided"
    SHIPMENT_CREATED = "ShipmentCreated"
    SHIPMENT_REFUSED = "ShipmentRefused"
    SHIPMENT_CANCELLED = "ShipmentCancelled"


@dataclass(frozen=True)
class Go:
    """Send a command, and wait in `step` for its answer or a new deadline."""

    step: Step
    command: type[Command]

    def command_for(self, order: Order) -> Command:
        if self.command is CreateShipment:
            address = Address(**order.shipping_address) if order.shipping_address else None
            return CreateShipment(order_id=order.id, address=address)
        build: Callable[..., Command] = self.command
        return build(order_id=order.id)


@dataclass(frozen=True)
class End:
    """End the order. A cancellation is itself a compensation: on reading it, the others let stock and money go."""

    status: Status
    reason: CancelReason | None = None


# An answer that has no row is late or repeated, and changes nothing. A cancellation that has none is refused.
TABLE: dict[tuple[Step, Input], Go | End] = {
    (Step.WINDOW, Input.WINDOW_CLOSES): Go(Step.CAPTURING, CapturePayment),
    (Step.WINDOW, Input.CUSTOMER_CANCELS): End(Status.CANCELLED, CancelReason.CUSTOMER_REQUEST),
    # The capture may still succeed after an ending. Payments then refunds it, because a cancellation is for good.
    (Step.CAPTURING, Input.CAPTURED): Go(Step.SHIPPING, CreateShipment),
    (Step.CAPTURING, Input.CAPTURE_FAILED): End(Status.CANCELLED, CancelReason.PAYMENT_DECLINED),
    (Step.CAPTURING, Input.CUSTOMER_CANCELS): End(Status.CANCELLED, CancelReason.CUSTOMER_REQUEST),
    (Step.CAPTURING, Input.DEADLINE): End(Status.CANCELLED, CancelReason.TIMED_OUT),
    # From here on a parcel may be leaving. Refunding on silence could give away both the goods and the money.
    (Step.SHIPPING, Input.SHIPMENT_CREATED): End(Status.SHIPPED),
    (Step.SHIPPING, Input.SHIPMENT_REFUSED): Go(Step.REFUNDING_REFUSED, RefundPayment),
    (Step.SHIPPING, Input.DEADLINE): Go(Step.RECALLING, CancelShipment),
    (Step.RECALLING, Input.SHIPMENT_CREATED): End(Status.SHIPPED),
    (Step.RECALLING, Input.SHIPMENT_REFUSED): Go(Step.REFUNDING_REFUSED, RefundPayment),
    (Step.RECALLING, Input.SHIPMENT_CANCELLED): Go(Step.REFUNDING_RECALLED, RefundPayment),
    (Step.RECALLING, Input.DEADLINE): Go(Step.RECALLING, CancelShipment),
    # No parcel leaves. The order stays open until the money is back, so that an unpaid refund stays in sight.
    (Step.REFUNDING_REFUSED, Input.REFUNDED): End(Status.CANCELLED, CancelReason.UNDELIVERABLE),
    (Step.REFUNDING_REFUSED, Input.DEADLINE): Go(Step.REFUNDING_REFUSED, RefundPayment),
    (Step.REFUNDING_RECALLED, Input.REFUNDED): End(Status.CANCELLED, CancelReason.TIMED_OUT),
    (Step.REFUNDING_RECALLED, Input.DEADLINE): Go(Step.REFUNDING_RECALLED, RefundPayment),
    # A hold can expire while the window is open.
    (Step.WINDOW, Input.CAPTURE_FAILED): End(Status.CANCELLED, CancelReason.PAYMENT_DECLINED),
    # After a restore, answers are read again from several topics, in any order. One that comes ahead of its step
    # proves that the steps before it were taken. Dropping it would refund a parcel that has left.
    (Step.WINDOW, Input.CAPTURED): Go(Step.SHIPPING, CreateShipment),
    (Step.WINDOW, Input.SHIPMENT_CREATED): End(Status.SHIPPED),
    (Step.WINDOW, Input.SHIPMENT_REFUSED): Go(Step.REFUNDING_REFUSED, RefundPayment),
    (Step.WINDOW, Input.SHIPMENT_CANCELLED): Go(Step.REFUNDING_RECALLED, RefundPayment),
    (Step.CAPTURING, Input.SHIPMENT_CREATED): End(Status.SHIPPED),
    (Step.CAPTURING, Input.SHIPMENT_REFUSED): Go(Step.REFUNDING_REFUSED, RefundPayment),
    (Step.CAPTURING, Input.SHIPMENT_CANCELLED): Go(Step.REFUNDING_RECALLED, RefundPayment),
    (Step.SHIPPING, Input.SHIPMENT_CANCELLED): Go(Step.REFUNDING_RECALLED, RefundPayment),
    (Step.SHIPPING, Input.REFUNDED): Go(Step.RECALLING, CancelShipment),
}


def move_for(order: Order, happened: Input) -> Go | End | None:
    """An order that is pending or has ended is at no step, so nothing moves it."""
    return TABLE.get((Step(order.step), happened)) if order.step else None


def can_be_cancelled(order: Order) -> bool:
    return order.status == Status.PENDING or move_for(order, Input.CUSTOMER_CANCELS) is not None
