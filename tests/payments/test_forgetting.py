"""A restore has taken a payment's row away, and its messages are read again."""

from datetime import timedelta

import pytest
from django.utils import timezone

from payments import gateway as calls
from payments.models import Payment
from tests.payments.steps import CENTS, authorized, cancel, captured, committing, money, payment, place, settle_all

pytestmark = committing


def forget_and_place_again(gateway, order_id):
    Payment.objects.all().delete()
    gateway.forget_keys()
    place(order_id=order_id)


@pytest.mark.parametrize(
    ("earlier", "status", "left"), [(authorized, "voided", (0, 0, [])), (captured, "refunded", (0, CENTS, [CENTS]))]
)
def test_the_gateway_is_asked_before_a_payment_is_called_void(gateway, monkeypatch, earlier, status, left):
    monkeypatch.setattr(calls, "PAGE", 1)
    order_id, _ = earlier(), authorized()
    forget_and_place_again(gateway, order_id)
    Payment.objects.update(ordered_at=timezone.now() + timedelta(seconds=8))  # A clock that is ahead.
    cancel(order_id)
    settle_all()
    assert (payment(order_id).status, money(gateway, order_id)) == (status, left)


def test_an_order_that_is_older_than_its_key_is_not_charged_again(gateway):
    forget_and_place_again(gateway, order_id := captured())
    Payment.objects.update(ordered_at=timezone.now() - timedelta(days=2))
    settle_all()
    assert (payment(order_id).status, gateway.statuses(order_id)) == ("authorized", ["succeeded"])


def test_a_key_that_was_used_without_a_customer_leads_to_its_intent(gateway):
    order_id = place()
    earlier = {"amount": CENTS, "currency": "usd", "capture_method": "manual", "payment_method": "pm_card_visa"}
    earlier["metadata"] = {"order_id": str(order_id)}
    gateway.sdk.payment_intents.create(earlier, {"idempotency_key": f"{order_id}:create:1"})
    settle_all()
    assert gateway.statuses(order_id) == ["requires_capture"]
