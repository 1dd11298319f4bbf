from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeVar

from outbox import callables, flows
from outbox.events import BaseMessage
from outbox.flows import Step

M = TypeVar("M", bound=BaseMessage)


class Handler(NamedTuple):
    kind: type[BaseMessage]
    call: Callable[[Any], object]
    step: Step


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
        self._handlers: dict[tuple[str, str], Handler] = {}
        registry[name] = self

    def on(
        self, *kinds: type[M], publishes: Iterable[type[BaseMessage]] = (), loops: bool = False
    ) -> Callable[[Callable[[M], None]], Callable[[M], None]]:
        """Make the decorated function this consumer's handler for these types of message.

        It may publish only what `publishes` lists, at once or in work that keeps its cause. `loops` declares that a
        cycle through it is intended.
        """
        if not (kinds and all(isinstance(kind, type) and issubclass(kind, BaseMessage) for kind in kinds)):
            raise TypeError("Name the classes of message that it handles, as in @consumer.on(OrderCreated).")
        publishes = tuple(publishes)

        def register(handler: Callable[[M], None]) -> Callable[[M], None]:
            name, module = callables.name_of(handler), callables.module_of(handler)
            if nature := callables.deferral(handler):
                raise TypeError(f"{name} is {nature}, and a handler has to finish inside its transaction.")
            for kind in kinds:
                key = kind._meta.aggregate, kind.__name__
                if key in self._handlers:
                    raise ValueError(f"Consumer {self.name!r} already has a handler for {kind.__name__}.")
                step = Step(
                    name=name,
                    module=module,
                    consumer=self.name,
                    trigger=kind,
                    publishes=publishes,
                    loops=loops,
                )
                flows.registry[step.id] = step
                self._handlers[key] = Handler(kind, handler, step)
            return handler

        return register

    def _aggregate_types(self) -> list[str]:
        return sorted({aggregate_type for aggregate_type, _ in self._handlers})

    def _snapshot_types(self) -> set[str]:
        """The aggregate types of which this consumer handles nothing but snapshots."""
        ordered = {kind._meta.aggregate for kind, _, _ in self._handlers.values() if not kind._meta.snapshot}
        return set(self._aggregate_types()) - ordered


registry: dict[str, Consumer] = {}
