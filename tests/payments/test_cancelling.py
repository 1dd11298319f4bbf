from datetime import timedelta
from uuid import uuid4

import pytest

from tests.payments.steps import cancel, committing, events, in_background, make_due, place, settle_all, settle_next
from tests.support.waiting import eventually

pytestmark = committing

VOIDED = ["PaymentRequested", "PaymentVoided"]


def test_an_order_cancelled_before_any_call_makes_no_intent(gateway):
    order_id = place()
    cancel(order_id)
    settle_all()
    assert (events(order_id), gateway.calls(order_id)) == (VOIDED, [])


def test_a_creation_replayed_after_the_cancellation_charges_nothing():
    order_id = uuid4()
    cancel(order_id)
    place(order_id=order_id)
    assert not settle_next()
    assert events(order_id) == ["PaymentVoided"]


@pytest.mark.parametrize("fault", ["lose_reply", "error_before", "error_after"])
def test_a_hold_is_voided_once_whatever_becomes_of_the_call(gateway, fault):
    order_id = place()
    settle_all()
    gateway.fault(fault, operation="cancel", times=1)
    cancel(order_id)
    settle_all()
    cancel(order_id)
    assert not settle_next()
    assert gateway.statuses(order_id) == ["canceled"]
    assert events(order_id) == ["PaymentRequested", "PaymentAuthorized", "PaymentVoided"]


@pytest.mark.parametrize("operation", ["create", "confirm"])
def test_a_call_that_succeeds_after_the_order_timed_out_is_voided(gateway, operation):
    gateway.fault("delay", operation=operation)
    order_id = place()
    with in_background(gateway):
        gateway.wait_for_call(order_id, operation)
        cancel(order_id)
        assert not settle_next(), "the cancellation took the payment from its worker"
    assert gateway.statuses(order_id) == ["canceled"]
    assert len(gateway.calls(order_id, "cancel")) == 1
    assert events(order_id) == VOIDED


def test_a_confirmation_that_timed_out_cannot_land_after_the_void(gateway, settings):
    settings.STRIPE_TIMEOUT = timedelta(seconds=0.5)
    gateway.fault("delay", operation="confirm")
    order_id = place()
    eventually(lambda: settle_next() and gateway.calls(order_id, "confirm"))
    cancel(order_id)
    settle_all()
    gateway.heal()
    eventually(lambda: gateway.calls(order_id, "confirm")[0]["status"])
    assert (gateway.statuses(order_id), events(order_id)) == (["canceled"], VOIDED)


def test_a_worker_that_outlived_its_lease_records_nothing(gateway):
    gateway.fault("delay_reply", operation="confirm", times=1)
    order_id = place()
    with in_background(gateway):
        eventually(lambda: gateway.statuses(order_id) == ["requires_capture"])
        make_due()
        assert settle_next()
    assert events(order_id) == ["PaymentRequested", "PaymentAuthorized"]
