"""What would break between two versions of a schema, field by field."""

import json
from collections.abc import Iterator
from typing import Any

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from avro.schema import ArraySchema, EnumSchema, RecordSchema, Schema, UnionSchema

_NEW_FIELD = "Change it back and add a new field with a default beside it, or convert old values in upgrade=."


def breaks(old: dict[str, Any], new: dict[str, Any], mode: str) -> list[str]:
    """Backward, new consumers must read old messages; forward, old consumers must read new ones."""
    before, after = _parse(old), _parse(new)
    found: list[str] = []
    if not mode.startswith("FORWARD"):
        found += _faults(before, after, new["name"], backward=True)
    if not mode.startswith("BACKWARD"):
        found += _faults(before, after, new["name"], backward=False)
    return list(dict.fromkeys(found))


def renames(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Avro accepts the renaming of a field that has a default, and consumers then get the default for every value."""
    return list(_renames(_parse(old), _parse(new), new["name"]))


def _faults(old: Schema, new: Schema, path: str, *, backward: bool) -> Iterator[str]:
    reader, writer = (new, old) if backward else (old, new)
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)  # type: ignore[no-untyped-call]
    refused = verdict.compatibility is SchemaCompatibilityType.incompatible
    old_core, new_core = _core(old), _core(new)
    # The library's locations are indexes that stop at a union, so descend to the fields that are to blame.
    inner: list[str] = []
    if isinstance(old_core, RecordSchema) and isinstance(new_core, RecordSchema):
        inner += _field_faults(old_core, new_core, path, backward=backward)
    yield from inner
    # To the library, all decimals are the same bytes, and a timestamp is any long.
    if (refused and not inner) or _meaning(old_core) != _meaning(new_core):
        yield f"{path} was {_describe(old)} and is now {_describe(new)}. {_NEW_FIELD}"


def _field_faults(old: RecordSchema, new: RecordSchema, path: str, *, backward: bool) -> Iterator[str]:
    before, after = old.fields_dict, new.fields_dict
    for name, field in (after if backward else before).items():
        if name in before and name in after:
            yield from _faults(before[name].type, after[name].type, f"{path}.{name}", backward=backward)
        elif field.has_default:
            continue
        elif backward:
            yield f"{path}.{name} is missing from old messages and has no default. Give it one."
        else:
            yield f"{path}.{name} was removed or renamed, and old consumers need it. Put it back."


def _renames(old: Schema, new: Schema, path: str) -> Iterator[str]:
    if not (isinstance(old, RecordSchema) and isinstance(new, RecordSchema)):
        return
    added = [field for field in new.fields if field.name not in old.fields_dict and field.has_default]
    for field in old.fields:
        if kept := new.fields_dict.get(field.name):
            yield from _renames(_core(field.type), _core(kept.type), f"{path}.{field.name}")
        elif twins := [it.name for it in added if _describe(_core(it.type)) == _describe(_core(field.type))]:
            yield (
                f"{path}.{field.name} seems to be renamed to {twins[0]}, so consumers would get a default in place "
                "of its value. Keep the name, or move the value in upgrade=. If the two are unrelated, save the "
                "removal as a version of its own."
            )


def _parse(schema: dict[str, Any]) -> Schema:
    return avro.schema.parse(json.dumps(schema))


def _core(schema: Schema) -> Schema:
    """What is inside any arrays and optionals."""
    if isinstance(schema, UnionSchema):
        return _core(next(branch for branch in schema.schemas if branch.type != "null"))
    return _core(schema.items) if isinstance(schema, ArraySchema) else schema


def _meaning(schema: Schema) -> list[object]:
    return [schema.get_prop(name) for name in ("logicalType", "precision", "scale")]


def _describe(schema: Schema) -> str:
    if isinstance(schema, UnionSchema):
        return " or ".join(sorted(map(_describe, schema.schemas), key=lambda name: name == "null"))
    if isinstance(schema, ArraySchema):
        return f"array of {_describe(schema.items)}"
    if isinstance(schema, EnumSchema):
        return f"{schema.name}({', '.join(schema.symbols)})"
    if isinstance(schema, RecordSchema):
        return str(schema.name)
    logical_type, precision, scale = _meaning(schema)
    return f"decimal({precision}, {scale})" if logical_type == "decimal" else str(logical_type or schema.type)
