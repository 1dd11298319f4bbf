"""A job's arguments, stored as JSON and checked like the fields of an event."""

import inspect
from collections.abc import Callable, Set
from dataclasses import field, make_dataclass
from functools import cached_property
from typing import Any, get_type_hints

import msgspec

from outbox.conf import options
from outbox.errors import PermanentError
from outbox.messages import as_json, codecs
from outbox.messages.upgrades import Upgrade
from outbox.messages.values import Unfit
from outbox.runtime import callables

RESERVED = ("run_after", "key")


class Arguments:
    def __init__(self, function: Callable[..., Any], upgrade: Upgrade | None = None) -> None:
        self.upgrade = upgrade
        self._function, self._name = function, callables.name_of(function)
        self._signature = inspect.signature(function)
        for name, parameter in self._signature.parameters.items():
            if name in RESERVED:
                raise TypeError(f"Rename the parameter {name} of {self._name}: enqueue() has one of that name.")
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"A job's arguments are stored by name, so {self._name} cannot take {parameter}.")

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Raise TypeError or ValueError unless the job would be called with these very values."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"Invalid arguments for {self._name}: {error}") from None
        try:
            payload = codecs.encode_json(self.fields(**given), self.upgrade)
        except Unfit as unfit:
            raise ValueError(f"Invalid arguments: {unfit.within(self._name)}") from unfit.__cause__
        except as_json.FAULTS as error:
            raise ValueError(f"Invalid arguments for {self._name}: {error}") from error
        if len(payload) > (limit := options().max_payload_bytes):
            raise ValueError(f"The arguments of {self._name} take {len(payload):,} bytes, and the limit is {limit:,}.")
        return payload.decode()

    def decode(self, text: str) -> dict[str, Any]:
        try:
            upgraded = as_json.upgraded(text, self.upgrade)
            self._refuse_a_rename(msgspec.json.decode(upgraded, type=dict[str, msgspec.Raw]).keys())
            return dict(vars(as_json.read(upgraded, self.fields)))
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise PermanentError(f"The stored arguments no longer fit {self._name}: {error}") from error

    def _refuse_a_rename(self, stored: Set[str]) -> None:
        """Or the job would run with a default in place of the value that it was given."""
        wanted = self._signature.parameters.keys()
        if (gone := stored - wanted) and (lacking := wanted - stored):
            raise ValueError(
                f"they have {', '.join(sorted(gone))} and lack {', '.join(sorted(lacking))}. "
                f"Give the job an upgrade= that renames or drops the first, and retry it."
            )

    @cached_property
    def fields(self) -> Any:
        """Made on first use, since an annotation can name a class that is defined further down."""
        try:
            hints = get_type_hints(self._function, include_extras=True)
        except NameError as unknown:
            raise Unfit(f"has a type that its module does not define at run time: {unknown}") from unknown
        fields = [(name, hints.get(name, Any), _default(it)) for name, it in self._signature.parameters.items()]
        return make_dataclass(self._name, fields, kw_only=True)


def _default(parameter: inspect.Parameter) -> Any:
    return field() if parameter.default is parameter.empty else field(default_factory=lambda: parameter.default)
