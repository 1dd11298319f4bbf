"""Deliveries through the real consumer, some with a protection taken away."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
from django.utils import timezone

from inventory.models import Product, StockDelivery
from outbox.models import ParkedMessage
from outbox.repair import repairs
from tests.audit.world import MARKS, about, audit, open_world, run, sql

pytestmark = MARKS


@pytest.fixture(scope="module")
def stages(request):
    with open_world(request) as world:
        yield dict(live(world))


def live(world):
    world.order()
    for delivery_id in ("D-1", " D-1 ", 2, "D" * 200):
        world.deliver(delivery_id)
    yield "unread", audit()
    world.settle()
    world.deliver("D-1")
    yield "added", audit()
    yield "text", run()[1]
    yield "earlier", audit("--until", "yesterday")

    for _ in range(2):
        world.deliver("unknown", sku="NOTHING")
    world.deliver("senseless", quantity=0)
    world.settle()
    yield "parked", audit()
    repairs.discard(ParkedMessage.objects.using("inventory").all())
    yield "discarded", audit()

    world.lost.add(("inventory-warehouse", "offset first"))
    world.deliver("offset first")
    for delivery_id in ("twice", "twice, much later", "two rows"):
        world.deliver(delivery_id)
    world.settle()
    sql("inventory", "DELETE FROM outbox_event WHERE causation_id = 'twice, much later'")
    StockDelivery.objects.filter(delivery_id="twice, much later").update(created_at=timezone.now().replace(2020, 1, 1))
    StockDelivery.objects.create(delivery_id="two rows ", sku="KETTLE", quantity=5)
    before = Product.objects.get().on_hand
    with no_memory_of_deliveries():
        world.deliver("twice"), world.deliver("twice, much later")
        world.settle()
    assert Product.objects.get().on_hand == before + 10
    yield "sabotaged", audit()


@contextmanager
def no_memory_of_deliveries():
    """As if `unique=` were all that there is, and its ids had been purged."""
    sql("inventory", "DELETE FROM outbox_processedevent WHERE event_id LIKE 'twice%'")
    with patch.object(StockDelivery.objects, "get_or_create", return_value=(None, True)):
        yield


@pytest.mark.parametrize("stage", ["added", "discarded"])
def test_deliveries_are_counted_once_each_and_leave_every_rule_clean(stages, stage):
    report = stages[stage]
    assert (report["result"], report["offenders"], report["examined"]["deliveries"]) == ("clean", [], 3)


def test_the_count_is_printed_and_keeps_to_the_window(stages):
    assert "3 deliveries" in stages["text"]
    assert stages["earlier"]["examined"]["deliveries"] == 0


def test_an_unread_or_parked_delivery_is_no_violation(stages):
    unread, parked = stages["unread"], stages["parked"]
    assert about(unread, "D-1", "in_flight") == [
        "deliveries_take_effect: inventory-warehouse has yet to read 5 x KETTLE"
    ]
    assert (unread["violations"], parked["violations"], parked["waiting"], parked["in_flight"]) == (0, 0, 2, 0)


def test_each_sabotage_is_caught_and_nothing_else(stages):
    report = stages["sabotaged"]
    assert report["code"] == 1
    assert {it["id"]: about(report, it["id"]) for it in report["offenders"]} == {
        "offset first": [
            "deliveries_take_effect: inventory-warehouse has read past 5 x KETTLE without adding or parking it"
        ],
        "twice": ["no_delivery_counts_twice: the delivery added stock 2 times"],
        "twice, much later": ["no_delivery_counts_twice: the delivery added stock again, long after it was recorded"],
        "two rows": ["no_delivery_counts_twice: the delivery is recorded 2 times"],
    }
