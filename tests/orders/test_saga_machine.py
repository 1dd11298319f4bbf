"""The real saga, inbox and database, against models of payments and shipping that take their time."""

from datetime import timedelta

import pytest
from django.db import transaction
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from orders import checkout, services
from orders.errors import TooLate
from orders.models import FINAL, CancelReason
from outbox.models import OutboxEvent
from outbox.testing import run_jobs
from tests.orders.shop import DATABASES, answer

pytestmark = pytest.mark.django_db(databases=DATABASES)

TOPICS = ("order", "payment_command", "shipment_command")


class Others:
    """What payments and shipping promise. Each method returns their answers."""

    def __init__(self, card_works, address_works, carrier_is_quick):
        self.card_works, self.address_works, self.carrier_is_quick = card_works, address_works, carrier_is_quick
        self.money = "authorized"  # Then captured, capture_failed, voided or refunded.
        self.parcel = None  # Then booking, and for good one of created, refused and recalled.

    def read(self, message):
        match message:
            case "CapturePayment" if self.money == "authorized":
                self.money = "captured" if self.card_works else "capture_failed"
                return [self.money]
            case "RefundPayment" | "OrderCancelled":
                self.money = "refunded" if self.money in ("captured", "refunded") else "voided"
                return [self.money]
            case "CreateShipment":
                self.parcel = self.parcel or "booking"
                return self.book() if self.carrier_is_quick else []
            case "CancelShipment":
                self.parcel = "recalled" if self.parcel in (None, "booking") else self.parcel
                return [self.parcel]
        return []

    def book(self):
        if self.parcel != "booking":
            return []
        self.parcel = "created" if self.address_works else "refused"
        return [self.parcel]


class Fulfilment(RuleBasedStateMachine):
    """Messages to the others keep their order within a topic. Answers come in any order, and any number of times."""

    def __init__(self, endings):
        super().__init__()
        self.endings = endings
        self.savepoint = transaction.savepoint(using="orders")
        self.offsets = dict.fromkeys(TOPICS, 0)
        self.under_way, self.delivered = [], []
        self.order = self.ending = None

    @initialize(
        card_works=st.sampled_from([True, True, False]),
        address_works=st.booleans(),
        carrier_is_quick=st.booleans(),
        head_start=st.sampled_from([2, 2, 1, 0]),
    )
    def confirm(self, card_works, address_works, carrier_is_quick, head_start):
        self.others = Others(card_works, address_works, carrier_is_quick)
        items = [{"sku": "KETTLE", "quantity": 1}]
        self.order = checkout.place_order(customer_id=1, customer_email="", items=items, payment_method="pm").order
        self.under_way += ["reserved", "authorized"]
        for _ in range(head_start):  # Or most runs would be cancelled before they came to shipping.
            self.let_answers_flow()

    @rule(topic=st.sampled_from(TOPICS))
    def the_others_read(self, topic):
        for message in self.sent(topic)[self.offsets[topic] :]:
            self.offsets[topic] += 1
            self.under_way += self.others.read(message)

    @precondition(lambda self: self.others.parcel == "booking")
    @rule()
    def the_carrier_answers(self):
        self.under_way += self.others.book()

    @precondition(lambda self: self.under_way)
    @rule(index=st.integers(0, 3))
    def an_answer_arrives(self, index):
        self.delivered.append(self.under_way.pop(index % len(self.under_way)))
        answer(self.order.id, self.delivered[-1])

    @precondition(lambda self: self.delivered)
    @rule(index=st.integers(0, 7))
    def an_answer_is_repeated(self, index):
        answer(self.order.id, self.delivered[-1 - index % len(self.delivered)])

    @precondition(lambda self: self.order.step == "window")
    @rule()
    def the_window_closes(self):
        run_jobs(using="orders")

    @rule()
    def the_deadline_passes(self):
        answer(self.order.id, "deadline")

    @rule()
    def the_customer_cancels(self):
        if "CreateShipment" in self.sent("shipment_command") and self.order.status != "cancelled":
            with pytest.raises(TooLate):
                services.request_cancellation(self.order.id)
        else:
            assert services.request_cancellation(self.order.id).status == "cancelled"

    @invariant()
    def promises_hold(self):
        self.order.refresh_from_db()
        sent, others = self.sent(*TOPICS), self.others
        if "CreateShipment" in sent and {"RefundPayment", "OrderCancelled"} & set(sent):
            assert others.parcel in ("refused", "recalled"), "refunded while a parcel may leave"
        if "CreateShipment" in sent and self.order.status == "cancelled":
            assert others.money == "refunded", "ended before the refund"
        if others.parcel == "created":
            assert others.money == "captured", "shipped without the money"
        if self.ending or self.order.status in FINAL:
            now = self.order.status, self.order.cancel_reason, self.order.ended_at, sent
            self.ending = self.ending or now
            assert now == self.ending, "something happened after the end"

    def teardown(self):
        try:
            if self.order:
                self.ends_once_answers_flow()
        finally:
            transaction.savepoint_rollback(self.savepoint, using="orders")

    def ends_once_answers_flow(self):
        while self.let_answers_flow():
            self.promises_hold()
        self.promises_hold()
        shipped = self.order.status == "shipped"
        assert self.order.status in FINAL
        assert (self.others.parcel == "created", self.others.money == "captured") == (shipped, shipped)
        assert self.others.money != "authorized"
        self.endings.add((self.order.cancel_reason or "shipped", "CancelShipment" in self.sent("shipment_command")))

    def let_answers_flow(self):
        before = len(self.delivered), len(self.sent(*TOPICS))
        run_jobs(using="orders")
        for topic in TOPICS:
            self.the_others_read(topic)
        self.the_carrier_answers()
        while self.under_way:
            self.an_answer_arrives(0)
        return before != (len(self.delivered), len(self.sent(*TOPICS)))

    def sent(self, *topics):
        rows = OutboxEvent.objects.using("orders").filter(aggregate_type__in=topics).order_by("position")
        return list(rows.values_list("event_type", flat=True))


def explore(examples):
    """Return how the orders ended, each with whether shipping was asked to cancel."""
    endings = set()
    run(lambda: Fulfilment(endings), settings=hypothesis_settings(max_examples=examples, stateful_step_count=10))
    return endings


def test_money_and_parcel_agree_with_the_order_whatever_happens_when():
    assert len(explore(12)) > 1


@pytest.mark.slow
def test_they_agree_with_a_cancellation_window_too_and_at_every_ending(settings):
    settings.FULFILMENT_DELAY = timedelta(microseconds=1)

    endings = explore(100)

    assert {ending for ending, _ in endings} == {"shipped", *CancelReason.values} - {"out_of_stock"}
    assert {ending for ending, recalled in endings if recalled} >= {"shipped", "timed_out"}
