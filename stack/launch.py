"""What the supervisor runs. It clears up after the last run and then becomes the server, keeping its process id."""

import json
import os
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stack import leftovers, unprivileged
from stack.files import write_private
from stack.home import Home

SECONDS_BETWEEN_STARTS = 2  # Keeps a process that fails at once from taking a whole core.


@dataclass(frozen=True)
class Command:
    argv: list[str]
    unprivileged: bool = False
    stale_files: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)  # Wins over the stack's `env` file.

    def save(self, home: Home, name: str) -> None:
        write_private(home.run / f"{name}.json", json.dumps(asdict(self)))


def launch(home: Home, name: str) -> None:
    command = Command(**json.loads((home.run / f"{name}.json").read_text()))
    previous = leftovers.recorded(home, name)
    leftovers.kill(home, name)
    leftovers.record(home, name, os.getpid())
    if previous and 0 <= time.time() - previous[1] < 2 * SECONDS_BETWEEN_STARTS:
        time.sleep(SECONDS_BETWEEN_STARTS)
    for path in command.stale_files:
        Path(path).unlink(missing_ok=True)
    variables = os.environ | {leftovers.MARKER: leftovers.marker(home, name)}
    if command.unprivileged:
        unprivileged.become()
    else:
        variables |= home.read_env() | command.env
    os.execve(command.argv[0], command.argv, variables)


if __name__ == "__main__":
    launch(Home(), sys.argv[1])
