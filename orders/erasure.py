"""Erasing a customer from their orders, whose lines and totals stay."""

from uuid import UUID

from contracts.customers import CustomerErased, EndedOrder
from orders.models import FINAL, IdempotencyKey, Order, Status
from outbox import atomic, forget, origin, publish_many

ORDERS_PER_EVENT = 100  # Each is erased in one transaction of each service.


@origin("manage.py erase_customer", publishes=[CustomerErased])
@atomic("orders")
def request(customer_id: int) -> list[UUID]:
    """Ask every service, this one too, to erase the customer's ended orders. Return the events' ids."""
    rows = Order.objects.filter(customer_id=customer_id, status__in=FINAL).values_list("id", "status", "confirmed_at")
    orders = tuple(
        EndedOrder(order_id=id, was_confirmed=confirmed_at is not None, was_shipped=status == Status.SHIPPED)
        for id, status, confirmed_at in rows
    )
    events = (
        CustomerErased(customer_id=customer_id, orders=orders[first : first + ORDERS_PER_EVENT])
        for first in range(0, len(orders), ORDERS_PER_EVENT)
    )
    return [published.id for published in publish_many(events, using="orders")]


def erase(order_ids: list[UUID]) -> None:
    Order.objects.filter(id__in=order_ids).update(customer_email="", shipping_address=None)
    IdempotencyKey.objects.filter(order__in=order_ids).delete()  # The client chose the key, and may have used a name.
    for aggregate_type in ("order", "shipment_command", "shipment"):
        forget(aggregate_type, *order_ids, using="orders").raise_if_unfinished()
