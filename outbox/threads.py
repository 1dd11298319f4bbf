from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


class ShuttingDown(Exception):
    """Python starts no thread in an `atexit` hook."""


def in_a_new_thread(function: Callable[..., T], *arguments: object) -> T:
    """Call it as a relay would, with no tenant. An executor would refuse, once the main thread has ended."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    try:
        Thread(target=call).start()
    except RuntimeError as error:
        raise ShuttingDown from error
    return future.result()
