"""`was` and `upgrade`, with which today's classes and jobs read what earlier ones have stored."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db import Error as DatabaseError

from outbox.errors import Unavailable
from outbox.runtime import callables

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


class UpgradeFailed(ValueError):
    pass


def former_names(was: str | Iterable[str], owner: str) -> tuple[str, ...]:
    names = tuple(was) if isinstance(was, Iterable) and not isinstance(was, str) else (was,)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise TypeError(f'Give the earlier names of {owner} as text, such as was=["Old{owner}"], not {was!r}.')
    return tuple(name.strip() for name in names)


def require_usable(upgrade: object, owner: str) -> None:
    if upgrade is not None and (not callable(upgrade) or callables.deferral(upgrade)):
        raise TypeError(f"The upgrade of {owner} has to be a plain function from a dict of fields to another.")


def apply(upgrade: Upgrade | None, fields: Any) -> Any:
    """What is no record at all is left for the decoder to refuse."""
    if upgrade is None or not isinstance(fields, dict):
        return fields
    try:
        upgraded = upgrade(fields)
    except (Unavailable, DatabaseError):
        raise
    except Exception as error:
        raise UpgradeFailed(f"its upgrade raised {error!r}") from error
    if not isinstance(upgraded, dict):
        raise UpgradeFailed(f"its upgrade has to return the dict of fields, not {type(upgraded).__name__}")
    return upgraded
