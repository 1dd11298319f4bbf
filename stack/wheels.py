"""Builds and installs the library's wheel."""

import subprocess
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stack.environment import SOURCE_ROOT
from stack.errors import StackError


def requirements(*extras: str) -> list[str]:
    library = toml("outbox/pyproject.toml")["project"]
    return [*library["dependencies"], *(name for extra in extras for name in library["optional-dependencies"][extra])]


@contextmanager
def built(python: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        pip("build the library's wheel", python, "wheel", "--no-deps", "-w", directory, SOURCE_ROOT / "outbox")
        [wheel] = Path(directory).glob("*.whl")
        yield wheel


def unpack(wheel: Path, python: Path, target: Path) -> None:
    pip("install the library's wheel", python, "install", "--no-deps", "--target", target, wheel)


def toml(name: str) -> dict[str, Any]:
    return tomllib.loads((SOURCE_ROOT / name).read_text())


def pip(purpose: str, python: Path, *arguments: str | Path) -> None:
    run(purpose, python, "-m", "pip", "--disable-pip-version-check", *arguments)


def run(purpose: str, *command: str | Path) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise StackError(f"Could not {purpose}:\n{result.stdout[-3000:]}")
