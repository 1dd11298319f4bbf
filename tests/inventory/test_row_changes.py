"""Plain SQL on products, reported in the form that Debezium gives it."""

import json
from itertools import count

import pytest
from django.db import connections

from inventory import catalogue
from inventory.handlers import cache_consumer
from outbox.inbox import batches
from outbox.inbox.records import Record
from outbox.kafka import broker
from outbox.models import Offset, ParkedMessage
from tests.inventory.shop import stock

pytestmark = pytest.mark.django_db(databases=["inventory"], transaction=True)

RENAME = "UPDATE inventory_product SET sku = 'pot'"
DELETE = "DELETE FROM inventory_product"
INSERT = "INSERT INTO inventory_product (sku, name, price, on_hand) VALUES ('kettle', 'Another', 1, 1)"


def change(statement):
    """Run it on a table of at most one product, and return the row before and after."""
    with connections["inventory"].cursor() as sql:

        def row():
            sql.execute("SELECT (SELECT to_json(product) FROM inventory_product product)")
            return sql.fetchone()[0]

        before = row()
        sql.execute(statement)
        return {"before": before, "after": row()}


def shown():
    return {product["sku"]: product["name"] for product in catalogue.find(["kettle", "pot"])}


@pytest.fixture
def report():
    """Each call has a new id, as when Debezium reads the same WAL again after a crash."""
    topic, offsets = broker.topic("product_row"), count()
    Offset.objects.using("inventory").create(consumer=cache_consumer.name, topic=topic, partition=0, next_offset=0)

    def report(rows):
        offset = next(offsets)
        now = 1_800_000_000_000_000_000 + offset
        operation = "c" if not rows["before"] else "u" if rows["after"] else "d"
        value = json.dumps(rows | {"source": {"table": "inventory_product"}, "op": operation, "ts_ns": now}).encode()
        headers = [("id", b"%d" % now), ("eventType", b"ProductRowChanged")]
        key = b"Struct{id=%d}" % (rows["after"] or rows["before"])["id"]
        batches.consume(cache_consumer, [Record(topic, 0, offset, key, value, headers)], {(topic, 0): offset})
        assert not ParkedMessage.objects.using("inventory").exists()

    return report


@pytest.fixture(autouse=True)
def cached_kettle(empty_cache):
    stock(kettle=1)
    assert shown() == {"kettle": "Kettle"}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("UPDATE inventory_product SET name = 'Urn'", {"kettle": "Urn"}), (DELETE, {}), (RENAME, {"pot": "Kettle"})],
)
def test_plain_sql_shows_once_it_is_reported(report, statement, expected):
    rows = change(statement)
    assert shown() == {"kettle": "Kettle"}

    report(rows)

    assert shown() == expected


def test_a_late_repeat_neither_hides_nor_evicts_a_newer_product(report, django_assert_num_queries):
    history = []
    for statement in (RENAME, DELETE, INSERT):
        history.append(change(statement))
        report(history[-1])
        shown()

    for rows in history:
        report(rows)
        with django_assert_num_queries(0, using="inventory"):
            assert shown() == {"kettle": "Another"}
