"""Today's schemas beside their committed versions, in `PACKAGE/schemas/MESSAGE/NUMBER-FINGERPRINT.avsc`."""

import json
import pkgutil
import re
from dataclasses import dataclass, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from outbox import codecs, events
from outbox.avro import compatibility
from outbox.avro.schemas import SchemaError, derive, fingerprint
from outbox.conf import options

_FILE_NAME = re.compile(r"(?P<number>[0-9]+)-(?P<fingerprint>[0-9a-f]+)\.avsc")


@dataclass(frozen=True)
class History:
    folder: Path
    today: dict[str, Any]
    versions: list[dict[str, Any]]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def saved(self) -> bool:
        return self.versions[-1:] == [self.today]

    def problems(self, mode: str) -> list[str]:
        earlier = list(enumerate(self.versions[:-1] if self.saved else self.versions, 1))
        found: dict[str, list[str]] = {}
        for number, version in earlier if mode.endswith("_TRANSITIVE") else earlier[-1:]:
            faults = compatibility.breaks(version, self.today, mode)
            if number == len(earlier):
                faults += compatibility.renames(version, self.today)
            for fault in faults:
                found.setdefault(fault, []).append(str(number))
        return [f"Against version {', '.join(numbers)}: {fault}" for fault, numbers in found.items()]

    def save(self) -> Path:
        path = self.folder / f"{len(self.versions) + 1}-{fingerprint(self.today)}.avsc"
        self.folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.today, indent=2) + "\n")
        return path


def load() -> list[History]:
    """The history of each message in the package that `AVRO_PACKAGE` names."""
    name = options().avro_package
    try:
        paths = import_module(name).__path__
    except (ImportError, AttributeError, ValueError) as error:
        raise SchemaError(f"OUTBOX['AVRO_PACKAGE'] has to name the package of your messages: {error}") from error
    for module in pkgutil.walk_packages(paths, f"{name}."):
        import_module(module.name)
    root = Path(paths[0]) / "schemas"
    committed = {path.parent.name for path in root.glob("*/*.avsc")}
    kinds = [kind for kind in events.registry.values() if codecs.is_avro(kind)]
    bases = {kind for kind in kinds if kind.__name__ not in committed and _is_base(kind)}
    histories: dict[str, History] = {}
    for kind in kinds:
        if kind.__name__ in histories:
            raise SchemaError(f"Two messages are named {kind.__name__}, and they would share a subject. Rename one.")
        if kind not in bases:
            folder = root / kind.__name__
            histories[kind.__name__] = History(folder, derive(kind, name).schema, _versions(folder))
    if gone := sorted(committed - histories.keys()):
        raise SchemaError(
            f"{', '.join(gone)}: deleted or renamed, and consumers know a message by its name. Put the class back. "
            f"If nothing sends or reads it any more, retire it by deleting its folder in {root}."
        )
    return sorted(histories.values(), key=lambda history: history.name)


def _is_base(kind: type[events.BaseMessage]) -> bool:
    is_abstract = not is_dataclass(kind)  # A real message may have a tombstone for its only heir.
    return any(is_abstract or codecs.is_avro(heir) or _is_base(heir) for heir in events.subclasses(kind))


def _versions(folder: Path) -> list[dict[str, Any]]:
    numbered = sorted(map(_version, folder.glob("*.avsc")), key=lambda pair: pair[0])
    if [number for number, _ in numbered] != list(range(1, len(numbered) + 1)):
        raise SchemaError(
            f"The versions in {folder} have a gap or share a number. Restore a deleted one from version control; "
            "after a merge, delete your own and run `manage.py schemas save` again."
        )
    return [schema for _, schema in numbered]


def _version(path: Path) -> tuple[int, dict[str, Any]]:
    # A search and replace across the project would otherwise rename a field in its history too, and pass.
    edited = SchemaError(f"{path} was edited, and a saved version never changes. Restore it from version control.")
    try:
        schema = json.loads(path.read_bytes())
    except ValueError as error:
        raise edited from error
    named = _FILE_NAME.fullmatch(path.name)
    if not named or named["fingerprint"] != fingerprint(schema):
        raise edited
    return int(named["number"]), schema
