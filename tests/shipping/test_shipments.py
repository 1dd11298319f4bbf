import signal
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import connections
from django.db.models.functions import Now
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from contracts.shipping import ShipmentCancelled, ShipmentCreated, ShipmentRefused
from intents.worker import LeaseLost
from shipping import booking, carrier
from shipping.models import Shipment
from shipping.services import unattended_for, worker
from tests.intents.steps import in_thread, make_due, until_blocked_or_done
from tests.shipping.steps import ADDRESS, answers, book_next, cancel, create, names
from tests.support.processes import spawn

pytestmark = pytest.mark.django_db(databases=["default", "shipping"], transaction=True)

DIE_AFTER_BOOKING = """
import os, signal, django
django.setup()
from shipping import carrier, tasks
book = carrier.book
carrier.book = lambda **call: (book(**call), os.kill(os.getpid(), signal.SIGKILL))
tasks.book()
"""


class Watched:
    """The sandbox carrier, with a record of its calls and a hook between the booking and its reply."""

    def __init__(self, book):
        self.book, self.references, self.before_reply = book, [], lambda: None

    def __call__(self, *, reference, address):
        assert connections["shipping"].connection is None, "a call must hold no connection, let alone a transaction"
        self.references.append(reference)
        try:
            return self.book(reference=reference, address=address)
        finally:
            self.before_reply()


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(carrier, "book", Watched(carrier.book))
    return carrier.book


def lose_reply():
    raise carrier.TryAgain("timed out")


def test_a_parcel_is_booked_once_and_later_commands_get_the_same_answer(watched):
    order_id = create()
    create(order_id)
    assert (answers(order_id), watched.references) == ([], [])

    assert book_next()
    create(order_id)
    cancel(order_id)
    assert not book_next()
    number = watched.book(reference=str(order_id), address=ADDRESS)
    assert answers(order_id) == [ShipmentCreated(order_id=order_id, tracking_number=number)] * 3
    assert watched.references == [str(order_id)]


def test_an_order_for_collection_needs_no_carrier():
    order_id = create(address=None)
    assert answers(order_id) == [ShipmentCreated(order_id=order_id, tracking_number="")]
    assert not book_next()


def test_the_refused_postal_code_is_refused_however_it_is_typed():
    refused = [create(postal_code=code) for code in ("00000", " 000 00 ", "00\u00a0000", "00-000", "\uff10" * 5)]
    accepted = [create(postal_code=code) for code in ("000001", "0000", "10000")]
    while book_next():
        pass
    for order_id in refused:
        assert answers(order_id) == [ShipmentRefused(order_id=order_id, reason="undeliverable")]
    assert [names(order_id) for order_id in accepted] == [["ShipmentCreated"]] * 3


def test_a_cancellation_that_comes_first_stops_the_shipment_for_good():
    order_id = uuid4()
    cancel(order_id)
    create(order_id)
    assert not book_next()
    assert names(order_id) == ["ShipmentCancelled"] * 2


def test_a_cancellation_between_the_claim_and_the_call_stops_the_call(watched):
    order_id = create()
    claimed = worker.claim()
    cancel(order_id)
    with pytest.raises(LeaseLost):
        booking.attempt(claimed)
    assert (names(order_id), watched.references) == (["ShipmentCancelled"], [])


def test_a_cancellation_that_races_the_start_of_a_call_is_not_confirmed():
    order_id = create()
    with worker.fenced(worker.claim()) as shipment:
        shipment.carrier_asked = True
        cancelling = in_thread(cancel, order_id)
        until_blocked_or_done(cancelling, "shipping")
    cancelling.result()
    assert answers(order_id) == []


@pytest.mark.parametrize(("postal_code", "outcome"), [("H91", "ShipmentCreated"), ("00000", "ShipmentRefused")])
def test_a_cancellation_during_the_call_gets_the_carriers_answer(watched, postal_code, outcome):
    order_id = create(postal_code=postal_code)
    watched.before_reply = lambda: cancel(order_id)
    book_next()
    assert names(order_id) == [outcome]


@pytest.mark.slow
def test_a_cancellation_after_a_worker_was_killed_mid_call_gets_the_carriers_answer():
    order_id = create()
    with spawn("-c", DIE_AFTER_BOOKING) as process:
        assert process.wait(60) == -signal.SIGKILL
    cancel(order_id)
    assert answers(order_id) == []

    make_due(Shipment)
    book_next()
    assert names(order_id) == ["ShipmentCreated"]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(st.sampled_from(["create", "cancel", "book", "lose a reply", "claim and die"]), max_size=6))
def test_in_any_order_there_is_one_outcome_and_it_is_a_cancellation_only_if_nothing_was_booked(watched, steps):
    order_id = uuid4()
    for step in [*steps, "cancel", "book"]:
        make_due(Shipment)
        watched.before_reply = lose_reply if step == "lose a reply" else lambda: None
        match step:
            case "create":
                create(order_id)
            case "cancel":
                cancel(order_id)
            case "claim and die":
                worker.claim()
            case _:
                book_next()
    (outcome,) = set(answers(order_id))
    assert type(outcome) is (ShipmentCreated if str(order_id) in watched.references else ShipmentCancelled)


def test_an_error_that_nobody_foresaw_is_raised_shown_in_admin_and_retried(watched, admin_client):
    order_id = create()
    watched.before_reply = lambda: {}["a secret"]
    with pytest.raises(KeyError):
        book_next()
    retrying = admin_client.get("/admin/shipping/shipment/", {"progress": "retrying"}).text
    assert (str(order_id) in retrying, "KeyError" in retrying, "a secret" in retrying) == (True, True, False)

    watched.before_reply = lambda: None
    book_next()
    assert names(order_id) == ["ShipmentCreated"]


def test_only_a_shipment_that_no_worker_has_taken_is_unattended():
    create()
    Shipment.objects.update(due_at=Now() - timedelta(minutes=5))
    assert timedelta(minutes=5) <= unattended_for() < timedelta(minutes=6)
    worker.claim()
    assert unattended_for() == timedelta(0)


def test_admin_finds_and_shows_a_shipment_and_changes_nothing(admin_client):
    order_id, other = create(), create(address=None)
    shipments = "/admin/shipping/shipment/"
    for query in ({"q": f" {order_id} "}, {"progress": "unsettled"}):
        found = admin_client.get(shipments, query).text
        assert (str(order_id) in found, str(other) in found) == (True, False)
    assert "0 shipments" in admin_client.get(shipments, {"q": "not an id"}).text
    assert "&lt;b&gt;Zoë&lt;/b&gt;, 1 Quay Street" in admin_client.get(f"{shipments}{order_id}/change/").text
    for page in ("add/", f"{order_id}/change/", f"{order_id}/delete/"):
        assert admin_client.post(shipments + page, {"post": "yes"}).status_code == 403
