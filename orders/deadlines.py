"""Ends the waits of orders that have had no answer by their deadline."""

from orders import clock, services
from orders.models import Order
from outbox import atomic

BATCH_SIZE = 200  # A tick has to end well within `clock.MAX_GAP`, or its own work would stop the clock.


def tick() -> int:
    """Advance the clock, and return how many orders were overdue. Call it only while the pipeline is current."""
    overdue = Order.objects.filter(due__lte=clock.advance()).order_by("due")
    with atomic("orders"):
        # A locked order is getting its answer at this moment, or is in the hands of another tick.
        batch = list(overdue.select_for_update(skip_locked=True).defer("items")[:BATCH_SIZE])
        for order in batch:
            services.pass_deadline(order)
    return len(batch)
