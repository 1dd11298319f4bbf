"""An order's events, derived from its row. They cost checkout no write, and outlive the outbox's clean-up."""

from dataclasses import dataclass
from datetime import datetime

from orders.models import Order, Status

COLUMNS = ("id", "sequence", "status", "cancel_reason", "created_at", "confirmed_at", "ended_at")
TYPES = {
    Status.PENDING: "OrderCreated",
    Status.CONFIRMED: "OrderConfirmed",
    Status.SHIPPED: "OrderShipped",
    Status.CANCELLED: "OrderCancelled",
}


@dataclass(frozen=True)
class Transition:
    sequence: int
    type: str
    status: Status
    time: datetime
    cancel_reason: str | None


def steps(order: Order, after: int = 0) -> list[Transition]:
    """The events numbered above `after`, with the numbers that they have in Kafka. Reads only `COLUMNS`."""
    reached = [(Status.PENDING, order.created_at)]
    if order.confirmed_at:
        reached.append((Status.CONFIRMED, order.confirmed_at))
    if order.ended_at:
        reached.append((Status(order.status), order.ended_at))
    return [
        Transition(sequence, TYPES[status], status, time, order.cancel_reason if status == Status.CANCELLED else None)
        for sequence, (status, time) in enumerate(reached, start=1)
        if sequence > after
    ]
