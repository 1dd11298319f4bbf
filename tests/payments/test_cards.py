from uuid import uuid4

import pytest

from payments.models import Customer
from tests.payments.steps import payment, place, settle_all, settle_next

pytestmark = pytest.mark.django_db(databases=["default", "payments"], transaction=True)


@pytest.fixture(autouse=True)
def _new_deployment(settings):
    settings.SECRET_KEY = uuid4().hex  # Or the gateway would know these customers from other tests.


def pay(client, card):
    order_id = place(card, customer_id=client.user.pk)
    assert settle_next()
    assert not settle_next(), "The first answer was not taken as final."
    return payment(order_id).status


def save(client, card):
    return client.post("/cards/", {"payment_method": card})


def test_a_saved_card_pays_for_its_customers_orders_and_for_nobody_elses(gateway, customer, other_customer):
    card = save(customer, gateway.new_card()).json()["payment_method"]

    assert [pay(it, card) for it in (customer, other_customer, customer)] == ["authorized", "failed", "authorized"]
    assert save(other_customer, card).json()["code"] == "card_refused"
    assert save(customer, card).status_code == 201


def test_a_card_that_is_not_saved_pays_once(gateway, customer):
    card = gateway.new_card()
    assert [pay(customer, card), pay(customer, card)] == ["authorized", "failed"]


def test_staff_can_give_a_customer_the_id_that_the_gateway_knows_them_by(gateway, customer, admin_client):
    known = gateway.sdk.customers.create().id
    card = gateway.sdk.payment_methods.attach("pm_card_visa", {"customer": known}).id

    admin_client.post("/admin/payments/customer/add/", {"customer_id": customer.user.pk, "gateway_id": f" {known} "})

    assert pay(customer, card) == "authorized"


@pytest.mark.parametrize("fault", ["lose_reply", "error_before", "error_after"])
def test_a_customer_gets_an_id_whatever_becomes_of_the_call(gateway, customer, fault):
    gateway.fault(fault, operation="create_customer", times=1)
    order_id = place(customer_id=customer.user.pk)
    settle_all()
    assert [it.customer for it in gateway.intents(order_id)] == [Customer.objects.get().gateway_id]


def test_saving_a_card_without_the_gateway_is_a_503(gateway, customer):
    gateway.fault("unavailable")
    assert save(customer, "pm_card_visa").json()["code"] == "gateway_unavailable"
