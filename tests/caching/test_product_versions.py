"""The cache and If-Match rely on versions, which the database keeps, whoever writes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections, transaction

from inventory.models import Product
from tests.inventory.shop import body, stock
from tests.support.processes import at_once
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["default", "inventory"], transaction=True)

INSERT = "INSERT INTO inventory_product (sku, name, price, on_hand) VALUES ('kettle', 'Another', 1, 1)"
DELETE = "DELETE FROM inventory_product WHERE sku = 'kettle'"


def sql(statement):
    with connections["inventory"].cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def versions():
    return dict(Product.objects.values_list("sku", "version"))


@pytest.fixture(autouse=True)
def kettle_at_version_2():
    stock(kettle=4)
    stock(kettle=5)


@pytest.mark.parametrize(
    ("change", "version"),
    [("name = 'Pot'", 3), ("reserved = 1, version = 1", 3), ("price = 9.990", 2), ("version = 1", 2)],
)
def test_plain_sql_advances_the_version_if_and_only_if_it_changes_the_product(change, version):
    assert sql(f"UPDATE inventory_product SET {change} RETURNING version") == [(version,)]


@pytest.mark.parametrize("removal", [DELETE, "UPDATE inventory_product SET sku = 'pot'"])
def test_no_old_etag_matches_a_product_that_reuses_a_sku(staff, removal):
    sql(removal)
    assert staff.put("/products/kettle", body()).headers["ETag"] == '"3"'
    assert staff.put("/products/kettle", body(on_hand=1), headers={"If-Match": '"1"'}).status_code == 412


def test_a_product_that_is_renamed_passes_both_its_own_version_and_its_new_skus():
    stock(mug=1)
    sql(DELETE)
    sql("UPDATE inventory_product SET sku = 'kettle'")
    assert versions() == {"kettle": 3}
    sql("UPDATE inventory_product SET sku = 'mug'")
    assert versions() == {"mug": 4}


def test_a_creation_that_races_a_deletion_starts_above_it():
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    with ThreadPoolExecutor() as threads, transaction.atomic(using="inventory"):
        sql(DELETE)
        creation = threads.submit(at_once, lambda: sql(INSERT))
        eventually(lambda: sql(blocked))
    creation.result()
    assert versions() == {"kettle": 3}
