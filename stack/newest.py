"""A second virtualenv, with the newest Python and Django that the library supports."""

import re
from pathlib import Path

from stack import downloads, wheels
from stack.environment import SOURCE_ROOT

PYTHON = "3.14"  # The newest for which every dependency has a wheel, so that no compiler is needed.
EXTRAS = "avro,confluent,debezium"


def interpreter() -> Path:
    """Raise InstallError if it cannot be downloaded."""
    build = "*_cp" + PYTHON.replace(".", "")  # Not the free-threaded one, for which wheels are missing.
    return downloads.conda("python", f"Python {PYTHON}", f"python {PYTHON}.* {build}") / "bin/python"


def virtualenv(base: Path) -> Path:
    """The Python of one that has all but the library itself. Checkouts share it, so no run changes it."""
    wanted = [*wheels.toml("pyproject.toml")["dependency-groups"]["newest"], *wheels.requirements(*EXTRAS.split(","))]
    pins = re.sub(r"(?m)^django==.*\n", "", (SOURCE_ROOT / "requirements-dev.txt").read_text())

    def fill(directory: Path) -> None:
        (directory / "pins.txt").write_text(pins)
        wheels.run("make a virtualenv", base, "-m", "venv", directory)
        wheels.pip(
            "install the requirements", directory / "bin/python", "install", "-c", directory / "pins.txt", *wanted
        )

    return downloads.cached("newest", "the newest Django", [str(base), pins, *wanted], fill) / "bin/python"


def install_library(python: Path, target: Path) -> None:
    """Unpack the library's wheel in `target`, once pip has agreed that it fits what this Python has installed."""
    with wheels.built(python) as wheel:
        purpose = "fit the wheel beside the newest Django"
        wheels.pip(purpose, python, "install", "--dry-run", "--no-index", f"{wheel}[{EXTRAS}]")
        wheels.unpack(wheel, python, target)
