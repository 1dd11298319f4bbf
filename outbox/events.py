import re
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Meta:
    aggregate: str
    key: str
    owner: str = ""
    snapshot: bool = False


class BaseMessage:
    """What events and commands share. Subclasses are frozen dataclasses, and a class's name is its type on the wire.

    `aggregate` names the topic, and the field named by `key` says which one of them a message is about. The messages
    of one aggregate take effect in the order of their commits. A subclass inherits both.
    """

    _meta: ClassVar[Meta]

    def __init_subclass__(cls, **declared: Any) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__:
            return
        if declared or not hasattr(cls, "_meta"):
            if not (declared.get("aggregate") and declared.get("key")):
                raise TypeError(f'Declare it as class {cls.__name__}({cls.__mro__[1].__name__}, aggregate="", key="").')
            if not re.fullmatch(r"[\w.-]{1,200}", declared["aggregate"], re.ASCII):
                raise TypeError(f"The aggregate of {cls.__name__} names a topic: use letters, digits, '_', '.' or '-'.")
            cls._meta = Meta(**declared)
        registry[cls._meta.aggregate, cls.__name__] = cls


class Event(BaseMessage):
    """A fact, named in the past tense, to which any number of consumers may react.

        @dataclass(frozen=True)
        class OrderCreated(Event, aggregate="order", key="order_id", owner="orders"):
            order_id: UUID

    `owner` is the only app that may publish it. With `snapshot=True` it carries its aggregate's whole state, so that
    the newest wins and a consumer never waits for an older one.
    """


class Command(BaseMessage):
    """A request, named in the imperative, to exactly one consumer. Commands have aggregate types of their own.

    @dataclass(frozen=True)
    class CapturePayment(Command, aggregate="payment_command", key="order_id"):
        order_id: UUID
    """


registry: dict[tuple[str, str], type[BaseMessage]] = {}
