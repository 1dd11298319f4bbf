"""A folder of versions, each in a file `NUMBER-FINGERPRINT` that never changes."""

import json
import re
from pathlib import Path
from typing import Any

from outbox.messages.avro.schemas import SchemaError, fingerprint

Version = dict[str, Any]

_STEM = re.compile(r"(?P<number>[0-9]+)-(?P<fingerprint>[0-9a-f]+)")


def folders(root: Path, suffix: str) -> set[str]:
    return {path.parent.name for path in root.glob(f"*/*{suffix}")}


def load(folder: Path, suffix: str) -> list[Version]:
    numbered = sorted(map(_version, folder.glob(f"*{suffix}")), key=lambda pair: pair[0])
    if [number for number, _ in numbered] != list(range(1, len(numbered) + 1)):
        raise SchemaError(
            f"The versions in {folder} have a gap or share a number. Restore a deleted one from version control; "
            "after a merge, delete your own and run `manage.py schemas save` again."
        )
    return [version for _, version in numbered]


def save(folder: Path, suffix: str, number: int, version: Version) -> Path:
    path = folder / f"{number}-{fingerprint(version)}{suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(version, indent=2) + "\n")
    return path


def summary(faults: dict[str, list[str]]) -> list[str]:
    """One line for each fault, from the faults against each version."""
    found: dict[str, list[str]] = {}
    for version, its_faults in faults.items():
        for fault in its_faults:
            found.setdefault(fault, []).append(version)
    return [f"Against version {', '.join(versions)}: {fault}" for fault, versions in found.items()]


def _version(path: Path) -> tuple[int, Version]:
    # A search and replace across the project would otherwise rename a field in its history too, and pass.
    edited = SchemaError(f"{path} was edited, and a saved version never changes. Restore it from version control.")
    try:
        version = json.loads(path.read_bytes())
    except ValueError as error:
        raise edited from error
    named = _STEM.fullmatch(path.stem)
    if not named or named["fingerprint"] != fingerprint(version):
        raise edited
    return int(named["number"]), version
