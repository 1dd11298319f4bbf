from datetime import timedelta

import pytest
from django.utils import timezone

from outbox.models import Job
from tests.observability.scraping import parse
from tests.payments.steps import (
    CENTS,
    cancel,
    captured,
    committing,
    events_since_authorization,
    job_of,
    keys,
    make_due,
    money,
    payment,
    refund,
    settle_all,
    settle_next,
)

pytestmark = committing

REFUNDED = ["PaymentCaptured", "PaymentRefunded"]


def attempt(times):
    for _ in range(times):
        make_due()
        assert settle_next()


@pytest.mark.parametrize("message", [refund, cancel])
def test_a_charge_is_refunded_once_and_only_a_command_is_answered_again(gateway, message):
    message(order_id := captured())
    settle_all()
    cancel(order_id)
    assert events_since_authorization(order_id) == REFUNDED
    refund(order_id)
    assert events_since_authorization(order_id) == [*REFUNDED, "PaymentRefunded"]
    assert not settle_next()
    assert money(gateway, order_id) == (0, CENTS, [CENTS])


@pytest.mark.parametrize(
    ("fault", "generations"),
    [("lose_reply", [1]), ("error_after", [1]), ("unavailable", [1, 1]), ("error_before", [1, 1, 2])],
)
def test_a_refund_is_sent_again_only_if_the_gateway_lists_none(gateway, fault, generations):
    gateway.fault(fault, operation="refund", times=1)
    refund(order_id := captured())
    settle_all()
    assert keys(gateway, order_id, "refund") == [f"{order_id}:refund:{number}" for number in generations]
    assert money(gateway, order_id) == (0, CENTS, [CENTS])
    assert events_since_authorization(order_id) == REFUNDED


def test_a_forgotten_key_does_not_refund_again(gateway):
    gateway.fault("lose_reply", operation="refund", times=1)
    refund(order_id := captured())
    attempt(1)
    gateway.forget_keys()
    settle_all()
    assert len(gateway.calls(order_id, "refund")) == 1
    assert events_since_authorization(order_id) == REFUNDED


def test_what_staff_refunded_at_the_gateway_is_not_paid_twice(gateway):
    order_id = captured()
    gateway.sdk.refunds.create({"payment_intent": payment(order_id).intent_id, "amount": 200})
    refund(order_id)
    settle_all()
    assert money(gateway, order_id) == (0, CENTS, [CENTS - 200, 200])
    assert events_since_authorization(order_id) == REFUNDED


def test_a_pending_refund_is_waited_for_and_a_failed_one_is_replaced(gateway):
    refund(order_id := captured("pm_sandbox_pending_refund"))
    attempt(3)
    [first] = gateway.refunds(payment(order_id).intent_id)
    assert job_of(order_id).error == f"RetryAfter: The refund {first.id} is pending: processing."

    gateway.end_refund(first, "failed")
    attempt(3)
    second, first = gateway.refunds(payment(order_id).intent_id)
    assert (second.status, first.status) == ("pending", "failed")
    assert keys(gateway, order_id, "refund") == [f"{order_id}:refund:1", f"{order_id}:refund-after-{first.id}:1"]
    assert events_since_authorization(order_id) == ["PaymentCaptured"]

    gateway.end_refund(second, "succeeded")
    settle_all()
    assert events_since_authorization(order_id) == REFUNDED


def test_a_refund_that_stays_with_the_bank_is_asked_after_about_once_an_hour():
    refund(order_id := captured("pm_sandbox_pending_refund"))
    Job.objects.using("payments").update(failures=50)
    attempt(1)
    assert timedelta(minutes=29) < job_of(order_id).due_at - timezone.now() <= timedelta(hours=1)


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_a_refund_that_keeps_failing_is_shown_until_it_succeeds(gateway, admin_client):
    def retrying():
        return admin_client.get("/admin/payments/payment/", {"progress": "retrying"}).text

    def failing():
        return parse(admin_client.get("/metrics", HTTP_ACCEPT="text/plain").text)["payments_failing",]

    gateway.fault("unavailable", operation="refund")
    refund(order_id := captured())
    attempt(6)
    assert str(order_id) in retrying()
    assert "The gateway is unavailable." in retrying()
    assert failing() == 1
    gateway.heal()
    settle_all()
    assert str(order_id) not in retrying()
    assert failing() == 0
    assert money(gateway, order_id) == (0, CENTS, [CENTS])
