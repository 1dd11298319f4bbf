"""What orders, workers and the clock do to a payment."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connections

from contracts.orders import OrderCancelled, OrderCreated
from contracts.payments import CapturePayment, PaymentEvent, RefundPayment
from outbox import RetryAfter
from outbox.testing import deliver, published
from payments.handlers import consumer
from payments.jobs import settle
from payments.models import Payment
from tests.support import jobs

committing = pytest.mark.django_db(databases=["payments"], transaction=True)

CENTS = 1234
ORDER = {"customer_id": 1, "customer_email": "", "total": Decimal("12.34"), "currency": "USD"}


def order_created(card="pm_card_visa", **fields):
    return OrderCreated(**{"order_id": uuid4(), **ORDER, **fields}, items=(), payment_method=card)


def place(card="pm_card_visa", **fields):
    event = order_created(card, **fields)
    deliver(consumer, event)
    return event.order_id


def cancel(order_id):
    deliver(consumer, OrderCancelled(order_id=order_id, **ORDER, reason="timed_out"))


def capture(order_id):
    deliver(consumer, CapturePayment(order_id=order_id))


def refund(order_id):
    deliver(consumer, RefundPayment(order_id=order_id))


def authorized(card="pm_card_visa"):
    order_id = place(card)
    settle_all()
    return order_id


def captured(card="pm_card_visa"):
    capture(order_id := authorized(card))
    settle_all()
    return order_id


def payment(order_id):
    return Payment.objects.get(pk=order_id)


def events(order_id):
    return [type(event).__name__ for event in published(PaymentEvent, using="payments") if event.order_id == order_id]


def events_since_authorization(order_id):
    assert events(order_id)[:2] == ["PaymentRequested", "PaymentAuthorized"]
    return events(order_id)[2:]


def money(gateway, order_id):
    """The cents that the gateway has on hold, has taken, and has been asked to pay back."""
    intent = gateway.sdk.payment_intents.retrieve(payment(order_id).intent_id)
    return intent.amount_capturable, intent.amount_received, [each.amount for each in gateway.refunds(intent.id)]


def keys(gateway, order_id, operation):
    return [call["key"] for call in gateway.calls(order_id, operation)]


def make_due(ago=timedelta(0)):
    return jobs.make_due(settle, ago)


def job_of(order_id):
    return jobs.rows(settle).filter(key=order_id).exclude(due_at=None).first()


def settle_next():
    return jobs.run_next(settle, RetryAfter)


def settle_all():
    for _ in range(20):
        if not make_due():
            return
        settle_next()
    raise AssertionError(f"unsettled: {list(jobs.rows(settle).values('state', 'error'))}")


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
