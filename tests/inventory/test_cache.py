import signal
import time

import pytest

from contracts.inventory import InventoryReserved
from inventory import catalogue
from inventory.handlers import cache_consumer, consumer
from outbox import Unavailable
from outbox.testing import deliver, published
from tests.inventory.shop import available, body, cancellation, order, shipping, stock
from tests.support.processes import at_once, spawn
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["default", "inventory"], transaction=True)

DIE_AFTER_COMMIT = """
import os, signal, uuid, django
django.setup()
from caching import store
from inventory import services
store.invalidate = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
services.reserve(uuid.uuid4(), {"kettle": 2})
"""


@pytest.fixture
def kettles(customer):
    return lambda: customer.get("/products/kettle").json().get("available")


def test_a_cached_product_costs_no_query_and_a_cached_page_one(customer, django_assert_num_queries):
    stock(kettle=5, mug=1, tea=1)
    for path, cold, warm in [("/products/kettle", 1, 0), ("/products/missing", 1, 0), ("/products", 2, 1)]:
        with django_assert_num_queries(cold, using="inventory"):
            first = customer.get(path).json()
        with django_assert_num_queries(warm, using="inventory"):
            assert customer.get(path).json() == first


def test_every_write_shows_at_once(staff, kettles):
    def shown():
        return kettles(), [product["available"] for product in staff.get("/products").json()["results"]]

    assert shown() == (None, [])
    staff.put("/products/kettle", body(on_hand=5))
    assert shown() == (5, [5])
    deliver(consumer, placed := order(kettle=2))
    assert shown() == (3, [3])
    staff.put("/products/kettle", body(on_hand=9))
    assert shown() == (7, [7])
    deliver(consumer, cancellation(placed))
    assert shown() == (9, [9])


@pytest.mark.parametrize("lost", [False, True])
def test_a_sale_shows_at_once_or_is_repaired_from_its_event(customer, monkeypatch, lost):
    def on_hand():
        return customer.get("/products/kettle").json()["on_hand"]

    stock(kettle=5)
    deliver(consumer, placed := order(kettle=2))
    assert on_hand() == 5
    if lost:
        monkeypatch.setattr(catalogue.cache, "invalidate_on_commit", lambda versions: None)
    deliver(consumer, shipping(placed))
    if lost:
        assert on_hand() == 5
        deliver(cache_consumer, published(using="inventory")[-1])
    assert on_hand() == 3


def test_a_reader_overtaken_by_a_writer_does_not_leave_the_old_count_behind(kettles, monkeypatch):
    stock(kettle=5)
    load = catalogue._load

    def overtaken_load(skus):
        old = load(skus)
        at_once(lambda: deliver(consumer, order(kettle=2)))
        return old

    with monkeypatch.context() as patch:
        patch.setattr(catalogue, "_load", overtaken_load)
        assert kettles() == 5
    assert kettles() == 3


@pytest.mark.parametrize("failure", ["cut", "silence"])
@pytest.mark.alone
def test_writes_and_reads_carry_on_without_redis(redis_proxy, staff, kettles, failure):
    assert kettles() is None
    getattr(redis_proxy, failure)()
    started = time.monotonic()
    assert staff.put("/products/kettle", body(on_hand=30)).status_code == 201
    deliver(consumer, *(order(kettle=1) for _ in range(20)))
    assert kettles() == 10
    assert time.monotonic() - started < 2.5


@pytest.mark.parametrize(("write", "count"), [("recount", 8), ("reserve", 2), ("release", 5)])
def test_an_invalidation_lost_in_an_outage_is_repaired_from_its_event(redis_proxy, kettles, write, count):
    stock(kettle=5)
    deliver(consumer, placed := order(kettle=1))
    assert kettles() == 4
    earlier = len(published(using="inventory"))
    redis_proxy.silence()
    if write == "recount":
        stock(kettle=9)
    else:
        deliver(consumer, order(kettle=2) if write == "reserve" else cancellation(placed))
    [event] = published(using="inventory")[earlier:]
    with pytest.raises(Unavailable):
        deliver(cache_consumer, event)

    redis_proxy.heal()
    eventually(lambda: kettles() == 4, timeout=5)
    deliver(cache_consumer, event)
    assert kettles() == count


def test_a_writer_killed_between_commit_and_invalidation_is_repaired_from_its_event(kettles):
    stock(kettle=5)
    assert kettles() == 5
    with spawn("-c", DIE_AFTER_COMMIT) as writer:
        assert writer.wait(timeout=60) == -signal.SIGKILL
    assert (available(), kettles()) == ({"kettle": 3}, 5)
    deliver(cache_consumer, *published(InventoryReserved, using="inventory"))
    assert kettles() == 3
