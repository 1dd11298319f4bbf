import pytest
from django.contrib.auth.models import Permission

from contracts.orders import OrderCancelled
from orders.admin import OrderAdmin
from orders.models import Order
from outbox.testing import published
from tests.orders.shop import ADDRESS, DATABASES, basket, history, outcome, place, stock

pytestmark = pytest.mark.django_db(databases=DATABASES)

ORDERS = "/admin/orders/order/"


def cancel(client, *order_ids, **fields):
    return client.post(ORDERS, {"action": "cancel", "index": 0, "_selected_action": order_ids, **fields}, follow=True)


def test_cancelling_in_admin_asks_first_and_tells_the_other_services_that_the_shop_did_it(admin_client, customer):
    chosen, other = place(customer), place(customer)
    assert "Cancel 1 order?" in cancel(admin_client, chosen).text
    assert history(chosen) == ["OrderCreated"]

    assert 'success">Cancelled 1 of 1' in cancel(admin_client, chosen, other, confirmed=chosen).text

    assert (history(chosen), history(other)) == (["OrderCreated", "OrderCancelled"], ["OrderCreated"])
    assert [event.by_shop for event in published(OrderCancelled, using="orders")] == [True]


def test_an_order_that_leaves_the_filter_while_the_question_is_open_is_not_passed_over(admin_client, customer):
    order_id = place(customer)
    answer = {"action": "cancel", "index": 0, "_selected_action": order_id, "confirmed": order_id}

    assert "Cancelled 1 of 1" in admin_client.post(f"{ORDERS}?status__exact=shipped", answer, follow=True).text


def test_cancelling_nothing_is_no_success(admin_client, customer):
    order_id = place(customer)
    customer.post(f"/orders/{order_id}/cancel")

    assert 'warning">Cancelled 0 of 1' in cancel(admin_client, order_id, confirmed=order_id).text
    assert [event.by_shop for event in published(OrderCancelled, using="orders")] == [False]


def test_an_orders_own_page_offers_to_cancel_it_while_that_can_be_done(admin_client, customer):
    order_id = place(customer)
    assert ">Cancel</button>" in admin_client.get(f"{ORDERS}{order_id}/change/").text

    cancel(admin_client, order_id, confirmed=order_id)

    page = admin_client.get(f"{ORDERS}{order_id}/change/").text
    assert (">Cancel</button>" in page, "By the shop" in page) == (False, True)


def test_select_all_cannot_cancel_the_whole_shop(admin_client, customer, monkeypatch):
    monkeypatch.setattr(OrderAdmin, "list_per_page", 1)

    assert "at most 1" in cancel(admin_client, place(customer), place(customer), select_across=1).text
    assert "OrderCancelled" not in history()


def test_staff_who_may_only_look_cannot_cancel(client, client_for, customer):
    staff = client_for("viewer", is_staff=True)
    staff.user.user_permissions.add(Permission.objects.get(codename="view_order"))
    client.force_login(staff.user)
    order_id = place(customer)

    cancel(client, order_id, confirmed=order_id)

    assert outcome(customer, order_id) == "pending"


def test_nothing_can_be_edited_behind_the_events(admin_client, customer):
    for model, key in (("order", place(customer)), ("price", "KETTLE")):
        for page in ("add/", f"{key}/change/", f"{key}/delete/"):
            assert admin_client.post(f"/admin/orders/{model}/{page}", {"post": "yes"}).status_code == 403


def test_an_order_is_found_by_its_id_or_the_start_of_it(admin_client, customer):
    wanted, _ = place(customer), place(customer)

    def found(term):
        return [order.id for order in admin_client.get(ORDERS, {"q": term}).context["cl"].result_list]

    assert found(f" {wanted} ") == found(str(wanted)[:11].upper()) == [wanted]
    assert found("kettle") == []


def test_what_people_typed_is_shown_as_text(admin_client, customer):
    stock(**{"<i>MUG": "5.00"})
    customer.post("/orders", basket(("<i>MUG", 1), shipping_address=ADDRESS))

    page = admin_client.get(f"{ORDERS}{Order.objects.get().id}/change/").text

    assert "&lt;i&gt;MUG" in page
    assert "&lt;b&gt;Rue" in page
