"""A read replica needs no router of its own, and the library leaves it alone."""

import logging
import random
import subprocess
import tempfile
from contextlib import ExitStack
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connections, transaction

from outbox import Consumer, publish
from outbox.admin.base import url_of
from outbox.checks.project import check_outbox
from outbox.db.aliases import databases
from outbox.db.placement import writable_databases
from outbox.models import MissedRange, OutboxEvent
from stack import ports, unprivileged
from stack.proxy import Proxy
from tests.outbox.tally import DB, Counted, effects, mend, plant, record, sql, write
from tests.outbox.views import numbers_in, parked, retry_until
from tests.support.waiting import eventually

OUTBOXES = [DB, "payments"]

pytestmark = pytest.mark.django_db(databases=["default", *OUTBOXES], transaction=True)


class PrimaryReplicaRouter:
    """Like the one in Django's documentation. Django's own apps stay where they are, as its AuthRouter has it."""

    def __init__(self, *replicas):
        self.replicas = replicas

    def db_for_read(self, model, **hints):
        return random.choice(self.replicas) if model._meta.app_label == "outbox" else "default"

    def db_for_write(self, model, **hints):
        return DB if model._meta.app_label == "outbox" else "default"

    def allow_relation(self, first, second, **hints):
        return True

    def allow_migrate(self, db, app_label, **hints):
        return True


@pytest.fixture
def add_alias():
    """Add an alias to DATABASES that is like `orders` but for these changes."""
    wrapper, added = type(connections[DB]), []
    guarded = wrapper.ensure_connection

    def add(alias, **changes):
        connections.settings[alias] = connections[DB].settings_dict | {"OPTIONS": {}} | changes
        added.append(alias)

    def ensure_connection(self):
        """Django's test case would refuse a connection to an alias that it does not know of."""
        if self.alias in added and self.connection is None:
            with self.wrap_database_errors:
                self.connect()
        guarded(self)

    with patch.object(wrapper, "ensure_connection", ensure_connection):
        yield add
    for alias in added:
        connections[alias].close()
        del connections[alias], connections.settings[alias]


@pytest.fixture
def elsewhere():
    """Another address, which counts the connections that it refuses."""
    with Proxy("postgres://{HOST}:{PORT}".format(**connections[DB].settings_dict)) as proxy:
        proxy.cut()
        yield proxy


def command(*arguments):
    call_command(*arguments, stdout=(output := StringIO()))
    return output.getvalue()


def relay_and_clean(topic):
    write(Counted("a", 1))
    assert command("run_relay", "--once").splitlines() == [f"{DB}: 1 events", "payments: 0 events"]
    assert numbers_in(topic) == {"a": [1]}
    assert [line.partition(":")[0] for line in command("clean_outbox").splitlines()] == OUTBOXES
    assert check_outbox() == []


@pytest.mark.parametrize(
    ("alias", "changes"),
    [
        ("replica", {}),
        ("eu_replica2", {"NAME": "behind_a_pooler"}),
        ("standby", {}),
        ("read_only", {}),
        ("reports", {"TEST": {"MIRROR": DB}}),
        ("reports", {"OPTIONS": {"options": "-c default_transaction_read_only=on"}}),
        ("reports", {"OPTIONS": {"target_session_attrs": "standby"}}),
    ],
    ids=str,
)
def test_a_replica_that_the_settings_show_is_never_connected_to(add_alias, elsewhere, alias, changes):
    add_alias(alias, PORT=elsewhere.port, **changes)

    assert (databases(), writable_databases(), elsewhere.refused) == (OUTBOXES, OUTBOXES, 0)


def test_a_second_alias_of_one_database_is_relayed_once_and_can_publish(add_alias, topic):
    add_alias("second")
    relay_and_clean(topic)

    with transaction.atomic(using="second"):
        publish(Counted("a", 2), using="second")

    assert OutboxEvent.objects.using(DB).count() == 2


@pytest.mark.parametrize(
    "changes", [{"PORT": 1}, {"USER": "tenant"}, {"OPTIONS": {"options": "-c search_path=tenant"}}], ids=str
)
def test_another_server_or_schema_keeps_its_outbox(add_alias, changes):
    add_alias("replicator", **changes)

    assert databases() == [*OUTBOXES, "replicator"]


def test_an_alias_that_a_consumer_or_a_router_writes_to_is_no_replica(add_alias, settings):
    class Writes:
        def db_for_write(self, model, **hints):
            return "replica_watches"

    add_alias("replica_watches", PORT=1)
    add_alias("second")
    Consumer("second", using="second")
    settings.DATABASE_ROUTERS = [Writes(), *settings.DATABASE_ROUTERS]

    assert databases() == ["payments", "replica_watches", "second"]


def test_a_router_that_cannot_answer_without_a_tenant_does_no_harm(settings):
    class Tenants:
        def db_for_read(self, model, **hints):
            raise LookupError("no tenant")

        db_for_write = db_for_read

    routers = settings.DATABASE_ROUTERS
    settings.DATABASE_ROUTERS = [Tenants(), *routers]
    found = databases()
    settings.DATABASE_ROUTERS = routers

    assert found == OUTBOXES


def test_under_the_usual_router_nothing_reaches_a_replica(
    add_alias, elsewhere, settings, topic, consumer, feed, admin_client
):
    for alias in "east", "west":
        add_alias(alias, PORT=elsewhere.port, NAME=alias)
    settings.DATABASE_ROUTERS = [*settings.DATABASE_ROUTERS, PrimaryReplicaRouter("east", "west")]

    relay_and_clean(topic)
    plant("permanent", "a", 1)
    feed(consumer, record("a", 1), record("a", 2), record("b", 2))
    missed = MissedRange.objects.create(consumer="tally", topic=topic, partition=0, first_offset=0)
    lists = "outboxevent", "parkedmessage", "parkedmessage/dead-letters", "missedrange", "skipcount"
    rows = *parked(), missed, OutboxEvent.objects.using(DB).get()
    for page in (*(f"/admin/outbox/{name}/" for name in lists), *map(url_of, rows)):
        assert admin_client.get(page).status_code == 200, page
    assert "it can never work" in command("dead_letters", "list")
    assert "tally" in command("gaps", "list")
    mend()
    dead = parked().get(state="dead").pk
    admin_client.post(f"/admin/outbox/parkedmessage/?database={DB}", {"action": "retry", "_selected_action": dead})
    retry_until(consumer, lambda: effects() == {"a": [1, 2]})

    assert elsewhere.refused == 0


def test_a_server_that_is_read_only_or_down_keeps_its_outbox_unless_another_alias_can_write_to_it(add_alias, elsewhere):
    add_alias("down", PORT=elsewhere.port)
    add_alias("failing_over", OPTIONS={"options": "-c search_path=failing_over -c role=pg_read_all_data"})
    add_alias("reports", OPTIONS={"options": "-c role=pg_read_all_data"})
    sql("CREATE SCHEMA failing_over; CREATE TABLE failing_over.outbox_event ()")
    try:
        assert writable_databases() == [*OUTBOXES, "down", "failing_over"]
    finally:
        sql("DROP SCHEMA failing_over CASCADE")


@pytest.fixture
def standby():
    """The port of a real server that streams from the tests' own."""
    primary, port = connections[DB].settings_dict, ports.assign(["standby"], kept={})["standby"]
    [(programs,)] = sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'")

    def run(program, *arguments):
        options = {"env": {"PGPASSWORD": primary["PASSWORD"]}, **unprivileged.subprocess_options()}
        subprocess.run([Path(programs, program), "-D", data, *arguments], check=True, **options)

    def drop(slot):
        eventually(lambda: sql("SELECT 1 FROM pg_replication_slots WHERE slot_name = %s AND NOT active", slot))
        sql("SELECT pg_drop_replication_slot(%s)", slot)

    with ExitStack() as cleanup:
        data = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        unprivileged.hand_over(data)
        source = "host={HOST} port={PORT} user={USER}".format(**primary)
        # Or a checkpoint could remove the log that the standby has yet to read.
        sql("SELECT pg_create_physical_replication_slot(%s, true)", slot := f"standby_{port}")
        cleanup.callback(drop, slot)
        run("pg_basebackup", "-d", source, "-S", slot, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        # A standby refuses to start with lower limits than its primary's.
        limits = sql("SELECT name, setting FROM pg_settings WHERE name IN ('max_connections', 'max_wal_senders')")
        chosen = [*limits, ("listen_addresses", ports.HOST), ("port", port), ("unix_socket_directories", "")]
        run("pg_ctl", "start", "-l", data / "log", "-o", " ".join(f"--{key}={value}" for key, value in chosen))
        cleanup.callback(run, "pg_ctl", "stop", "-m", "immediate")
        yield port


@pytest.mark.slow
def test_a_real_standby_is_left_alone_even_if_nothing_in_the_settings_shows_it(standby, add_alias, topic, caplog):
    caplog.set_level(logging.INFO)
    add_alias("replica", PORT=standby)
    with pytest.raises(ImproperlyConfigured, match="read replica"), transaction.atomic(using="replica"):
        publish(Counted("a", 2), using="replica")
    add_alias("reports", PORT=standby)

    relay_and_clean(topic)

    assert [line for line in set(caplog.messages) if "replica" in line] == [
        f"reports is a replica of {DB}, and is left alone"
    ]
    eventually(OutboxEvent.objects.using("replica").filter(status="PROCESSED").exists)
