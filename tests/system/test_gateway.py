import pytest

from tests.support.shop import Shop
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_dispute_at_the_gateway_reaches_the_payment_by_webhook(stack):
    shop = Shop(stack)
    shop.outcomes([order_id := shop.order(shop.new_product())])
    query = "SELECT intent_id, dispute FROM payments_payment WHERE order_id = %s"
    [(intent, _)] = shop.sql("payments", query, order_id)

    assert shop.gateway.post("/sandbox/disputes", data={"id": intent}).json()["webhook"] == 200

    eventually(lambda: shop.sql("payments", query, order_id) == [(intent, "needs_response")])
