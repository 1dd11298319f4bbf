"""Ends the orders that have waited too long for an answer."""

from orders import clock, services
from orders.models import Order
from outbox.transactions import watched_transaction

BATCH_SIZE = 200  # A tick has to end well within `clock.MAX_GAP`, or its own work would stop the clock.


def tick() -> int:
    """Advance the clock, and return how many orders timed out. Call it only while the pipeline is current."""
    now = clock.advance()
    with watched_transaction("orders"):
        # A locked order is getting its answer at this moment, or is in the hands of another tick.
        overdue = Order.objects.filter(due__lte=now).select_for_update(skip_locked=True)
        orders = list(overdue.defer("items").order_by("due")[:BATCH_SIZE])
        for order in orders:
            services.time_out(order)
    return len(orders)
