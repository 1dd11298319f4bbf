"""Compensation on a whole stack, judged by what the gateway holds."""

import pytest

from tests.support.shop import Shop
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ADDRESS = {"name": "A Customer", "line1": "1 High Street", "city": "Leeds", "postal_code": "LS1 1AA", "country": "GB"}


@pytest.fixture
def shop(stack):
    return Shop(stack)


def step(shop, order):
    return shop.sql("orders", "SELECT step FROM orders_order WHERE id = %s", order)[0][0]


def payment(shop, order):
    return shop.customer.get(f"/payments/{order}").json().get("status")


def commands(shop, order):
    query = (
        "SELECT event_type FROM outbox_event WHERE aggregate_id = %s AND aggregate_type <> 'order' ORDER BY position"
    )
    return [name for (name,) in shop.sql("orders", query, order)]


def test_a_refused_address_is_refunded_once_and_its_stock_is_back(shop):
    sku = shop.new_product(on_hand=2)
    good, bad = (shop.order(sku, shipping_address=ADDRESS | {"postal_code": code}) for code in ("LS1 1AA", "00000"))

    assert shop.outcomes([good, bad]) == ["shipped", "undeliverable"]

    assert [(shop.charges()[order], shop.refunds()[order]) for order in (good, bad)] == [([1000], []), ([1000], [1000])]
    eventually(lambda: shop.available(sku) == 1)
    chains = "SELECT DISTINCT correlation_id, split_part(traceparent, '-', 2) FROM outbox_event WHERE aggregate_id = %s"
    assert len({row for service in ("orders", "payments", "shipping") for row in shop.sql(service, chains, bad)}) == 1


@pytest.mark.parametrize("first", ["capture", "cancellation"])
def test_a_cancellation_that_crosses_a_capture_leaves_the_customer_no_charge(shop, first):
    sku = shop.new_product(on_hand=1)
    with shop.stopped("consumer-inventory"):
        order = shop.order(sku)
        eventually(lambda: payment(shop, order) == "authorized")
        shop.stack.stop("consumer-payments")
    try:
        eventually(lambda: step(shop, order) == "capturing")
        if first == "capture":
            with shop.stopped("consumer-orders"):
                shop.stack.start("consumer-payments")
                eventually(lambda: shop.charges()[order], timeout=60)
                assert shop.customer.post(f"/orders/{order}/cancel").status_code == 202
        else:
            with shop.stopped("worker"):  # Payments reads both messages before it can call the gateway.
                assert shop.customer.post(f"/orders/{order}/cancel").status_code == 202
                shop.stack.start("consumer-payments")
                read = "SELECT sum(sequence) FROM outbox_progress WHERE consumer = 'payments' AND aggregate_id = %s"
                eventually(lambda: shop.sql("payments", read, order) == [(4,)], timeout=60)
    finally:
        shop.stack.start("consumer-payments")

    ending, moved = ("refunded", [1000]) if first == "capture" else ("voided", [])
    eventually(lambda: payment(shop, order) == ending, timeout=60)
    assert (shop.holds()[order], shop.charges()[order], shop.refunds()[order]) == ([], moved, moved)
    assert (shop.outcome(order), commands(shop, order)) == ("customer_request", ["CapturePayment"])
    eventually(lambda: shop.available(sku) == 1)


def test_a_refund_that_the_gateway_cannot_take_is_shown_and_repeated_and_made_once(shop):
    sku = shop.new_product()
    with shop.stopped("consumer-shipping"):
        order = shop.order(sku, shipping_address=ADDRESS | {"postal_code": "00000"})
        eventually(lambda: step(shop, order) == "shipping")
        shop.stack.stop("gateway")
    try:
        eventually(lambda: "orderbox_unanswered_compensations 1" in shop.staff.get("/metrics").text, 90, 1)
        assert shop.outcome(order) is None
    finally:
        shop.stack.start("gateway")

    assert shop.outcomes([order], timeout=90) == ["undeliverable"]
    assert commands(shop, order).count("RefundPayment") >= 2
    assert shop.refunds()[order] == [1000]
