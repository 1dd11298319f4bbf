from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Meta:
    aggregate: str
    key: str
    snapshot: bool


class Event:
    """The base of a message. Subclasses are frozen dataclasses, and the class's name is the event's type.

        @dataclass(frozen=True)
        class OrderCreated(Event, aggregate="order", key="order_id"):
            order_id: UUID

    `aggregate` names the topic, and the field named by `key` says which order this is. The events of one order
    take effect in the order of their commits. A `snapshot` carries its aggregate's whole state, so that the newest
    wins and a consumer never waits for an older one.
    """

    _meta: ClassVar[Meta]

    def __init_subclass__(cls, *, aggregate: str = "", key: str = "", snapshot: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if aggregate and key:
            cls._meta = Meta(aggregate, key, snapshot)
        elif aggregate or key or snapshot or not hasattr(cls, "_meta"):
            raise TypeError(f'Declare it as class {cls.__name__}(Event, aggregate="...", key="...").')
        registry[cls._meta.aggregate, cls.__name__] = cls


registry: dict[tuple[str, str], type[Event]] = {}
