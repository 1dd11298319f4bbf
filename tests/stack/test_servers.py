import os
import signal
import socket
import stat

import psutil
import psycopg
import pytest

from stack import leftovers
from stack.errors import StackError
from stack.launch import Command
from stack.processes import APPLICATION, PROCESSES, SERVERS, Layout, Process, python
from stack.runtime import Stack
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

NAMES = [process.name for process in SERVERS]


def pids(stack):
    return {name: stack.status()[name]["pid"] for name in NAMES}


def answers(stack, name):
    return PROCESSES[name].is_ready(stack.home.load())


def test_status_gives_the_servers_own_pids(servers):
    assert psutil.Process(pids(servers)["postgres"]).name() == "postgres"
    assert psutil.Process(pids(servers)["redis"]).name() == "redis-server"


def test_passwords_are_in_no_log_no_command_line_and_no_shared_file(servers):
    public = [log.read_text() for log in servers.home.logs.iterdir()]
    public += [" ".join(psutil.Process(pid).cmdline()) for pid in pids(servers).values()]

    assert [name for name, secret in servers.home.load().secrets.items() if secret in "".join(public)] == []
    assert stat.S_IMODE(servers.home.env_file.stat().st_mode) == 0o600


def test_starting_again_disturbs_nothing(servers):
    before = pids(servers), servers.env
    servers.up_servers()
    assert (pids(servers), servers.env) == before


def test_a_checkout_with_another_consumer_shares_the_servers_without_restarting_them(servers):
    before, added = pids(servers), Process("consumer-added", python("config", "run_consumer", "added"))
    Stack(servers.home.path, layout=Layout(application=(*APPLICATION, added))).up_servers()
    assert pids(servers) == before


def test_killed_servers_come_back(servers):
    killed = pids(servers)
    for pid in killed.values():
        os.kill(pid, signal.SIGKILL)

    eventually(lambda: all(pid not in (None, killed[name]) for name, pid in pids(servers).items()))
    eventually(lambda: all(answers(servers, name) for name in NAMES), timeout=90)


def test_a_stopped_server_is_down_until_it_is_started(servers):
    servers.stop("redis")
    assert servers.status()["redis"] == {"state": "stopped", "pid": None}
    assert not answers(servers, "redis")

    servers.start("redis")
    assert answers(servers, "redis")


def test_a_process_that_cannot_start_is_named_with_its_log(servers):
    Command(["/bin/sh", "-c", "echo no such setting; exit 1"]).save(servers.home, "web")
    with pytest.raises(StackError, match=r"(?s)web keeps exiting.*web\.log.*no such setting"):
        servers.start("web")
    servers.stop("web")


def test_the_children_of_a_killed_process_do_not_outlive_its_restart(servers):
    Command(["/bin/sh", "-c", "sleep 60 & wait"]).save(servers.home, "relay")
    servers.start("relay")
    parent = psutil.Process(servers.status()["relay"]["pid"])
    (child,) = eventually(lambda: [child for child in parent.children() if child.name() == "sleep"])

    parent.kill()

    eventually(lambda: not leftovers.is_alive(child))
    servers.stop("relay")


def test_a_stack_survives_losing_its_supervisor_and_one_of_its_ports(servers):
    with psycopg.connect(servers.env["DATABASE_URL"]) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 42 AS answer")
    before, orphans = servers.env, [psutil.Process(pid) for pid in pids(servers).values()]
    leftovers.leader(servers.home, "supervisor").kill()
    eventually(lambda: leftovers.leader(servers.home, "supervisor") is None)
    assert servers.status()["postgres"]["state"] == "orphaned"

    with socket.create_server(("127.0.0.1", servers.home.load().ports["web"])):
        servers.up_servers()

    assert not any(map(leftovers.is_alive, orphans))
    assert servers.env["ORDERBOX_URL"] != before["ORDERBOX_URL"]
    with psycopg.connect(servers.env["DATABASE_URL"]) as connection:
        assert connection.execute("SELECT answer FROM kept").fetchone() == (42,)


# Last, since it takes the shared servers away.
def test_reset_ends_every_process_and_deletes_only_the_stacks_files(servers):
    processes = [psutil.Process(pid) for pid in pids(servers).values()]
    database_files = (servers.home.data / "postgres").resolve()
    (servers.home.path / "notes.txt").write_text("mine")

    servers.reset()

    assert not any(map(leftovers.is_alive, processes))
    assert not database_files.exists()
    assert [path.name for path in servers.home.path.iterdir()] == ["notes.txt"]
