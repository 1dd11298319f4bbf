"""Runs one version of the source, in today's virtualenv, and tells which version a process runs."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from stack import environment, leftovers
from stack.home import Home
from tests.support.waiting import eventually

PATIENCE = 300  # Seconds, for a machine that is busy with other tests.

_LOCATE = (
    "from importlib.util import find_spec; print(*(find_spec(it).origin for it in ('config', 'outbox')), sep='\\n')"
)


@dataclass(frozen=True)
class Tree:
    name: str
    root: Path

    def variables(self, stack):
        """An environment that knows of this tree and that stack, and nothing of the tests' own servers."""
        servers = Home().read_env()
        kept = {key: value for key, value in environment.inherited(stack.home).items() if key not in servers}
        return kept | {"PYTHONPATH": str(self.root)}

    def command(self, *arguments):
        return [sys.executable, str(self.root / "manage.py"), *arguments]

    def manage(self, stack, *arguments):
        result = subprocess.run(
            self.command(*arguments), cwd=stack.home.path, env=self.variables(stack), capture_output=True, text=True
        )
        assert result.returncode == 0, f"{self.name} manage.py {' '.join(arguments)}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def dev(self, stack, *arguments):
        """What `./dev` does once it has its virtualenv."""
        return self.manage(stack, "stack", *arguments)


TODAY = Tree("today's", environment.SOURCE_ROOT)


def roots(stack, names):
    """For each process, the folders from which Python imports the project, given its environment and directory."""
    return {name: _roots(eventually(lambda: _launched(stack, name), PATIENCE)) for name in names}  # noqa: B023


def _launched(stack, name):
    """Until the launcher has become the program, the process has the supervisor's environment."""
    process = leftovers.leader(stack.home, name)
    try:
        return process and leftovers.MARKER in process.environ() and process
    except psutil.Error:
        return None


def _roots(process):
    found = subprocess.check_output(
        [sys.executable, "-c", _LOCATE], env=process.environ(), cwd=process.cwd(), text=True
    )
    return {Path(origin).parents[1] for origin in found.splitlines()}
