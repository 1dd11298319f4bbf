"""Reads request bodies, so that no view meets a value that PostgreSQL, Kafka or arithmetic would choke on."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import IO, Any

from django.conf import settings
from rest_framework.exceptions import ParseError, ValidationError
from rest_framework.parsers import BaseParser

from config.api.problems import BodyTooLarge

MAX_DEPTH = 16
MAX_DIGITS = 40  # Turning 1e999999999 into an integer would occupy a core for hours.
TOO_DEEP = f"The body is nested more than {MAX_DEPTH} levels deep."
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class StrictJSONParser(BaseParser):
    """Gives a JSON object with storable text and finite numbers. Fractions are exact `Decimal`s, never floats."""

    media_type = "application/json"

    def parse(
        self, stream: IO[bytes], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        body = stream.read(settings.DATA_UPLOAD_MAX_MEMORY_SIZE + 1)
        if len(body) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            raise BodyTooLarge
        try:
            document = json.loads(body, parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_object)
        except json.JSONDecodeError as error:
            raise ParseError(f"The body is not valid JSON. {error}.") from None
        except UnicodeDecodeError as error:
            raise ParseError(f"The body is not valid UTF-8 at byte {error.start}.") from None
        except RecursionError:
            raise ParseError(TOO_DEEP) from None
        except (ValueError, ArithmeticError):
            raise ParseError(f"The body has a number of more than {MAX_DIGITS} digits.") from None
        if not isinstance(document, dict):
            raise ParseError("The body must be a JSON object.")
        _check(document, depth=1)
        return document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for name, value in pairs:
        if name in members:
            raise ParseError(f"The name {name[:64]!r} appears twice in one object.")
        if UNSTORABLE.search(name):
            raise ParseError(f"The name {name[:64]!r} has a NUL or a lone surrogate.")
        members[name] = value
    return members


def _check(value: Any, depth: int) -> None:
    if isinstance(value, str):
        if UNSTORABLE.search(value):
            raise ValidationError("Text cannot contain a NUL or a lone surrogate.", "invalid_text")
    elif isinstance(value, int | Decimal):
        number = Decimal(value)
        if not number.is_finite() or abs(number.adjusted()) >= MAX_DIGITS:
            raise ValidationError(f"A number must be finite, with at most {MAX_DIGITS} digits.", "invalid_number")
    elif value is not None:
        if depth > MAX_DEPTH:
            raise ParseError(TOO_DEEP)
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                _check(inner, depth + 1)
            except ValidationError as error:
                raise ValidationError({key: error.detail}) from None  # type: ignore[dict-item]
