from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Holding(Generic[T]):
    """Gives a context variable a value for one block. Each message enters five, and @contextmanager is slow."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)
