"""Behind PgBouncer in transaction mode, each transaction gets whichever server connection is free."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from django.db import connections
from django.db.models import F

from outbox.models import OutboxEvent, ProcessedEvent
from outbox.repair import retention
from stack import ports, unprivileged
from tests.outbox.tally import DB, Counted, effects, expected, mend, plant, sql, stream, total, write
from tests.outbox.views import numbers_in, parked, unsent
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# Fewer than the clients, and handed out in turn, so that no client keeps one by luck.
SERVER_CONNECTIONS = 3
CONFIG = """
[databases]
{NAME} = host={HOST} port={PORT}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
"""
# PgBouncer itself sets the excepted parameters, for each client in turn.
SESSION_STATE = """
    SELECT 'LISTEN ' || pg_listening_channels()
    UNION ALL SELECT 'DECLARE ' || name FROM pg_cursors WHERE name <> ''
    UNION ALL SELECT 'PREPARE ' || name FROM pg_prepared_statements
    UNION ALL SELECT 'advisory lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'temporary ' || relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
    UNION ALL SELECT 'SET ' || name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
"""


@contextmanager
def pgbouncer(database):
    """Run one in front of this database, and yield its port."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs pgbouncer, which is not installed")
    port = ports.assign(["pgbouncer"], kept={})["pgbouncer"]
    with tempfile.TemporaryDirectory() as directory:
        unprivileged.hand_over(Path(directory))
        users, config = Path(directory, "users"), Path(directory, "pgbouncer.ini")
        users.write_text('"{USER}" "{PASSWORD}"\n'.format(**database))
        config.write_text(CONFIG.format(**database, listen_port=port, users=users, size=SERVER_CONNECTIONS))
        for file in (users, config):
            unprivileged.hand_over(file)
        with subprocess.Popen([program, config], **unprivileged.subprocess_options()) as process:
            try:
                eventually(lambda: not ports.is_free(port))
                yield port
            finally:
                process.kill()


@pytest.fixture(autouse=True)
def _through_pgbouncer(_own_topics_and_tables):
    """Send this process, and those that it starts, through PgBouncer."""
    connection, variable = connections[DB], f"{DB.upper()}_DATABASE_URL"
    with pgbouncer(connection.settings_dict) as port, pytest.MonkeyPatch.context() as patch:
        disconnect()
        url = "postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/{NAME}".format(**connection.settings_dict, port=port)
        patch.setenv(variable, url)
        patch.setitem(connection.settings_dict, "PORT", port)
        session_state()  # Opens every server connection.
        yield
        disconnect()


@pytest.fixture
def workers(configure, manage):
    configure(PARTITIONS=3, POLL_INTERVAL=0.5, MAX_ATTEMPTS=10_000, MAX_RETRY_DELAY=0.2)
    return [*(manage("run_relay", "--database", DB) for _ in range(3)), manage("run_consumer", "tally")]


def disconnect():
    connections[DB].close()
    connections[DB].close_pool()


def session_state():
    """What the next client would inherit. Holds every server connection at once, so that none is missed."""
    found = set()
    with ExitStack() as held:
        for _ in range(SERVER_CONNECTIONS):
            client = held.enter_context(psycopg.connect(**connections[DB].get_connection_params()))
            found |= {state for (state,) in client.execute(SESSION_STATE)}
    return found


def fail_and_recover():
    plant("error", "n3", 5)
    for event in stream(names=30, length=20):
        write(event)
    eventually(lambda: not unsent(), timeout=90)  # Four processes have to start first.
    eventually(lambda: total() == 600 - 16, timeout=60)
    eventually(lambda: parked().filter(attempts__gte=3).exists())
    mend()
    eventually(lambda: total() >= 600)


def clean_up_after_a_year():
    OutboxEvent.objects.using(DB).update(sent_at=F("sent_at") - timedelta(days=365))
    ProcessedEvent.objects.using(DB).update(handled_at=F("handled_at") - timedelta(days=365))
    return retention.clean_up(DB)


def test_publishing_relaying_consuming_retrying_and_cleaning_all_work(workers, topic):
    fail_and_recover()

    assert effects() == expected(30, 20)
    assert numbers_in(topic) == expected(30, 20)  # The relays' locks held: nothing was sent twice or out of order.
    assert not parked().exists()
    deleted = clean_up_after_a_year()
    assert (deleted["sent events"], deleted["processed ids"]) == (600, 600)
    assert [worker.poll() for worker in workers] == [None] * 4
    # Nobody went around PgBouncer.
    clients = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND client_port IS NOT NULL"
    assert sql(clients) == [(SERVER_CONNECTIONS,)]


@pytest.mark.alone
def test_an_idle_relay_sends_within_the_polling_interval(configure, manage):
    configure(POLL_INTERVAL=0.5)
    manage("run_relay", "--database", DB)
    waits = []
    for number in range(1, 7):
        write(Counted("n0", number))
        written = time.monotonic()
        eventually(lambda: not unsent(), timeout=90, interval=0.02)
        waits.append(time.monotonic() - written)

    assert max(waits[1:]) < 0.5 + 1  # The first includes starting up, and a busy machine needs the spare second.


def test_no_client_leaves_session_state_for_the_next(workers):
    fail_and_recover()
    clean_up_after_a_year()

    assert session_state() == set()
