"""Whether what a consumer would get is what was published.

`==` cannot tell: it skips a field with `compare=False`, and it refuses a list that arrives as a tuple.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from outbox.messages import as_json
from outbox.messages.values import Unfit, field_names, plain, unsent_names

_SIMPLE = frozenset({str, int, float, bool, bytes, UUID, type(None)})
_WRITTEN_AS_TEXT = (UUID, Decimal, date, time, timedelta)
_BINARY = (bytes, bytearray, memoryview)
_ARRAYS = (list, tuple, set, frozenset)
_ABSENT = object()


def require_same(sent: Any, arrived: Any) -> None:
    """Raise Unfit unless `arrived` is `sent`, or the same value in the form that its field declares."""
    kind: type = type(sent)
    if kind is type(arrived) and (kind in _SIMPLE or (kind is Decimal and sent.is_finite())) and sent == arrived:
        return
    if (names := field_names(kind)) is not None and not isinstance(sent, Enum):
        _record(sent, arrived, names)
    elif isinstance(sent, msgspec.Raw):
        return  # It is JSON already, and goes out as it is.
    elif isinstance(arrived, msgspec.Raw):
        require_same(sent, msgspec.json.decode(arrived))
    elif isinstance(sent, dict):
        _mapping(sent, arrived)
    elif isinstance(sent, _ARRAYS) and not isinstance(sent, Enum):
        _array(sent, arrived)
    else:
        _scalar(sent, arrived)


def _changed(sent: Any, arrived: Any) -> Unfit:
    if isinstance(sent, float) and not math.isfinite(sent):
        return Unfit(f"is {sent}, and JSON has only finite numbers")
    if type(sent) is type(arrived):
        return Unfit("would arrive with another value. A consumer runs __post_init__ again, so it must change nothing")
    was, now = type(sent).__qualname__, type(arrived).__qualname__
    return Unfit(f"would change on its way: it is this {was}, and would arrive as a different {now}")


def _record(sent: Any, arrived: Any, names: tuple[str, ...]) -> None:
    kind: type = type(sent)
    declared: type = type(arrived)
    if kind is not declared:
        if field_names(declared) is not None:
            raise other_class(sent, declared)
        return _untyped_record(sent, arrived, names)
    for name in names:
        ours, theirs = getattr(sent, name, _ABSENT), getattr(arrived, name, _ABSENT)
        if ours is theirs or (type(ours) is type(theirs) and type(ours) in _SIMPLE and ours == theirs):
            continue
        if ours is _ABSENT:
            raise Unfit("has no value", f".{name}")
        _part(ours, theirs, ".{}", name)
    for name in unsent_names(kind):
        if name in getattr(sent, "__dict__", ()) and getattr(sent, name) != getattr(arrived, name, _ABSENT):
            raise Unfit("would be left out. Put @dataclass on the class that declares it", f".{name}")
    return None


def other_class(sent: Any, declared: type) -> Unfit:
    was, now = type(sent).__qualname__, declared.__qualname__
    return Unfit(f"is a {was}, and would arrive as a {now}. Declare a field of each class that it can be")


def _untyped_record(sent: Any, arrived: Any, names: tuple[str, ...]) -> None:
    """Under `Any` or `dict`, a record arrives as its fields."""
    given = {name: value for name in names if (value := getattr(sent, name, msgspec.UNSET)) is not msgspec.UNSET}
    for name, value in given.items():
        if isinstance(sent, msgspec.Struct):  # It may rename, omit or list its fields.
            _part(value, as_json.read(as_json.write(value), Any), ".{}", name)
        elif isinstance(arrived, dict) and name in arrived:
            _part(value, arrived[name], ".{}", name)
        else:
            raise Unfit("would be left out", f".{name}")


def _part(sent: Any, arrived: Any, step: str, place: Any) -> None:
    try:
        require_same(sent, arrived)
    except Unfit as unfit:
        raise unfit.within(step.format(place)) from None


def _mapping(sent: dict[Any, Any], arrived: Any) -> None:
    declared: type = type(arrived)
    if (names := field_names(declared)) is not None:
        written = getattr(arrived, "__struct_encode_fields__", names)
        fields = {key: getattr(arrived, name) for key, name in zip(written, names, strict=True)}
        if isinstance(arrived, msgspec.Struct) and (tag := arrived.__struct_config__.tag_field):
            fields[tag] = arrived.__struct_config__.tag
        arrived = {key: fields[key] for key in map(plain, sent) if key in fields}
    if not isinstance(arrived, dict):
        raise _changed(sent, arrived)
    if len(sent) != len(arrived):
        if all(isinstance(key, str) for key in (*sent, *arrived)) and (lost := [k for k in sent if k not in arrived]):
            raise Unfit("would be left out, since its type has no such field", f"[{lost[0]!r}]")
        raise Unfit("has keys that would arrive as one")
    for (key, value), arrived_key in zip(dict.items(sent), arrived, strict=True):
        if type(key) is str and key in arrived:
            arrived_key = key
        elif not _is_number_and_text(plain(key), plain(arrived_key)):  # JSON writes every key as text.
            _part(key, arrived_key, "[{!r}]", key)
        _part(value, arrived[arrived_key], "[{!r}]", key)


def _is_number_and_text(*keys: Any) -> bool:
    return set(map(type, keys)) in ({int, str}, {float, str})


def _array(sent: Collection[Any], arrived: Any) -> None:
    if isinstance(arrived, Enum):
        arrived = arrived.value
    items: Iterable[Any] = arrived
    if hasattr(sent, "_fields") and hasattr(arrived, "_fields") and type(sent) is not type(arrived):
        raise other_class(sent, type(arrived))
    if isinstance(arrived, msgspec.Struct):  # One that is written as an array, after its tag if it has one.
        tag = arrived.__struct_config__.tag
        items = arrived = (*([] if tag is None else [tag]), *msgspec.structs.astuple(arrived))[: len(sent)]
    elif hasattr(arrived, "_fields"):  # A NamedTuple fills in its defaults.
        items = arrived = arrived[: len(sent)]
    if not isinstance(arrived, _ARRAYS):
        raise _changed(sent, arrived)
    if len(sent) != len(arrived):
        raise Unfit(f"has {len(sent)} items, and would arrive with {len(arrived)}")
    if isinstance(arrived, set | frozenset):
        items = _in_order_of(sent, arrived)
    for index, (ours, theirs) in enumerate(zip(sent, items, strict=True)):
        if not (type(ours) is type(theirs) and type(ours) in _SIMPLE and ours == theirs):
            _part(ours, theirs, "[{}]", index)


def _in_order_of(sent: Iterable[Any], arrived: Collection[Any]) -> Iterator[Any]:
    """A set keeps no order, so each item has to find what became of it."""
    left = {item: item for item in arrived}
    kinds = set(map(type, arrived))
    for item in sent:
        yield left.pop(_counterpart(item, left, kinds))


def _counterpart(item: Any, left: dict[Any, Any], kinds: set[type]) -> Any:
    with suppress(TypeError):  # It may be a list that arrived as a tuple, which cannot be looked up.
        if item in left:
            return item
    for kind in kinds:
        with suppress(*as_json.FAULTS):
            if (read := as_json.read(as_json.write(item), kind)) in left:
                return read
    for candidate in left:
        with suppress(Unfit):
            require_same(item, candidate)
            return candidate
    return next(iter(left))  # None is the same, and the comparison with this one says why.


def _scalar(sent: Any, arrived: Any) -> None:
    if sent is arrived:
        return None
    if isinstance(sent, Enum) and isinstance(arrived, Enum):
        raise other_class(sent, type(arrived))
    ours, theirs = plain(sent), plain(arrived)
    if isinstance(sent, Enum):
        return require_same(ours, theirs)
    if isinstance(ours, _WRITTEN_AS_TEXT) and isinstance(theirs, str):
        with suppress(msgspec.ValidationError):
            theirs = msgspec.convert(theirs, UUID if isinstance(ours, UUID) else type(ours))
    if isinstance(ours, datetime | time) and type(ours) is type(theirs):
        return _moment(sent, theirs)
    if not _is_equal(ours, theirs):
        raise _changed(sent, arrived)
    return None


def _is_equal(sent: Any, arrived: Any) -> bool:
    if isinstance(sent, str) and isinstance(arrived, _WRITTEN_AS_TEXT):
        return True  # It was the text of such a value, or it would not have been read as one.
    if isinstance(arrived, Decimal) and isinstance(sent, Decimal | float):
        return str(sent) == str(arrived) or (not arrived.is_nan() and Decimal(str(sent)) == arrived)
    if isinstance(sent, float) and isinstance(arrived, float) and math.isnan(sent):
        return math.isnan(arrived)
    if isinstance(sent, _BINARY) and isinstance(arrived, _BINARY):
        return bytes(sent) == bytes(arrived)
    return bool(sent == arrived)


def _moment(sent: Any, arrived: Any) -> None:
    if sent.tzinfo is not None and arrived.tzinfo is None:
        raise Unfit("would lose its time zone, which gives it no offset from UTC")
    # In the hour that a clock repeats, == is false between any two zones.
    if (sent if sent.utcoffset() is None else sent.replace(tzinfo=timezone(sent.utcoffset()))) != arrived:
        if sent.utcoffset() and sent.utcoffset() % timedelta(minutes=1):
            raise Unfit("has an offset from UTC with seconds, which JSON would round. Convert it to UTC")
        raise _changed(sent, arrived)


def require_spared(sent: Any, upgraded: Any) -> None:
    """An upgrade also sees the messages that need none."""
    try:
        require_same(sent, upgraded)
    except Unfit as unfit:
        raise Unfit("is changed by the upgrade, which has to leave today's fields as they are", unfit.path) from unfit
