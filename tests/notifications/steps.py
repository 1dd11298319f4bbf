from decimal import Decimal
from uuid import uuid4

from contracts.orders import OrderConfirmed
from notifications import smtp
from notifications.handlers import consumer
from notifications.jobs import send_mails
from outbox import RetryAfter
from outbox.testing import deliver
from tests.support import jobs

ORDER = {"customer_id": 1, "customer_email": "customer@example.com", "total": Decimal("12.30"), "currency": "USD"}


def announce(kind=OrderConfirmed, order_id=None, **fields):
    order_id = order_id or uuid4()
    deliver(consumer, kind(order_id=order_id, **ORDER | fields), times=2)
    return order_id


def send_next():
    jobs.make_due(send_mails)
    return jobs.run_next(send_mails, (smtp.TryAgain, RetryAfter))


def first_job():
    return jobs.rows(send_mails).first()


def send_all():
    for _ in range(20):
        if not send_next():
            return
    raise AssertionError(f"unsent: {list(jobs.rows(send_mails).values('state', 'error'))}")
