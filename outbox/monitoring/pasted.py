"""Finds an id in what a person has pasted: from a mail, a chat or a list that shows only its start."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import CharField, Q, QuerySet, TextField, UUIDField

MAX_LENGTH = 500
MAX_READINGS = 24  # Each costs a query or two.
SHORT_ID = 8
_SHORT_ID = re.compile(r"\b[0-9a-f]{8}\b", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_START_OF_A_UUID = re.compile(r"[0-9a-f][0-9a-f-]*", re.IGNORECASE)
_PUNCTUATION = " #.,;:!?\"'`()<>[]{}*/\u2026\u2018\u2019\u201c\u201d\u200b"


def readings(pasted: str) -> list[str]:
    """What it may mean, the most literal first."""
    whole = pasted.replace("\0", "").strip()[:MAX_LENGTH]
    line = " ".join(whole.split())
    words = [word for part in re.split(r"[\s:#=/,]+", line) if (word := part.strip(_PUNCTUATION))]
    joined = "".join(whole.split())  # A mail may have wrapped it.
    found = [
        whole,
        line.strip(_PUNCTUATION),
        *_UUID.findall(joined),
        re.split(r"[:#=]", line, maxsplit=1)[-1].strip(_PUNCTUATION),
        *(word for word in words if len(word) >= SHORT_ID and _START_OF_A_UUID.fullmatch(word)),
        *_SHORT_ID.findall(line),
        joined.strip(_PUNCTUATION),
        *(word for word in words if re.search(r"\d", word)),
        *words[-1:],
    ]
    spellings = dict.fromkeys(it for text in found for it in (text, text.lower(), text.upper()) if it)
    return list(spellings)[:MAX_READINGS]


def conditions(rows: QuerySet[Any], fields: list[str], pasted: str) -> Iterator[Q]:
    """One for each reading, which an index on each field can serve."""
    meta = rows.model._meta
    lookups = [f"{name[1:]}__startswith" if name[0] == "^" else name.lstrip("=") for name in fields]
    columns = {name: meta.pk if name == "pk" else meta.get_field(name) for name in lookups if "__" not in name}
    # Beside any other kind of id, `7` is that id, and not the start of a UUID.
    only_uuids = all(isinstance(columns.get(name), UUIDField) for name in lookups)
    for place, text in enumerate(readings(pasted)):
        exact, partly = Q(), Q()
        ends = _range(text) if len(text) >= SHORT_ID or (only_uuids and place == 0) else None
        for name in lookups:
            if isinstance(column := columns.get(name), UUIDField):
                partly |= Q(**{f"{name}__range": ends}) if ends else Q()
                continue
            with suppress(ValueError, ValidationError):  # Such as a word for a number.
                rows.filter(**{name: text})
                exact |= Q(**{name: text})
            if ends and isinstance(column, CharField | TextField):
                start = str(ends[0])[: min(SHORT_ID, len(text.replace("-", "")))]
                partly |= Q(**{f"{name}__range": tuple(map(str, ends)), f"{name}__startswith": start})
        yield from filter(None, (exact, partly))


def best(rows: QuerySet[Any], fields: list[str], pasted: str) -> Q:
    """The condition for the first reading that any of the rows has. It matches nothing if there is none."""
    return next((it for it in conditions(rows, fields, pasted) if rows.filter(it).exists()), Q(pk__in=[]))


def _range(start: str) -> tuple[UUID, UUID] | None:
    if _START_OF_A_UUID.fullmatch(start):
        with suppress(ValueError):
            digits = start.replace("-", "")
            return UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))
    return None
