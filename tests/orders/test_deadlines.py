from datetime import timedelta

import pytest
from django.db.models import F

from orders import clock, deadlines
from orders.models import Clock
from tests.orders.shop import DATABASES, answer, history, outcome, place
from tests.support.processes import at_once

pytestmark = pytest.mark.django_db(databases=DATABASES)


@pytest.fixture(autouse=True)
def _running_clock(settings, _price_list):
    settings.ORDER_DEADLINE = timedelta(seconds=18)
    deadlines.tick()


def let_pass(seconds):
    clock.advance()  # Or the time that the test itself has taken could stretch this gap past `clock.MAX_GAP`.
    Clock.objects.update(ticked_at=F("ticked_at") - timedelta(seconds=seconds))


def tick_after(*gaps):
    """Tick after each gap, in seconds, and return how many orders timed out."""
    total = 0
    for gap in gaps:
        let_pass(gap)
        total += deadlines.tick()
    return total


def test_an_order_times_out_at_its_deadline_unless_it_has_both_answers(customer):
    silent, half, whole = (place(customer) for _ in range(3))
    answer(half, "reserved")

    assert tick_after(5, 5, 5) == 0
    answer(whole, "reserved", "authorized")
    assert tick_after(5) == 2
    assert [outcome(customer, it) for it in (silent, half, whole)] == ["timed_out", "timed_out", "confirmed"]


def test_an_outage_longer_than_the_deadline_cancels_nothing_and_loses_no_counted_time(customer):
    before = place(customer)
    tick_after(5, 5)
    let_pass(3600)
    during = place(customer)

    assert tick_after(0, 5) == 0
    assert tick_after(5) == 1
    assert (outcome(customer, before), outcome(customer, during)) == ("timed_out", "pending")


def test_an_order_placed_just_before_a_tick_gets_its_whole_time(customer):
    let_pass(5)
    place(customer)

    assert tick_after(0, 5, 5, 5) == 0


def test_a_payment_that_succeeds_after_the_deadline_revives_nothing(customer):
    order_id = place(customer)
    answer(order_id, "reserved")
    tick_after(5, 5, 5, 5)

    answer(order_id, "authorized")
    tick_after(5)

    assert outcome(customer, order_id) == "timed_out"
    assert history() == ["OrderCreated", "OrderCancelled"]


def test_a_tick_does_a_bounded_amount_of_work(customer, monkeypatch):
    monkeypatch.setattr(deadlines, "BATCH_SIZE", 2)
    for _ in range(3):
        place(customer)

    assert [tick_after(5, 5, 5, 5), tick_after(0), tick_after(0)] == [2, 1, 0]


@pytest.mark.django_db(databases=DATABASES, transaction=True)
def test_several_beats_count_time_once_and_cancel_each_order_once(customer):
    for _ in range(10):
        place(customer)
    tick_after(5, 5, 5)
    let_pass(4)

    assert sum(at_once(*[deadlines.tick] * 4)) == 10
    assert history().count("OrderCancelled") == 10
    assert Clock.objects.get().reading < timedelta(seconds=23)
