from decimal import Decimal

import pytest

from contracts.inventory import ProductChanged
from inventory.handlers import consumer
from inventory.models import Product, Reservation
from outbox.testing import deliver, published
from tests.inventory.shop import available, body, order, stock

pytestmark = pytest.mark.django_db(databases=["default", "inventory"])

PRODUCTS = "/admin/inventory/product/"
RESERVATIONS = "/admin/inventory/reservation/"


@pytest.fixture
def open_form(admin_client):
    """Open the only product's form, and return a function that submits it with changes."""

    def open_form():
        url = f"{PRODUCTS}{Product.objects.get().pk}/change/"
        form = admin_client.get(url).context["adminform"].form
        shown = {field.name: "" if field.value() is None else field.value() for field in form}
        return lambda **changes: admin_client.post(url, shown | changes, follow=True)

    return open_form


def test_an_added_product_is_published(admin_client):
    page = admin_client.post(f"{PRODUCTS}add/", body(sku=" kettle ", price="5"), follow=True).text
    assert "was added successfully" in page
    assert [(event.sku, str(event.price)) for event in published(using="inventory")] == [("kettle", "5.00")]


@pytest.mark.django_db(databases=["default", "inventory"], transaction=True)
def test_an_edit_is_published_and_shows_at_once(open_form, customer):
    stock(kettle=5)
    assert customer.get("/products/kettle").json()["name"] == "Kettle"
    open_form()(name="Pot")
    assert customer.get("/products/kettle").json()["name"] == "Pot"
    assert [event.name for event in published(ProductChanged, using="inventory")] == ["Kettle", "Pot"]


def test_an_old_form_cannot_overwrite_a_newer_count_and_keeps_what_was_typed(open_form, admin_client):
    stock(kettle=5)
    submit = open_form()
    stock(kettle=50)

    refused = submit(name="Pot", on_hand=7)

    assert "Someone else changed this product while the form was open: this is now 50" in refused.text
    assert Product.objects.values_list("name", "on_hand").get() == ("Kettle", 50)
    admin_client.post(refused.wsgi_request.path, {it.name: it.value() for it in refused.context["adminform"].form})
    assert Product.objects.values_list("name", "on_hand").get() == ("Pot", 7)


def test_a_price_is_saved_whatever_has_happened_to_the_stock(open_form):
    stock(kettle=5)
    submit = open_form()
    stock(kettle=50)

    assert "was changed successfully" in submit(price="1.5").text
    assert Product.objects.values_list("price", "on_hand").get() == (Decimal("1.50"), 50)


def test_added_stock_goes_on_top_of_the_current_count_once_for_each_form(open_form):
    stock(kettle=5)
    submit = open_form()
    stock(kettle=3)

    assert "not both at once" in submit(add_stock=10, on_hand=6).text
    submit(add_stock=10)
    submit(add_stock=10)

    assert available() == {"kettle": 13}


def test_an_order_placed_meanwhile_neither_blocks_an_edit_nor_loses_its_stock(open_form):
    stock(kettle=5)
    submit = open_form()
    deliver(consumer, order(kettle=3))
    assert "Orders have reserved 3" in submit(on_hand=2).text
    assert "was changed successfully" in submit(on_hand=10).text
    assert available() == {"kettle": 7}


def test_nothing_can_be_deleted_and_reservations_cannot_be_edited(admin_client):
    stock(kettle=5)
    deliver(consumer, order(kettle=1))
    product, reservation = f"{PRODUCTS}{Product.objects.get().pk}/", f"{RESERVATIONS}{Reservation.objects.get().pk}/"
    for url in f"{product}delete/", f"{reservation}delete/", f"{reservation}change/", f"{RESERVATIONS}add/":
        assert admin_client.post(url, {"post": "yes"}).status_code == 403, url


def test_a_reservation_is_found_by_its_order_and_shows_its_skus_as_text(admin_client):
    stock(**{"<b>": 5})
    deliver(consumer, order(("<b>", 1)), placed := order(("<b>", 2)))
    [found] = admin_client.get(RESERVATIONS, {"q": placed.order_id}).context["cl"].result_list
    assert "<td>&lt;b&gt;</td><td>2</td>" in admin_client.get(f"{RESERVATIONS}{found.pk}/change/").text
    assert not admin_client.get(RESERVATIONS, {"q": "not an id"}).context["cl"].result_list
