import time
from uuid import uuid4

import pytest
from django.db import IntegrityError, connections
from django.test.utils import CaptureQueriesContext

from contracts.inventory import InventoryRejected, InventoryReleased, InventoryReserved, InventorySold, ReservationEvent
from contracts.limits import MAX_LINES
from inventory import services
from inventory.handlers import consumer
from inventory.models import Product
from outbox import PermanentError
from outbox.testing import deliver, published
from tests.inventory.shop import available, cancellation, order, shipping, stock

pytestmark = pytest.mark.django_db(databases=["inventory"])


def answers():
    return published(ReservationEvent, using="inventory")


def test_a_cancellation_that_overtakes_its_order_and_comes_twice_releases_the_stock_once():
    stock(kettle=2)
    deliver(consumer, placed := order(kettle=2), cancellation(placed), order=[1, 0], times=2)
    assert available() == {"kettle": 2}
    assert [type(answer) for answer in answers()] == [InventoryReserved, InventoryReleased]


def test_a_basket_that_is_in_stock_is_reserved():
    stock(kettle=2, mug=5)
    deliver(consumer, placed := order(kettle=2, mug=1))
    assert available() == {"kettle": 0, "mug": 4}
    assert answers() == [InventoryReserved(order_id=placed.order_id)]


def test_one_short_line_reserves_nothing_and_every_short_product_is_named():
    stock(kettle=2, mug=5)
    deliver(consumer, placed := order(mug=1, unheard_of=1, kettle=3))
    assert available() == {"kettle": 2, "mug": 5}
    assert answers() == [InventoryRejected(order_id=placed.order_id, skus=("kettle", "unheard_of"))]


def test_one_sku_on_several_lines_adds_up():
    stock(kettle=5)
    deliver(consumer, order(("kettle", 3), ("kettle", 3)), order(("kettle", 2), ("kettle", 2)))
    assert available() == {"kettle": 1}
    assert [type(answer) for answer in answers()] == [InventoryRejected, InventoryReserved]


def test_a_sku_is_only_text():
    skus = ["NULL", "a,b", '{"x"}', "back\\slash", "50% o'clock", "ケトル", "Kettle", "kettle"]
    stock(**dict.fromkeys(skus, 9))
    deliver(consumer, order(*((sku, n) for n, sku in enumerate(skus, 1))))
    assert available() == {sku: 9 - n for n, sku in enumerate(skus, 1)}


@pytest.mark.parametrize("quantity", [0, -1])
def test_an_order_cannot_create_stock(quantity):
    stock(kettle=1)
    with pytest.raises(PermanentError):
        deliver(consumer, order(kettle=quantity))


def test_a_cancelled_order_releases_its_own_stock_once():
    stock(kettle=5)
    placed = order(kettle=2)
    deliver(consumer, placed, order(kettle=2), cancellation(placed), cancellation(placed))
    assert available() == {"kettle": 3}
    assert published(InventoryReleased, using="inventory") == [InventoryReleased(order_id=placed.order_id)]


def test_a_shipped_order_takes_its_own_stock_off_the_shelf_once():
    stock(kettle=5, mug=1)
    placed = order(kettle=2, mug=1)
    deliver(consumer, placed, order(kettle=1), shipping(placed), shipping(placed), cancellation(placed))
    assert set(Product.objects.values_list("sku", "on_hand", "reserved")) == {("kettle", 3, 1), ("mug", 0, 0)}
    assert answers()[2:] == [InventorySold(order_id=placed.order_id)]


def test_stock_that_was_released_is_not_sold():
    stock(kettle=5)
    deliver(consumer, placed := order(kettle=2), cancellation(placed), shipping(placed))
    assert (Product.objects.get().on_hand, published(InventorySold, using="inventory")) == (5, [])


def test_an_order_that_holds_nothing_releases_nothing():
    stock(kettle=1)
    rejected = order(kettle=2)
    deliver(consumer, rejected, cancellation(rejected))
    services.release(uuid4())
    assert available() == {"kettle": 1}
    assert [type(answer) for answer in answers()] == [InventoryRejected]


@pytest.mark.parametrize("change", [{"reserved": 2}, {"reserved": -1}, {"price": -1}])
def test_the_database_itself_refuses_impossible_stock(change):
    stock(kettle=1)
    with pytest.raises(IntegrityError):
        Product.objects.update(**change)


@pytest.mark.parametrize(("end", "left"), [(services.release, {2}), (services.sell, {0, 1})])
@pytest.mark.alone
def test_the_longest_basket_takes_as_many_queries_as_the_shortest(end, left):
    skus = [f"sku-{number}" for number in range(MAX_LINES)]
    Product.objects.bulk_create(Product(sku=sku, name=sku, price=1, on_hand=2) for sku in skus)

    def queries(basket):
        order_id = uuid4()
        with CaptureQueriesContext(connections["inventory"]) as captured:
            services.reserve(order_id, dict.fromkeys(basket, 1))
            assert Product.objects.filter(reserved=1).count() == len(basket)
            end(order_id)
        return len(captured)

    started = time.monotonic()
    assert queries(skus) == queries(skus[:1]) < 15
    assert time.monotonic() - started < 5
    assert set(available().values()) == left
