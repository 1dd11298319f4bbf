from collections.abc import Callable
from typing import Any, Literal, TypeVar

from outbox.events import Event

E = TypeVar("E", bound=Event)


class Consumer:
    """A named set of handlers. Declare it in an app's `handlers.py` and run it with `manage.py run_consumer NAME`.

    A handler runs in a transaction of the database `using`, and what it writes there takes effect exactly once.

    `start` says where a new consumer begins:

    - "first": at each aggregate's first event. One whose early events have left Kafka waits until they are republished.
    - "earliest": at the oldest event that Kafka still holds, whatever its number.
    - "latest": at the events that are published after its first run.

    `pass_dead_letters` lets an aggregate go on past a dead letter, which a retry then applies out of order.
    `copy_dead_letters` also publishes each dead letter to the topic of the aggregate type `dead_letter`.
    """

    def __init__(
        self,
        name: str,
        *,
        using: str = "default",
        start: Literal["first", "earliest", "latest"] = "first",
        pass_dead_letters: bool = False,
        copy_dead_letters: bool = False,
    ) -> None:
        if name in registry:
            raise ValueError(f"There is already a consumer named {name!r}, and two would share one set of offsets.")
        if start not in ("first", "earliest", "latest"):
            raise ValueError(f'start must be "first", "earliest" or "latest", not {start!r}.')
        self.name = name
        self.using = using
        self.start = start
        self.pass_dead_letters = pass_dead_letters
        self.copy_dead_letters = copy_dead_letters
        self._handlers: dict[tuple[str, str], tuple[type[Event], Callable[[Any], object]]] = {}
        registry[name] = self

    def on(self, kind: type[E]) -> Callable[[Callable[[E], None]], Callable[[E], None]]:
        """Make the decorated function this consumer's handler for one type of event."""

        def register(handler: Callable[[E], None]) -> Callable[[E], None]:
            key = kind._meta.aggregate, kind.__name__
            if key in self._handlers:
                raise ValueError(f"Consumer {self.name!r} already has a handler for {kind.__name__}.")
            self._handlers[key] = kind, handler
            return handler

        return register

    def _aggregate_types(self) -> list[str]:
        return sorted({aggregate_type for aggregate_type, _ in self._handlers})

    def _snapshot_types(self) -> set[str]:
        """The aggregate types of which this consumer handles nothing but snapshots."""
        ordered = {kind._meta.aggregate for kind, _ in self._handlers.values() if not kind._meta.snapshot}
        return set(self._aggregate_types()) - ordered


registry: dict[str, Consumer] = {}
