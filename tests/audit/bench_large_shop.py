"""The audit's peak memory and time, on copies of one order that really went through the shop.

./dev test tests/audit/bench_large_shop.py -s
"""

import hashlib
import json
import os
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing

import pytest
from confluent_kafka import Producer
from django.conf import settings
from django.db import connections

from config.services import SERVICES
from tests.audit.world import MARKS, open_world, sql
from tests.support import kafka
from tests.support.processes import spawn

pytestmark = MARKS

ORDERS = int(os.environ.get("ORDERS", "100000"))

# The process reports its own peak, since the figure that its parent could ask for includes the parent's memory.
MEASURED = """
import atexit, runpy, sys
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr))
sys.argv = ["manage.py", "audit", "--json"]
runpy.run_path("manage.py", run_name="__main__")
"""


def renamed(name, n):
    return str(uuid.UUID(hashlib.md5(f"{name}{n}".encode()).hexdigest()))


def copy_rows(alias, table, where, *ids, **changes):
    """Copy rows once for each further order, with `ids` changed as `renamed` does it."""
    with connections[alias].cursor() as cursor:
        cursor.execute(
            "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s AND "
            "(is_identity = 'NO' OR column_name = ANY(%s))",
            [table, list(changes)],
        )
        types = dict(cursor.fetchall())
        values = {name: f'"{name}"' for name in types} | changes
        values |= {name: f"md5({name}::text || n)::uuid::{types[name]}" for name in ids}
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} "
            f"FROM generate_series(1, {ORDERS - 1}) n, (SELECT * FROM {table} WHERE {where}) original"
        )
        cursor.execute(f"ANALYZE {table}")


def fill_databases(order_id):
    for alias in SERVICES:
        mine = f"aggregate_id = '{order_id}'"
        copy_rows(alias, "outbox_event", mine, "id", "aggregate_id")
        copy_rows(alias, "outbox_counter", mine, "aggregate_id")
        copy_rows(alias, "outbox_progress", mine, "aggregate_id")
        copy_rows(alias, "outbox_processedevent", "true", "event_id")
        sql(alias, "UPDATE outbox_offset SET next_offset = next_offset * %s WHERE topic NOT LIKE '%%product'", ORDERS)
    copy_rows("orders", "orders_order", "true", "id")
    copy_rows("payments", "payments_payment", "true", "order_id", intent_id="intent_id || n")
    copy_rows("inventory", "inventory_reservation", "true", "order_id", id="id + n")
    copy_rows("inventory", "inventory_reservationline", "true", reservation_id="reservation_id + n")
    copy_rows("shipping", "shipping_shipment", "true", "order_id")
    copy_rows("notifications", "notifications_mail", "true", "order_id")


def fill_kafka(records, order_id):
    producer = Producer({"bootstrap.servers": settings.OUTBOX["BOOTSTRAP_SERVERS"], "linger.ms": 50})
    originals = [(record, dict(record.headers)) for record in records if record.key == order_id.encode()]
    for n in range(1, ORDERS):
        key = renamed(order_id, n)
        for record, headers in originals:
            producer.produce(
                record.topic, record.value, key, headers=headers | {"ce_id": renamed(headers["ce_id"].decode(), n)}
            )
        if n % 2000 == 0:
            assert producer.flush(120) == 0
    assert producer.flush(120) == 0
    return len(originals)


def fill_gateway(path, order_id):
    with closing(sqlite3.connect(path)) as store, store:
        intent = json.loads(store.execute("SELECT body FROM objects").fetchone()[0])
        copies = (
            intent | {"id": f"{intent['id']}{n}", "metadata": {"order_id": renamed(order_id, n)}}
            for n in range(1, ORDERS)
        )
        store.executemany(
            "INSERT INTO objects (id, kind, body) VALUES (?, 'payment_intent', ?)",
            ((copy["id"], json.dumps(copy)) for copy in copies),
        )


@pytest.fixture(scope="module")
def large_shop(request):
    with open_world(request) as world:
        try:
            order_id = world.order()
            world.settle()
            fill_databases(order_id)
            fill_gateway(world.gateway_file, order_id)
            yield world, fill_kafka(world.records, order_id)
        finally:
            with kafka.admin() as admin:
                admin.delete_topics(world.topics)


@pytest.mark.timeout(3600)
def test_the_audit_stays_under_200_megabytes(large_shop):
    world, events_each = large_shop
    variables = {
        "TEST_OUTBOX": json.dumps({"TOPIC_PREFIX": settings.OUTBOX["TOPIC_PREFIX"]}),
        "STRIPE_API_BASE": world.gateway.url,
        "STRIPE_API_KEY": world.gateway.key,
    }
    started = time.monotonic()
    with spawn("-c", MEASURED, log=subprocess.PIPE, **variables) as process:
        out, err = process.communicate()
    seconds, megabytes = time.monotonic() - started, int(err.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e6
    assert process.returncode == 0, (err, out[:3000])
    report = json.loads(out)
    print(f"\n{report['examined']}: {seconds:.0f} s, {megabytes:.0f} MB, load average {os.getloadavg()[0]:.1f}")
    events = ORDERS * events_each + 1  # And the product's.
    assert report["examined"] == {
        "orders": ORDERS,
        "intents": ORDERS,
        "events": events,
        "records": events,
        "duplicates": 0,
    }
    assert report["offenders"] == []
    assert megabytes < 200
