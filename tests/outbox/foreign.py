"""Records as another team writes them."""

import json
from dataclasses import dataclass

from outbox.inbox.records import Record
from outbox.kafka import broker


@dataclass
class Reading:
    name: str
    number: int


def topic():
    return f"theirs-{broker.topic('readings')}"


def raw(value, key=None, headers=(), **fields):
    """A value that is not bytes or None is written as JSON."""
    value = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
    return Record(topic(), 0, 0, key, value, list(dict(headers).items()))._replace(**fields)


def reading(name, number, **fields):
    return raw({"name": name, "number": number}, **{"key": name.encode()} | fields)
