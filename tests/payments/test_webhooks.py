"""Disputes, failed refunds and expired holds, with the gateway's webhooks and without."""

import json
import time
from datetime import timedelta
from uuid import uuid4

import pytest
from django.test import Client
from django.utils import timezone

from operations.gauges import payments_disputed
from outbox.models import Job
from outbox.testing import enqueued, run_jobs
from payments import services
from payments.models import WebhookEvent
from stack.gateway.webhooks import signature
from tests.payments.steps import (
    CENTS,
    authorized,
    cancel,
    captured,
    events,
    job_of,
    money,
    payment,
    settle_all,
    settle_next,
)

pytestmark = pytest.mark.django_db(databases=["default", "payments"], transaction=True)

SECRET = f"whsec_{uuid4().hex}"


@pytest.fixture(autouse=True)
def _secret(settings):
    settings.STRIPE_WEBHOOK_SECRET = SECRET


def event(kind, order_id):
    field = "id" if kind.startswith("payment_intent") else "payment_intent"
    subject = {"id": "x_1", field: payment(order_id).intent_id}
    return json.dumps({"id": f"evt_{uuid4().hex}", "type": kind, "data": {"object": subject}})


def post(body, header=None):
    headers = {"Stripe-Signature": signature(body, SECRET) if header is None else header}
    return Client(enforce_csrf_checks=True).post("/webhooks/stripe", body, "application/json", headers=headers)


def tell(body):
    result = post(body).json()["result"]
    run_jobs(using="payments", raise_errors=False)
    return result


def disputed_and_cancelled(gateway):
    gateway.dispute(payment(order_id := captured()).intent_id)
    cancel(order_id)
    settle_next()
    return order_id


def test_only_a_fresh_signature_of_the_very_body_is_taken(settings):
    body = event("charge.dispute.created", captured())
    wrong = ["", "t=1", "t=x,v1=é", signature(body, "other"), signature(f"{body} ", SECRET)]
    wrong.append(signature(body, SECRET, at=int(time.time()) - 400))

    assert {post(body, header).json()["code"] for header in wrong} == {"invalid_signature"}
    assert [post(it).status_code for it in ("[]", "{", body.replace("evt_", "\\u0000"))] == [400] * 3
    settings.STRIPE_WEBHOOK_SECRET = ""
    assert post(body, signature(body, "")).status_code == 503
    assert (WebhookEvent.objects.count(), enqueued(using="payments")) == (0, [])


def test_a_dispute_is_shown_as_it_is_now_however_its_webhooks_arrive(gateway, admin_client):
    order_id = captured()
    opened, closed = (event(f"charge.dispute.{it}", order_id) for it in ("created", "closed"))
    gateway.dispute(payment(order_id).intent_id)

    assert [tell(closed), tell(closed), tell(event("invoice.paid", order_id))] == ["accepted", "repeated", "ignored"]
    assert payments_disputed() == 1
    assert str(order_id) in admin_client.get("/admin/payments/payment/", {"dispute": "open"}).text
    gateway.dispute(payment(order_id).intent_id, "won")
    tell(opened)
    assert (payment(order_id).dispute, payments_disputed()) == ("won", 0)


@pytest.mark.parametrize("by_webhook", [True, False])
@pytest.mark.parametrize(("outcome", "refunds"), [("won", [CENTS]), ("lost", [])])
def test_a_disputed_refund_rests_until_the_dispute_ends(gateway, outcome, refunds, by_webhook):
    order_id = disputed_and_cancelled(gateway)
    assert "disputed" in job_of(order_id).error
    assert job_of(order_id).due_at - timezone.now() > timedelta(minutes=59)

    gateway.dispute(payment(order_id).intent_id, outcome)
    if by_webhook:
        tell(event("charge.dispute.closed", order_id))
    else:
        settle_all()

    assert (events(order_id)[-1], money(gateway, order_id)[2]) == ("PaymentRefunded", refunds)


def test_staff_can_settle_a_refund_that_is_owed_by_other_means(gateway, admin_client):
    kept, owed = captured(), disputed_and_cancelled(gateway)
    form = {"action": "mark_as_repaid", "_selected_action": [owed, kept], "confirmed": f"{owed},{kept}"}

    assert "No refund is owed" in admin_client.post("/admin/payments/payment/", form, follow=True).text

    assert (events(owed)[-1], payment(kept).status, job_of(owed)) == ("PaymentRefunded", "captured", None)
    assert "admin" in payment(owed).repaid_by


def test_a_refund_that_fails_after_it_succeeded_is_made_again(gateway):
    cancel(order_id := captured())
    settle_all()
    tell(event("refund.updated", order_id))
    gateway.end_refund(gateway.refunds(payment(order_id).intent_id)[0], "failed")

    tell(event("refund.failed", order_id))

    assert events(order_id)[-3:] == ["PaymentRefunded", "PaymentRefundFailed", "PaymentRefunded"]
    assert [it.status for it in gateway.refunds(payment(order_id).intent_id)] == ["succeeded", "failed"]


def test_an_expired_hold_is_announced_but_not_on_a_webhooks_word_alone(gateway):
    tell(event("payment_intent.canceled", order_id := authorized()))
    assert payment(order_id).status == "authorized"

    gateway.expire_hold(payment(order_id).intent_id)
    tell(event("payment_intent.canceled", order_id))

    assert events(order_id)[-1] == "PaymentCaptureFailed"


def test_a_failed_refunds_webhook_does_not_cut_its_pause_short(gateway):
    cancel(order_id := captured("pm_sandbox_pending_refund"))
    settle_next()
    Job.objects.using("payments").exclude(due_at=None).update(due_at=timezone.now() + timedelta(hours=1))
    gateway.end_refund(gateway.refunds(payment(order_id).intent_id)[0], "failed")

    tell(event("refund.failed", order_id))

    assert len(gateway.refunds(payment(order_id).intent_id)) == 1


def test_a_mere_hold_cannot_be_settled_by_other_means():
    cancel(order_id := authorized())
    with pytest.raises(services.NotRepayable):
        services.mark_as_repaid(order_id, by="Cash")
