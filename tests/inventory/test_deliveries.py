import json
from datetime import timedelta

import pytest
from django.db import connections

from inventory import catalogue, services
from inventory.handlers import cache_consumer, warehouse_consumer
from inventory.models import MAX_ON_HAND, Product, StockDelivery
from inventory.warehouse import TOPIC
from outbox import Unavailable
from outbox.inbox import batches
from outbox.inbox.records import Record
from outbox.models import Offset, ParkedMessage, ProcessedEvent
from outbox.repair import repairs, retention
from outbox.testing import deliver, deliver_record, published
from stack import warehouse
from tests.inventory.shop import available, body, stock
from tests.support.processes import at_once
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["default", "inventory"], transaction=True)

PARKED = ParkedMessage.objects.using("inventory")


def value(**changes):
    return json.dumps({"delivery_id": "D-1", "sku": "kettle", "quantity": 5} | changes).encode()


def arrive(*values, key=None):
    """As one batch from Kafka, in which a failure is parked."""
    offset, _ = Offset.objects.using("inventory").get_or_create(
        consumer=warehouse_consumer.name, topic=TOPIC, partition=0, defaults={"next_offset": 0}
    )
    records = [Record(TOPIC, 0, number, key, it, []) for number, it in enumerate(values, offset.next_offset)]
    batches.consume(warehouse_consumer, records, {(TOPIC, 0): offset.next_offset})


def retry():
    repairs.retry(PARKED.all())
    eventually(lambda: not batches.retry_due(warehouse_consumer) and not PARKED.filter(state="scheduled"))


def test_the_stand_in_writes_the_topic_that_inventory_reads():
    assert warehouse.TOPIC == TOPIC


def test_a_delivery_is_added_once_even_after_the_inbox_has_forgotten_it(settings):
    stock(kettle=1)
    arrive(value(), value(), value(delivery_id="D-2", quantity=2, dock=7), None)
    assert available() == {"kettle": 8}

    settings.OUTBOX = settings.OUTBOX | {"KEEP_PROCESSED": timedelta(0)}
    retention.clean_up("inventory")
    assert not ProcessedEvent.objects.using("inventory").exists()
    arrive(value(), value(delivery_id="D-2", sku="no such thing"))

    assert available() == {"kettle": 8}
    assert sorted(StockDelivery.objects.values_list("delivery_id", "quantity")) == [("D-1", 5), ("D-2", 2)]
    assert not PARKED.exists()


def test_racing_copies_add_once_and_racing_deliveries_all_add():
    stock(kettle=0)
    at_once(*(lambda n=n: services.receive(f"D-{n % 3}", "kettle", 5) for n in range(6)))
    assert available() == {"kettle": 15}


@pytest.mark.parametrize(
    "untidy", [{"quantity": "5"}, {"quantity": 5.0}, {"delivery_id": " 17\n"}, {"delivery_id": 17}, {"sku": " kettle "}]
)
def test_untidy_input_is_the_same_delivery_as_clean_input(untidy):
    stock(kettle=0)
    for changes in (untidy, {}):
        arrive(value(**{"delivery_id": "17"} | changes))
        assert available() == {"kettle": 5}
    assert list(StockDelivery.objects.values_list("delivery_id", "sku", "quantity")) == [("17", "kettle", 5)]
    assert (ProcessedEvent.objects.using("inventory").count(), PARKED.count()) == (1, 0)


def test_a_delivery_of_an_unknown_product_holds_up_nothing_and_a_retry_applies_it_once():
    stock(mug=0)
    arrive(value(), value(delivery_id="D-2", sku="mug"), value(), key=b"one dock")
    retry()
    [letter] = PARKED.all()
    assert (letter.state, available()) == ("dead", {"mug": 5})
    assert "No product has the SKU 'kettle'" in letter.error

    stock(kettle=1)
    arrive(value())
    retry()

    assert (available(), PARKED.count()) == ({"kettle": 6, "mug": 5}, 0)


def test_a_record_that_makes_no_sense_is_a_dead_letter_with_its_reason_and_can_be_corrected():
    stock(kettle=0)
    reasons = {
        value(quantity=0): "quantity must be positive and at most 1000000000, and is 0",
        value(quantity="-5"): "and is -5",
        value(quantity=2**63): f"and is {2**63}",
        value(quantity=2.5): "$.quantity",
        value(quantity=True): "$.quantity",
        value(delivery_id=""): "delivery_id is empty",
        value(delivery_id="  "): "delivery_id is empty",
        value(delivery_id=None): "$.delivery_id",
        value(delivery_id="D" * 256): "delivery_id has 256 characters",
        value(delivery_id="D\0"): "delivery_id holds a NUL",
        value(sku=""): "sku is empty",
        b'{"sku": "kettle", "quantity": 5}': "missing required field `delivery_id`",
    }
    arrive(*reasons, value(), value(delivery_id="é" * 255), key=b"one dock")

    for letter, reason in zip(PARKED.order_by("offset"), reasons.values(), strict=True):
        assert letter.state == "dead"
        assert reason in letter.error
    assert available() == {"kettle": 10}


def test_a_delivery_that_would_overflow_the_count_waits_for_room():
    stock(kettle=MAX_ON_HAND - 4)
    arrive(value())
    assert f"would pass the limit of {MAX_ON_HAND}" in PARKED.get(state="dead").error
    assert not StockDelivery.objects.exists()

    stock(kettle=MAX_ON_HAND - 5)
    retry()
    assert available() == {"kettle": MAX_ON_HAND}


def test_a_delivery_shows_at_once_and_outdates_the_etag(staff):
    stock(kettle=1)
    before = staff.get("/products/kettle")
    deliver_record(warehouse_consumer, TOPIC, value())
    after = staff.get("/products/kettle")

    assert (after.json()["on_hand"], after.json()["available"]) == (6, 6)
    answers = [staff.put("/products/kettle", body(), headers={"If-Match": it["ETag"]}) for it in (before, after)]
    assert [answer.status_code for answer in answers] == [412, 200]


@pytest.mark.parametrize("loss", ["crash", "outage"])
def test_a_lost_invalidation_is_repaired_from_the_deliverys_event(customer, redis_proxy, monkeypatch, loss):
    def shown():
        answer = customer.get("/products/kettle")
        return answer.json()["on_hand"], answer["ETag"]

    stock(kettle=1)
    old = shown()
    if loss == "crash":
        monkeypatch.setattr(catalogue.cache, "invalidate_on_commit", lambda versions: None)
    else:
        redis_proxy.cut()
    deliver_record(warehouse_consumer, TOPIC, value())
    _, event = published(using="inventory")
    if loss == "outage":
        with pytest.raises(Unavailable):
            deliver(cache_consumer, event)
        redis_proxy.heal()
    eventually(lambda: shown() == old, timeout=5)

    deliver(cache_consumer, event)
    assert shown() == (6, f'"{Product.objects.get().version}"')


def test_a_delivery_is_remembered_after_its_product_is_deleted():
    stock(kettle=0)
    services.receive("D-1", "kettle", 5)
    with connections["inventory"].cursor() as sql:
        sql.execute("DELETE FROM inventory_product")
    stock(kettle=0)
    services.receive("D-1", "kettle", 5)
    assert available() == {"kettle": 0}


def test_admin_finds_a_delivery_and_cannot_change_it(admin_client):
    stock(kettle=0, mug=0)
    arrive(value(), value(delivery_id="D-2", sku="mug"))
    page, row = "/admin/inventory/stockdelivery/", StockDelivery.objects.get(delivery_id="D-1")

    for term in (" D-1 ", "kettle"):
        assert list(admin_client.get(page, {"q": term}).context["cl"].result_list) == [row]
    assert admin_client.get(f"{page}{row.pk}/change/").status_code == 200
    for action in ("add/", f"{row.pk}/change/", f"{row.pk}/delete/"):
        assert admin_client.post(page + action, {"post": "yes"}).status_code == 403
