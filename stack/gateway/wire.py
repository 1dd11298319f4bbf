"""Stripe's wire format: form-encoded parameters in, JSON objects and errors out."""

import re
import secrets
import time
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Reply:
    status: int
    body: Json
    replayed: bool = False
    lost: bool = False


class Refusal(Exception):
    """An error in Stripe's shape."""

    def __init__(self, status: int, message: str, *, type: str = "invalid_request_error", **details: Any) -> None:
        super().__init__(message)
        self.reply = Reply(status, {"error": {"type": type, "message": message, **details}})


def new_object(kind: str, prefix: str) -> Json:
    return {"id": f"{prefix}_{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}


def decode_form(text: str) -> Json:
    """Turn `a=1&b[c]=2&d[0]=3` into `{"a": "1", "b": {"c": "2"}, "d": ["3"]}`."""
    params: Json = {}
    for name, value in parse_qsl(text, keep_blank_values=True):
        nested = re.fullmatch(r"(\w+)\[([^\[\]]*)\]", name)
        if not nested:
            params[name] = value
            continue
        name, key = nested.groups()
        is_list = name != "metadata" and (key == "" or key.isdigit())
        container = params.setdefault(name, [] if is_list else {})
        if is_list and isinstance(container, list):
            container.append(value)
        elif not is_list and isinstance(container, dict):
            container[key] = value
        else:
            raise Refusal(400, f"Invalid {name}", param=name)
    return params


def validate(params: Json, shape: type[T]) -> T:
    try:
        return msgspec.convert(params, shape, strict=False)
    except msgspec.ValidationError as error:
        message = str(error)
        details = {}
        if field := re.search(r"(?:field `|at `\$\.)(\w+)", message):
            details["param"] = field[1]
        for words, code in (("unknown field", "parameter_unknown"), ("missing required", "parameter_missing")):
            if words in message:
                details["code"] = code
        raise Refusal(400, message, **details) from None
