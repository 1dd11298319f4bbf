import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Names what is happening as it starts, so that a long step never looks like a hang."""
    started = time.monotonic()
    console.print(f"{title} ...", end=" ")
    try:
        yield
    except BaseException:
        console.print("failed", style="red")
        raise
    console.print(f"{time.monotonic() - started:.1f} s", style="green")
