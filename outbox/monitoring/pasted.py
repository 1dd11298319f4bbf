"""Finds an id in what a person has pasted: from a mail, a chat or a list that shows only its start."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet, UUIDField

MAX_LENGTH = 500
SHORT_ID = 8
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_START_OF_A_UUID = re.compile(r"[0-9a-f][0-9a-f-]*", re.IGNORECASE)
_PUNCTUATION = " #.,;:!?\"'`()<>[]{}*/\u2026\u2018\u2019\u201c\u201d\u200b"


def readings(pasted: str) -> list[str]:
    """What it may mean, the most literal first."""
    whole = pasted.replace("\0", "").strip()[:MAX_LENGTH]
    line = " ".join(whole.split())
    words = [word for part in re.split(r"[\s:#=/]+", line) if (word := part.strip(_PUNCTUATION))]
    found = [
        whole,
        line.strip(_PUNCTUATION),
        *_UUID.findall("".join(whole.split())),  # A mail may have wrapped it.
        re.split(r"[:#=]", line, maxsplit=1)[-1].strip(_PUNCTUATION),
        *(word for word in words if len(word) >= SHORT_ID and _START_OF_A_UUID.fullmatch(word)),
        *words[-1:],
    ]
    return list(dict.fromkeys(it for text in found for it in (text, text.lower(), text.upper()) if it))


def conditions(rows: QuerySet[Any], fields: list[str], pasted: str) -> Iterator[Q]:
    """One for each reading, which an index on each field can serve."""
    for place, text in enumerate(readings(pasted)):
        exact, partly = Q(), Q()
        ends = _range(text) if place == 0 or len(text) >= SHORT_ID else None
        for field in fields:
            if "__" in field:
                exact |= Q(**{field: text})
            elif isinstance(rows.model._meta.get_field(field), UUIDField):
                partly |= Q(**{f"{field}__range": ends}) if ends else Q()
            else:
                exact |= Q(**{field: text})
                if ends and len(text) >= SHORT_ID:
                    start = str(ends[0])[: min(SHORT_ID, len(text.replace("-", "")))]
                    partly |= Q(**{f"{field}__range": tuple(map(str, ends)), f"{field}__startswith": start})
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
