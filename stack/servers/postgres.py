import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

from stack import downloads, environment, unprivileged
from stack.errors import StackError
from stack.files import readable_by_all, write_private
from stack.home import Home, State
from stack.launch import Command
from stack.logs import with_log
from stack.ports import HOST

ROOT_DATA = Path("/var/lib/orderbox")
SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",  # A socket's path is limited to about 100 bytes, and a home's is not.
    "max_connections": "400",
    "wal_level": "logical",
    "max_replication_slots": "20",
    "max_wal_senders": "20",
    "log_checkpoints": "off",
}


def programs() -> Path:
    return downloads.conda("postgres", "PostgreSQL", "postgresql 17.*") / "bin"


def prepare(home: Home, state: State) -> Command:
    cluster = storage(home) / "cluster"
    if not cluster.exists():
        initialise(programs(), cluster, state.secret("postgres"), home.log("postgres"))
    settings = [f"--{key}={value}" for key, value in SETTINGS.items()]
    return Command(
        [str(programs() / "postgres"), "-D", str(cluster), "-p", str(state.ports["postgres"]), *settings],
        unprivileged=True,
        # After a reboot, the process id in this file may belong to another program, and PostgreSQL would not start.
        stale_files=[str(cluster / "postmaster.pid")],
    )


def storage(home: Home) -> Path:
    """A directory that the server's user owns: in the home if that user can reach it, or else linked from there."""
    directory = home.data / "postgres"
    if not directory.exists():
        directory.unlink(missing_ok=True)
        if unprivileged.can_reach(home.data):
            directory.mkdir(mode=0o700)
        else:
            with readable_by_all():
                ROOT_DATA.mkdir(parents=True, exist_ok=True)
            directory.symlink_to(tempfile.mkdtemp(prefix="postgres-", dir=ROOT_DATA))
    unprivileged.hand_over(directory)
    return directory.resolve()


def delete_linked_storage(home: Home) -> None:
    directory = (home.data / "postgres").resolve()
    if directory.parent == ROOT_DATA.resolve() and directory.exists():
        shutil.rmtree(directory)


def initialise(programs: Path, cluster: Path, password: str, log: Path) -> None:
    draft = cluster.with_name("draft")  # An interrupted initdb must not pass for a cluster.
    shutil.rmtree(draft, ignore_errors=True)
    password_file = cluster.with_name("password")
    write_private(password_file, password)
    unprivileged.hand_over(password_file)
    options = ["--username=orderbox", f"--pwfile={password_file}", "--auth=scram-sha-256", "--encoding=UTF8"]
    with log.open("a") as output:
        result = subprocess.run(
            [
                programs / "initdb",
                *options,
                "--locale=C",
                "--locale-provider=builtin",
                "--builtin-locale=C.UTF-8",
                draft,
            ],
            stdout=output,
            stderr=output,
            **unprivileged.subprocess_options(),
        )
    password_file.unlink()
    if result.returncode:
        raise StackError(with_log("postgres could not create its data directory", log))
    with (draft / "postgresql.conf").open("a") as defaults:  # Unlike the command line, this yields to ALTER SYSTEM.
        # Past this a stopped Debezium loses its slot, rather than the server its disk.
        defaults.write("max_slot_wal_keep_size = 1GB\n")
    draft.rename(cluster)


def connect(state: State) -> psycopg.Connection:
    return psycopg.connect(
        environment.generate(state)["DATABASE_URL"], dbname="postgres", connect_timeout=2, autocommit=True
    )


def is_ready(state: State) -> bool:
    try:
        connect(state).close()
    except psycopg.OperationalError:
        return False
    return True


def create_databases(state: State) -> None:
    with connect(state) as connection:
        existing = {name for (name,) in connection.execute("SELECT datname FROM pg_database")}
        for name in set(environment.DATABASES.values()) - existing:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
