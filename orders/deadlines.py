"""What time does to orders: it closes their cancellation windows, and ends their waits for an answer."""

from collections.abc import Callable

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from orders import clock, services
from orders.models import Order, Step
from outbox.transactions import watched_transaction

BATCH_SIZE = 200  # A tick has to end well within `clock.MAX_GAP`, or its own work would stop the clock.


def tick() -> int:
    """Advance the clock, and return how many orders were overdue. Call it only while the pipeline is current."""
    return _take_batch(Order.objects.filter(due__lte=clock.advance()).order_by("due"), services.pass_deadline)


def close_windows() -> None:
    """Start to fulfil every order whose cancellation window has passed.

    A window waits for nobody's answer, so it runs on ordinary time. On `clock`, any lag would make it longer.
    """
    ready = Order.objects.filter(step=Step.WINDOW, confirmed_at__lte=timezone.now() - settings.FULFILMENT_DELAY)
    while _take_batch(ready.order_by("confirmed_at"), services.close_window) == BATCH_SIZE:
        pass


def _take_batch(orders: QuerySet[Order], act: Callable[[Order], None]) -> int:
    with watched_transaction("orders"):
        # A locked order is getting its answer at this moment, or is in the hands of another tick.
        batch = list(orders.select_for_update(skip_locked=True).defer("items")[:BATCH_SIZE])
        for order in batch:
            act(order)
    return len(batch)
