"""Takes one database back in time, as a restore does, or a failover to a replica that was behind."""

import os
import subprocess
import time
from pathlib import Path

from psycopg import errors, sql

from stack.errors import StackError
from stack.home import Home
from stack.servers import postgres


def dump(home: Home, database: str, file: Path) -> None:
    _run(home, "pg_dump", "--format=custom", f"--file={file}", database)


def restore(home: Home, database: str, file: Path) -> None:
    """Under another name at first, so that no process sees it half restored."""
    name, spare = sql.Identifier(database), sql.Identifier(f"{database}_restored")
    with postgres.connect(home.load()) as server:
        server.execute(sql.SQL("CREATE DATABASE {} TEMPLATE template0").format(spare))
        _run(home, "pg_restore", "--exit-on-error", "--single-transaction", f"--dbname={database}_restored", str(file))
        server.execute(sql.SQL("ALTER DATABASE {} ALLOW_CONNECTIONS false").format(name))
        for _ in range(50):
            server.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database])
            try:
                server.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(name))
                break
            except errors.ObjectInUse:  # Debezium has yet to let go of its slot.
                time.sleep(0.1)
        server.execute(sql.SQL("ALTER DATABASE {} RENAME TO {}").format(spare, name))


def _run(home: Home, program: str, *arguments: str) -> None:
    state = home.load()
    host, port = state.address("postgres").split(":")
    server = {"PGHOST": host, "PGPORT": port, "PGUSER": "orderbox", "PGPASSWORD": state.secret("postgres")}
    command = [str(postgres.programs() / program), *arguments]
    if (result := subprocess.run(command, env=os.environ | server, capture_output=True, text=True)).returncode:
        raise StackError(f"{program} failed:\n\n{result.stderr}")
