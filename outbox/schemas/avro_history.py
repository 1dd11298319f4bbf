"""Today's schemas beside their committed versions, in `PACKAGE/schemas/MESSAGE/NUMBER-FINGERPRINT.avsc`."""

import pkgutil
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from outbox.conf import options
from outbox.messages import codecs, events
from outbox.messages.avro.schemas import SchemaError, derive
from outbox.messages.upgrades import Upgrade
from outbox.schemas import compatibility, shapes, trials, versions
from outbox.schemas.history import avro_folders, avro_root, is_base
from outbox.schemas.versions import Version

SUFFIX = ".avsc"


@dataclass
class History:
    folder: Path
    former_folders: list[Path]  # Those of the names under `was`.
    today: Version
    upgrade: Upgrade | None
    notes: list[str] = field(default_factory=list)
    is_upgraded: bool = False  # Whether only the upgrade reads some version, which a registry cannot know.

    def __post_init__(self) -> None:
        self.versions = versions.load(self.folder, SUFFIX)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def saved(self) -> bool:
        return self.versions[-1:] == [self.today]

    @property
    def is_protected(self) -> bool:
        return bool(self.versions) or any(folder.exists() for folder in self.former_folders)

    def problems(self) -> list[str]:
        mode = options().schema_compatibility
        own = self.versions[:-1] if self.saved else self.versions
        earlier = [
            (f"{number} of {folder.name}", version | {"name": self.name})
            for folder in self.former_folders
            for number, version in enumerate(versions.load(folder, SUFFIX), 1)
        ] + [(str(number), version) for number, version in enumerate(own, 1)]
        found = {}
        successors = dict(zip(dict(earlier), [*(version for _, version in earlier[1:]), self.today], strict=False))
        for label, version in earlier if mode.endswith("_TRANSITIVE") else earlier[-1:]:
            faults = compatibility.breaks(version, self.today, mode)
            # A field that went in one version is unrelated to one that came in a later version.
            if compatibility.renames(version, successors[label]):
                faults += compatibility.renames(version, self.today)
            found[label] = self._despite_the_upgrade(version, faults) if faults else []
        return versions.summary(found | {"today": [fault.text for fault in self._judge(self.today).faults]})

    def save(self) -> Path:
        return versions.save(self.folder, SUFFIX, len(self.versions) + 1, self.today)

    def _despite_the_upgrade(self, version: Version, faults: list[str]) -> list[str]:
        verdict = self._judge(version)
        if not verdict.is_upgraded:  # It is there for the sake of another version.
            return faults
        self.is_upgraded = True
        if verdict.doubt:
            self.notes.append(verdict.doubt)
        if not self.saved:
            self.notes.append(
                f"An earlier release would refuse or misread a new {self.name}. Deploy its readers first."
            )
        return [fault.text for fault in verdict.faults]

    def _judge(self, version: Version) -> trials.Verdict:
        return trials.judge(shapes.of_avro(version), shapes.of_avro(self.today), self.upgrade, self.name, avro=True)


def load() -> list[History]:
    """The history of each message in the package that `AVRO_PACKAGE` names."""
    name = options().avro_package
    try:
        paths = import_module(name).__path__
    except (ImportError, AttributeError, ValueError) as error:
        raise SchemaError(f"OUTBOX['AVRO_PACKAGE'] has to name the package of your messages: {error}") from error
    for module in pkgutil.walk_packages(paths, f"{name}."):
        import_module(module.name)
    root = avro_root()
    committed = versions.folders(root, SUFFIX)
    histories: dict[str, History] = {}
    for kind in filter(codecs.is_avro, list(events.registry.values())):
        if kind.__name__ in histories:
            raise SchemaError(f"Two messages are named {kind.__name__}, and they would share a subject. Rename one.")
        if kind.__name__ in committed or not is_base(kind):
            own, *former = avro_folders(kind)
            histories[kind.__name__] = History(own, former, derive(kind, name).schema, kind._meta.upgrade)
    claimed = {folder.name for it in histories.values() for folder in (it.folder, *it.former_folders)}
    if gone := sorted(committed - claimed):
        raise SchemaError(
            f"{', '.join(gone)}: deleted or renamed, and consumers know a message by its name. Put the class back, or "
            f'give its successor was=["{gone[0]}"]. '
            f"If nothing sends or reads it any more, retire it by deleting its folder in {root}."
        )
    return sorted(histories.values(), key=lambda history: history.name)
