"""Verdicts on schemas, all from Apache's `avro` library."""

import json
from collections.abc import Mapping

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker
from avro.errors import AvroException

from stack.registry.errors import Code, Refusal

LEVELS = ("NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE")
DEFAULT_LEVEL = "BACKWARD"


def normalize(text: str) -> str:
    """One spelling for a valid schema, so that white space and the order of keys make no new version."""
    try:
        avro.schema.parse(text)
    # The parser lets built-in errors through when a schema's JSON has the wrong shape.
    except (AvroException, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise Refusal(Code.INVALID_SCHEMA, f"Invalid schema: {error}") from None
    return json.dumps(json.loads(text), sort_keys=True, separators=(",", ":"))


def conflicts(level: str, new: str, earlier: Mapping[int, str]) -> list[str]:
    """Why the level forbids a schema to follow the earlier versions. Empty if it does not."""
    versions = sorted(earlier)
    found = []
    for version in versions if level.endswith("_TRANSITIVE") else versions[-1:]:
        old = earlier[version]
        if level.startswith(("BACKWARD", "FULL")) and (reason := _unreadable(reader=new, writer=old)):
            found.append(f"The new schema cannot read version {version}: {reason}")
        if level.startswith(("FORWARD", "FULL")) and (reason := _unreadable(reader=old, writer=new)):
            found.append(f"Version {version} cannot read the new schema: {reason}")
    return found


def _unreadable(*, reader: str, writer: str) -> str | None:
    checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
    result = checker.get_compatibility(avro.schema.parse(reader), avro.schema.parse(writer))
    if not result.incompatibilities:
        return None
    kinds = {kind.name.upper() for kind in result.incompatibilities}
    return "; ".join(", ".join(sorted(part)) for part in (kinds, result.messages, result.locations))
