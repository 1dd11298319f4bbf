"""Installs the libraries that Orderbox is measured against, outside its own virtualenv."""

import subprocess
import sys
from pathlib import Path

from stack import downloads
from stack.errors import InstallError

PINS = {
    "django-jaiminho": ["django-jaiminho==2.2.1", "dill==0.4.0", "sentry-sdk==3.1.0"],
    "DBOS": ["croniter==8.0.1", "dbos==3.9.0", "greenlet==3.5.6", "sqlalchemy==2.1.10"],
    "FastStream": [
        *("annotated-types==0.8.0", "anyio==4.16.0", "fast-depends==3.0.11", "faststream==0.7.8"),
        *("pydantic==2.14.4", "pydantic-core==2.50.5", "typing-inspection==0.4.5"),
    ],
    "Procrastinate": ["croniter==8.0.1", "procrastinate==3.10.0"],
}


def installed(name: str) -> Path:
    def install(directory: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(directory)]
        if (result := subprocess.run([*pip, *PINS[name]], capture_output=True, text=True)).returncode:
            raise InstallError(f"Could not install {name}:\n{result.stderr}")

    return downloads.cached(name.lower(), name, PINS[name], install)
