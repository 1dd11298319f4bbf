"""A second virtualenv, with the newest Python and Django that the library supports."""

import re
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from stack import downloads
from stack.environment import SOURCE_ROOT
from stack.errors import StackError

PYTHON = "3.14"  # The newest for which every dependency has a wheel, so that no compiler is needed.
EXTRAS = "avro,confluent,debezium"


def interpreter() -> Path:
    """Raise InstallError if it cannot be downloaded."""
    build = "*_cp" + PYTHON.replace(".", "")  # Not the free-threaded one, for which wheels are missing.
    return downloads.conda("python", f"Python {PYTHON}", f"python {PYTHON}.* {build}") / "bin/python"


def virtualenv(base: Path) -> Path:
    """The Python of one that has all but the library itself. Checkouts share it, so no run changes it."""
    library = _toml("outbox/pyproject.toml")["project"]
    wanted = [*_toml("pyproject.toml")["dependency-groups"]["newest"], *library["dependencies"]]
    wanted += [name for extra in EXTRAS.split(",") for name in library["optional-dependencies"][extra]]
    pins = re.sub(r"(?m)^django==.*\n", "", (SOURCE_ROOT / "requirements-dev.txt").read_text())

    def fill(directory: Path) -> None:
        (directory / "pins.txt").write_text(pins)
        _run("make a virtualenv", base, "-m", "venv", directory)
        _pip("install the requirements", directory / "bin/python", "install", "-c", directory / "pins.txt", *wanted)

    return downloads.cached("newest", "the newest Django", [str(base), pins, *wanted], fill) / "bin/python"


def install_library(python: Path, target: Path) -> None:
    """Unpack the library's wheel in `target`, once pip has agreed that it fits what this Python has installed."""
    with tempfile.TemporaryDirectory() as directory:
        _pip("build the library's wheel", python, "wheel", "--no-deps", "-w", directory, SOURCE_ROOT / "outbox")
        [wheel] = Path(directory).glob("*.whl")
        _pip(
            "fit the wheel beside the newest Django", python, "install", "--dry-run", "--no-index", f"{wheel}[{EXTRAS}]"
        )
        _pip("install the library's wheel", python, "install", "--no-deps", "--target", target, wheel)


def _toml(name: str) -> dict[str, Any]:
    return tomllib.loads((SOURCE_ROOT / name).read_text())


def _pip(purpose: str, python: Path, *arguments: str | Path) -> None:
    _run(purpose, python, "-m", "pip", "--disable-pip-version-check", *arguments)


def _run(purpose: str, *command: str | Path) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise StackError(f"Could not {purpose}:\n{result.stdout[-3000:]}")
