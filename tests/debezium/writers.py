"""Writers that owe nothing to Orderbox. Each returns, for its topics, what a handler should be given."""

import json
import struct
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import httpx
import psycopg
from cloudevents.core.bindings.kafka import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support import kafka
from tests.support.waiting import eventually

RECORDS, PARTITIONS = 90, 3
INVOICE = [
    {"name": "number", "type": "string"},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "due", "type": {"type": "int", "logicalType": "date"}},
    {"name": "unread", "type": ["null", "long"], "default": None},
]
ACCOUNTS = """
    CREATE TABLE accounts (
        id int PRIMARY KEY, name text, balance numeric(12, 2) NOT NULL, opened date NOT NULL,
        seen timestamp NOT NULL, changed timestamptz NOT NULL, unread boolean DEFAULT true
    );
    GRANT SELECT ON accounts TO debezium;
    CREATE PUBLICATION crm FOR TABLE accounts
"""
CONNECTORS = {
    "enveloped": {},
    # Without the schema, a record would say neither a decimal's scale nor a timestamp's unit.
    "bare": {
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "key.converter.schemas.enable": "false",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "decimal.handling.mode": "string",
        "time.precision.mode": "isostring",
    },
}


def line(*fields):
    return "|".join(map(str, fields))


@contextmanager
def writing(env, topic, compression):
    options = {"bootstrap.servers": env["KAFKA_BOOTSTRAP_SERVERS"]}
    admin, producer = AdminClient(options), Producer(options | {"compression.type": compression})
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    errors = []
    yield lambda value, **rest: producer.produce(
        topic, value, on_delivery=lambda error, _: errors.append(error), **rest
    )
    assert (producer.flush(60), set(errors)) == (0, {None})


def plain_json(env):
    """Each value comes twice, and with no id to go by, both count."""
    with writing(env, "web.clicks", "gzip") as send:
        for n in range(RECORDS):
            send(json.dumps({"page": f"/café/{n // 2}", "times": n // 2, "unread": [1]}).encode())
        send(None, key=b"gone")
    return {"web.clicks": [*(line(f"/café/{n // 2}", n // 2) for n in range(RECORDS)), "tombstone"]}


def avro(env):
    """The writer adds a field half way, and sends every tenth invoice again."""
    topic, registry, expected = "billing.invoices", SchemaRegistryClient({"url": env["SCHEMA_REGISTRY_URL"]}), []
    old, new = (
        AvroSerializer(registry, json.dumps({"type": "record", "name": "Bill", "namespace": "acme", "fields": fields}))
        for fields in (INVOICE, [*INVOICE, {"name": "note", "type": "string", "default": ""}])
    )
    with writing(env, topic, "snappy") as send:
        for n in range(RECORDS):
            invoice = {"number": f"I-{n}", "total": Decimal(f"{n}.05"), "due": date(2030, 1, 1) + timedelta(n)}
            serialize, note = (old, {}) if n < RECORDS // 2 else (new, {"note": "thanks"})
            for _ in range(1 + (n % 10 == 0)):
                send(serialize(invoice | note, SerializationContext(topic, MessageField.VALUE)))
            expected.append(line(*invoice.values(), note.get("note", "")))
    return {topic: expected}


def cloudevents(env):
    """Two sources use the same ids, and every tenth event is sent again."""
    expected = {}
    for topic, encode in (("parcels.binary", to_binary_event), ("parcels.structured", to_structured_event)):
        with writing(env, topic, "lz4") as send:
            for n in range(RECORDS):
                attributes = {"id": str(n // 2), "source": f"/{topic}/{n % 2}", "type": "com.acme.parcel.sent"}
                attributes |= {"specversion": "1.0", "datacontenttype": "application/json", "partitionkey": f"P{n % 7}"}
                message = encode(CloudEvent(attributes | {"sequence": str(5 * n)}, {"id": n, "city": "Zürich"}))
                for _ in range(1 + (n % 10 == 0)):
                    send(message.value, key=message.key, headers=message.headers)
        expected[topic] = [line(n, "Zürich") for n in range(RECORDS)]
    return expected


def packed(env):
    with writing(env, "plant.readings", "zstd") as send:
        for n in range(RECORDS):
            send(struct.pack(">Hd", n, n / 4))
    return {"plant.readings": [line(n, n / 4) for n in range(RECORDS)]}


def account(id, version):
    seen = datetime(1969, 12, 31, 23, 59, 58, 123456) + timedelta(days=999 * id, seconds=version)  # noqa: DTZ001
    changed = datetime(2024, 2, 29, 1, 2, 3, 4000 + id, timezone(timedelta(hours=5, minutes=30)))
    name = f"Zoë {id} v{version}" if id % 5 else None
    return id, name, Decimal(f"{1000 * id - 9000}.{version}0"), seen.date(), seen, changed


def debezium(env):
    """A snapshot, inserts, updates and deletes of an ordinary table, with and without Connect's schema."""
    url, changes = httpx.URL(env["DATABASE_URL"]), []

    def change(op, ids, statement, version=0):
        for id in ids:
            row = account(id, version)
            crm.execute(statement, [id] if op == "d" else row if op in "rc" else (*row[1:], id))
            changes.append((op, row))

    def wait_for(records):
        servers = env["KAFKA_BOOTSTRAP_SERVERS"]
        for name in CONNECTORS:
            eventually(lambda: kafka.size(f"{name}.public.accounts", servers) == records, 120, 0.5)  # noqa: B023

    def seen_through(name, op, row):
        id, text, balance, opened, seen, changed = row
        seen = seen.replace(tzinfo=UTC) if name == "bare" else seen  # As text, Debezium puts a Z after it.
        return line(op, id) if op == "d" else line(op, id, text, balance, opened, seen, changed.astimezone(UTC))

    with psycopg.connect(str(url), autocommit=True) as server:
        server.execute("CREATE DATABASE crm")
    with psycopg.connect(str(url), dbname="crm", autocommit=True) as crm, capturing(env, crm) as start:
        crm.execute(ACCOUNTS)
        insert = "INSERT INTO accounts VALUES (%s, %s, %s, %s, %s, %s)"
        update = "UPDATE accounts SET (name, balance, opened, seen, changed) = (%s, %s, %s, %s, %s) WHERE id = %s"
        change("r", range(10), insert)
        start()
        wait_for(10)
        change("c", range(10, 25), insert)
        change("u", range(25), update, version=1)
        change("u", range(25), update, version=2)
        change("d", range(5, 20), "DELETE FROM accounts WHERE id = %s")
        wait_for(len(changes) + 15)  # A tombstone follows each delete.
    return {f"{name}.public.accounts": [seen_through(name, *it) for it in changes] for name in CONNECTORS}


@contextmanager
def capturing(env, database):
    """Yields a function that starts the connectors. Their slots go at the end, or they would keep the server's WAL."""
    common = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": database.info.host,
        "database.port": database.info.port,
        "database.dbname": database.info.dbname,
        "database.user": "debezium",
        "database.password": "${env:DEBEZIUM_PASSWORD}",
        "plugin.name": "pgoutput",
        "publication.name": "crm",
        "topic.creation.default.partitions": PARTITIONS,
        "topic.creation.default.replication.factor": -1,
    }

    def start():
        for name, own in CONNECTORS.items():
            config = common | own | {"topic.prefix": name, "slot.name": name}
            settled(connect.put, f"/connectors/{name}/config", json=config).raise_for_status()

    with httpx.Client(base_url=env["CONNECT_URL"], timeout=60, trust_env=False) as connect:
        try:
            yield start
        finally:
            for name in CONNECTORS:
                settled(connect.delete, f"/connectors/{name}")
            slots = "FROM pg_replication_slots WHERE database = current_database()"
            eventually(lambda: not database.execute(f"SELECT {slots} AND active").rowcount, 60)
            database.execute(f"SELECT pg_drop_replication_slot(slot_name) {slots}")


def settled(request, path, **options):
    """Connect answers 409 or 500 while it rebalances."""
    return eventually(lambda: (answer := request(path, **options)).status_code not in (409, 500) and answer, 60, 0.5)
