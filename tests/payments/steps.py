"""What orders, workers and the clock do to a payment."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connections
from django.db.models.functions import Now

from contracts.orders import OrderCancelled, OrderCreated
from contracts.payments import PaymentEvent
from outbox.testing import deliver, published
from payments.handlers import consumer
from payments.models import Payment
from payments.settlement import settle_next

committing = pytest.mark.django_db(databases=["payments"], transaction=True)

ORDER = {"customer_id": 1, "customer_email": "", "total": Decimal("12.34"), "currency": "USD"}


def order_created(card="pm_card_visa", **fields):
    return OrderCreated(**{"order_id": uuid4(), **ORDER, **fields}, items=(), payment_method=card)


def place(card="pm_card_visa", **fields):
    event = order_created(card, **fields)
    deliver(consumer, event)
    return event.order_id


def cancel(order_id):
    deliver(consumer, OrderCancelled(order_id=order_id, **ORDER, reason="timed_out"))


def payment(order_id):
    return Payment.objects.get(pk=order_id)


def events(order_id):
    return [type(event).__name__ for event in published("payments", of=PaymentEvent) if event.order_id == order_id]


def make_due(ago=timedelta(0)):
    """Let every backoff and lease run out. Returns how many payments are unsettled."""
    return Payment.objects.exclude(due_at=None).update(due_at=Now() - ago)


def settle_all():
    for _ in range(20):
        if not make_due():
            return
        settle_next()
    raise AssertionError(f"unsettled: {list(Payment.objects.values('status', 'last_error'))}")


@contextmanager
def in_background(gateway, work=settle_next, threads=1):
    """Work on other threads. At the end, release the calls that the gateway is delaying and wait for them."""

    def run():
        try:
            work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(run) for _ in range(threads)]
        try:
            yield futures
        finally:
            gateway.heal()
    for future in futures:
        future.result()
