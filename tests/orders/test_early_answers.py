"""After a restore, answers are read again from several topics in any order."""

from itertools import permutations

import pytest

from outbox import PermanentError
from tests.orders.shop import DATABASES, answer, history, outcome, place

pytestmark = pytest.mark.django_db(databases=DATABASES)


@pytest.mark.parametrize("answers", list(permutations(["reserved", "authorized", "captured", "created"]))[::3])
def test_an_order_whose_parcel_has_left_is_shipped_and_never_times_out(customer, answers):
    answer(order_id := place(customer), *answers, "deadline")

    assert history(order_id) == ["OrderCreated", "OrderConfirmed", "OrderShipped"]
    assert customer.get(f"/orders/{order_id}").json()["tracking_number"] == "TRACK1"


@pytest.mark.parametrize(("early", "reason"), [("refused", "undeliverable"), ("recalled", "timed_out")])
def test_an_early_refusal_is_refunded(customer, early, reason):
    answer(order_id := place(customer), early, "reserved", "authorized", "captured", "refunded")
    assert outcome(customer, order_id) == reason


def test_a_hold_that_expires_cancels_a_pending_order_without_confirming_it(customer):
    answer(order_id := place(customer), "authorized", "capture_failed")
    assert history(order_id) == ["OrderCreated", "OrderCancelled"]


def test_a_parcel_for_a_cancelled_order_is_a_dead_letter(customer):
    answer(order_id := place(customer), "rejected")
    assert customer.get(f"/orders/{order_id}").json()["short_skus"] == ["KETTLE"]
    with pytest.raises(PermanentError, match="A parcel has left"):
        answer(order_id, "created")
