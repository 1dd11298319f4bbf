import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step. No other user can read it at any moment."""
    with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Waits for the directory's lock. The kernel releases it if the holder dies."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def readable_by_all() -> Iterator[None]:
    """Keeps a strict umask from hiding what is created here from the user that runs PostgreSQL."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)
