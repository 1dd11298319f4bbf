"""Work that version 0.1 has recorded, or is doing, meets today's jobs. tests/upgrade/ has the real processes."""

from datetime import timedelta

import pytest
from celery import current_app
from django.db.models import F

import operations.tasks  # noqa: F401
from contracts.orders import OrderShipped
from intents.worker import LeaseLost
from notifications.jobs import send_mails
from notifications.models import Mail
from orders.models import Order
from outbox import RetryAfter
from outbox.models import Job
from outbox.testing import enqueued, published, run_jobs
from shipping.jobs import book
from shipping.models import Shipment
from tests.intents.steps import make_due
from tests.intents.test_worker import worker_for
from tests.notifications.steps import announce, send_all
from tests.orders.shop import stock
from tests.orders.test_saga import commands, confirmed
from tests.shipping.steps import create, names
from tests.support import jobs

pytestmark = pytest.mark.django_db(databases="__all__", transaction=True)


def leave_behind(model):
    """As the release's consumer leaves them: due, and with no job."""
    Job.objects.using(model._meta.app_label).all().delete()
    make_due(model)


def tick(name):
    current_app.tasks[name]()


@pytest.mark.parametrize("name", ["shipping.tasks.book", "shipping.tasks.sweep"])
def test_an_owed_call_gets_one_job_and_no_worker_takes_it_any_more(name):
    order_id = create()
    leave_behind(Shipment)
    assert Shipment.unattended_for(book) > timedelta(0)

    tick(name)
    tick(name)

    assert (worker_for(Shipment).claim(), run_jobs(using="shipping")) == (None, 1)
    assert (names(order_id), Shipment.objects.get().due_at) == (["ShipmentCreated"], None)


def test_a_call_is_left_to_its_worker_until_the_lease_ends_and_that_worker_then_records_nothing():
    create()
    leave_behind(Shipment)
    worker = worker_for(Shipment)
    claimed = worker.claim()
    tick("shipping.tasks.sweep")
    assert enqueued(book) == []

    make_due(Shipment)
    tick("shipping.tasks.sweep")

    with pytest.raises(LeaseLost), worker.fenced(claimed):
        pass
    assert (run_jobs(using="shipping"), len(published(using="shipping"))) == (1, 1)


def test_a_job_does_not_send_the_mail_that_a_worker_is_sending(mailoutbox):
    order_id = announce()
    leave_behind(Mail)
    worker_for(Mail).claim()
    announce(OrderShipped, order_id, tracking_number="SBX1")

    jobs.run_next(send_mails, RetryAfter)
    assert mailoutbox == []
    Mail.objects.filter(kind="confirmed").update(status="sent", due_at=None, lease=None)
    send_all()

    assert [it.subject for it in mailoutbox] == [f"Your order {order_id} has shipped"]


def test_a_cancellation_window_without_a_job_closes(customer, settings):
    settings.FULFILMENT_DELAY = timedelta(minutes=30)
    stock(KETTLE="24.99")
    order = confirmed(customer)
    Job.objects.using("orders").all().delete()
    tick("orders.tasks.close_windows")
    assert run_jobs(using="orders") == 0

    Order.objects.update(confirmed_at=F("confirmed_at") - timedelta(minutes=31))
    tick("orders.tasks.close_windows")

    assert (run_jobs(using="orders"), commands(order)) == (1, ["CapturePayment"])
