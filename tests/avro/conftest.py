import sys
import uuid
from importlib import import_module, invalidate_caches
from io import StringIO
from textwrap import dedent

import pytest
from django.core.management import call_command

from outbox.inbox import consumers
from outbox.messages import events, flows
from tests.avro.their_registry import Registry
from tests.avro.their_topic import Topic

PREAMBLE = """
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated
from uuid import UUID

from outbox import Event
from outbox.avro import Digits

Money = Annotated[Decimal, Digits(precision=18, scale=2)]
record = dataclass(frozen=True, kw_only=True)

@record
class Base(Event, aggregate="sale", key="name"):
    name: str = "a"
"""


class Package:
    """A package of messages that a test rewrites as a developer would."""

    def __init__(self, folder):
        self.folder = folder
        self.name = folder.name
        folder.mkdir()
        (folder / "__init__.py").touch()

    def write(self, source, module="sales"):
        for old in self.folder.glob("[a-z]*.py"):
            old.unlink()
            del sys.modules[f"{self.name}.{old.stem}"]
        for key in [key for key, kind in events.registry.items() if kind.__module__.startswith(self.name)]:
            del events.registry[key]
        (self.folder / f"{module}.py").write_text(PREAMBLE + dedent(source))
        invalidate_caches()
        return import_module(f"{self.name}.{module}")

    def sold(self, *fields, line="sku: str"):
        """Define the message Sold with these fields, and a record Line for it to use."""
        body = "; ".join(fields) or "pass"
        return self.write(f"@record\nclass Line: {line}\n@record\nclass Sold(Base): {body}\n").Sold

    def schemas(self, action):
        output = StringIO()
        call_command("schemas", action, stdout=output)
        return output.getvalue()


@pytest.fixture
def configure(settings):
    def change(**options):
        settings.OUTBOX = settings.OUTBOX | options

    return change


@pytest.fixture
def package(tmp_path, monkeypatch, configure):
    package = Package(tmp_path / f"messages_{uuid.uuid4().hex[:8]}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Two edits in one second would share their bytecode.
    configure(AVRO_PACKAGE=package.name, SCHEMAS_DIR=tmp_path / "json")
    registries = [(registry, dict(registry)) for registry in (consumers.registry, events.registry, flows.registry)]
    yield package
    for registry, before in registries:
        registry.clear()
        registry.update(before)


@pytest.fixture
def topic():
    before = [(registry, dict(registry)) for registry in (consumers.registry, flows.registry)]
    yield Topic()
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.fixture
def theirs(configure):
    with Registry() as registry:
        configure(SCHEMA_REGISTRY_URL=registry.url)
        yield registry
