import pytest

from tests.support.mail import mails_about
from tests.support.shop import Shop
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def both_mails(stack, order_id):
    eventually(lambda: len(mails_about(stack.env["MAILPIT_URL"], order_id)) >= 2, timeout=90, interval=0.2)
    return [mail["MessageID"].split(".")[1] for mail in mails_about(stack.env["MAILPIT_URL"], order_id)]


def test_the_sample_order_leaves_its_mails_in_mailpit_and_an_outage_loses_none(stack):
    shop = Shop(stack)
    [(sample,)] = shop.sql("orders", "SELECT id FROM orders_order ORDER BY created_at LIMIT 1")
    assert both_mails(stack, sample) == ["confirmed@orderbox", "shipped@orderbox"]

    with shop.stopped("mail"):
        order_id = shop.order(shop.new_product())
        assert shop.outcomes([order_id]) == ["shipped"]
        failing = "SELECT 1 FROM outbox_job WHERE key = %s AND failures > 1"
        eventually(lambda: shop.sql("notifications", failing, order_id))
    assert both_mails(stack, order_id) == both_mails(stack, sample) == ["confirmed@orderbox", "shipped@orderbox"]
