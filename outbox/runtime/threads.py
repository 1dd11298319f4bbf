from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


class ShuttingDown(Exception):
    """Python starts no thread in an `atexit` hook."""


def start(function: Callable[..., T], *arguments: object) -> Future[T]:
    """An executor would refuse once the main thread has ended, and would keep a process that has no `stop` alive."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return future


def in_a_new_thread(function: Callable[..., T], *arguments: object) -> T:
    """Call it as a relay would, with no tenant."""
    try:
        future = start(function, *arguments)
    except RuntimeError as error:
        raise ShuttingDown from error
    return future.result()
