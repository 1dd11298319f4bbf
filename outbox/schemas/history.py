"""Today's messages and jobs beside their saved versions, in `SCHEMAS_DIR/AGGREGATE.TYPE/` and `SCHEMAS_DIR/job.NAME/`.

A version holds where a message goes and, for JSON, its fields. An Avro message has its fields in `avro_history`,
and the rest beside them, in `route/`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, is_dataclass
from importlib import import_module
from pathlib import Path
from urllib.parse import quote

from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from outbox.conf import options
from outbox.jobs import declaring
from outbox.kafka import streams
from outbox.messages import codecs, events
from outbox.messages.avro.schemas import SchemaError
from outbox.messages.events import BaseMessage
from outbox.messages.upgrades import Upgrade
from outbox.messages.values import Unfit
from outbox.schemas import changes, shapes, trials, versions
from outbox.schemas.shapes import Shape
from outbox.schemas.versions import Version

SUFFIX = ".json"
_ROUTE = ("aggregate", "topic", "key")


@dataclass
class History:
    name: str
    folder: Path
    former_folders: list[Path]  # Those of the names under `was`.
    today: Version
    shape: Shape | None  # None if a codec decides, or if there is only a key.
    upgrade: Upgrade | None
    was: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.versions = versions.load(self.folder, SUFFIX)

    @property
    def saved(self) -> bool:
        return self.versions[-1:] == [self.today]

    @property
    def is_protected(self) -> bool:
        return (
            self.today["format"] == "avro"
            or bool(self.versions)
            or any(folder.exists() for folder in self.former_folders)
        )

    def save(self) -> Path:
        return versions.save(self.folder, SUFFIX, len(self.versions) + 1, self.today)

    def problems(self) -> list[str]:
        """Against every version, since a topic, a parked message or a timer can hold one of any age."""
        earlier = {
            f"{number} of {version.get('type') or version['job']}": version
            for folder in self.former_folders
            for number, version in enumerate(versions.load(folder, SUFFIX), 1)
        }
        earlier |= {str(number): version for number, version in enumerate(self.versions, 1)}
        if not self.saved:
            earlier["today"] = self.today  # An upgrade has to let those through too.
        successors = [*list(earlier.values())[1:], self.today]
        return versions.summary(
            {
                label: [*self.moves_since(version), *self._field_faults(version, successor)]
                for (label, version), successor in zip(earlier.items(), successors, strict=True)
            }
        )

    def moves_since(self, version: Version) -> Iterator[str]:
        if (name := version.get("type")) not in (self.today.get("type"), *self.was):
            yield f'{self.name} had the type {name}, whose messages would be passed over. Give it was=["{name}"].'
        for part in _ROUTE:
            before, now = version.get(part), self.today.get(part)
            if before != now and not (part == "key" and self._has_renamed_its_key(version)):
                earlier = f'{part}="{before}"' if before else "it without a topic"
                yield (
                    f"{self.name} has changed its {part} from {before or 'none'} to {now or 'none'}, so its messages "
                    f"would not follow the earlier ones, or not be read. Write {earlier} again. "
                    f"To move, add a class of another name, and keep this one until its messages are handled."
                )

    def _has_renamed_its_key(self, version: Version) -> bool:
        before, now = version["key"], self.today["key"]
        if self.shape is None:
            return False
        as_today = {before if name == now else name: shape for name, shape in self.shape["fields"].items()}
        old = version.get("value") or {"fields": as_today}
        return trials.moves(old, self.upgrade, before, now, avro=version["format"] == "avro")

    def _field_faults(self, version: Version, successor: Version) -> list[str]:
        if version["format"] == "tombstone" and self.today["format"] != "tombstone":
            return [f"{self.name} was a tombstone, so its old messages have no value. Write tombstone=True again."]
        if not ((old := version.get("value")) and self.shape):
            return []
        verdict = trials.judge(old, self.shape, self.upgrade, self.name)
        following = successor.get("value") or self.shape
        # A field that went in one version is unrelated to one that came in a later version.
        renamed = any(fault.is_rename for fault in changes.faults(old, following, self.name))
        if verdict.doubt:
            self.notes.append(verdict.doubt)
        if not self.saved and successor is self.today and changes.faults(self.shape, old, self.name):
            self.notes.append(
                f"The previous release would refuse or misread a new {self.name}. Deploy its readers first."
            )
        return [fault.text for fault in verdict.faults if renamed or not fault.is_rename]


def root() -> Path:
    return Path(getattr(settings, "BASE_DIR", ""), options().schemas_dir).absolute()


def load(*, only_avro: bool) -> list[History]:
    if not only_avro:
        autodiscover_modules("events")
        if urls := getattr(settings, "ROOT_URLCONF", None):
            import_module(urls)  # A message that only a view publishes is declared by now.
    found = [] if only_avro else list(map(_of_job, declaring.registry.values()))
    for kind in list(events.registry.values()):
        if (codecs.is_avro(kind) or not only_avro) and not kind.__module__.startswith("outbox."):
            own = avro_folders(kind)[0] if codecs.is_avro(kind) else _folder(kind, kind._type)
            # A JSON class with subclasses may be published too, and saving it harms nobody.
            if own.exists() or not is_base(kind) or (_format(kind) == "json" and is_dataclass(kind)):
                found.append(_of_message(kind))
    return sorted(found, key=lambda history: history.folder)


def avro_root() -> Path:
    return Path(import_module(options().avro_package).__path__[0]) / "schemas"


def avro_folders(kind: type[BaseMessage]) -> list[Path]:
    """Its own, and then those of its other names."""
    return [avro_root() / name for name in events.record_names(kind) if name.isidentifier()]


def losses(histories: list[History]) -> list[str]:
    """What is wrong with each saved message and job that nothing declares any more."""
    found = []
    claimed = {folder.name for it in histories for folder in (it.folder, *it.former_folders)}
    for name in sorted(versions.folders(root(), SUFFIX) - claimed):
        last = versions.load(root() / name, SUFFIX)[-1]
        called = last.get("type") or last["job"]
        unsaved = [it for it in histories if not it.versions and it.today.keys() & {"job"} == last.keys() & {"job"}]
        namesakes = [it for it in unsaved if called in (it.today.get("type"), *it.was)]
        if moved := [fault for it in namesakes for fault in it.moves_since(last)]:
            found += moved
            continue
        heirs = [it.name for it in unsaved if it.today.get("aggregate") == last.get("aggregate")]
        found.append(
            f"{called} is deleted or renamed, and what is stored under that name would never be handled. "
            f'If it is now {" or ".join(heirs) or "called something else"}, give that was=["{called}"]. '
            f"If nothing sends or holds it any more, retire it by deleting {root() / name}."
        )
    return found


def is_base(kind: type[BaseMessage]) -> bool:
    """A real message may have a tombstone, or a class with a codec, for its only heir."""
    heirs = events.subclasses(kind)
    return any(not is_dataclass(kind) or _format(heir) == _format(kind) or is_base(heir) for heir in heirs)


def _format(kind: type[BaseMessage]) -> str:
    meta = kind._meta
    return "tombstone" if meta.tombstone else "codec" if meta.codec else "avro" if codecs.is_avro(kind) else "json"


def _folder(kind: type[BaseMessage], name: str) -> Path:
    return root() / quote(f"{kind._meta.stream.removeprefix(streams.NAMED)}.{name}", safe="")


def _of_message(kind: type[BaseMessage]) -> History:
    meta, format = kind._meta, _format(kind)
    shape = _shape(kind.__name__, lambda: kind) if format in ("json", "avro") and is_dataclass(kind) else None
    topic = meta.topic if streams.is_named(meta.stream) else ""
    today = {"type": kind._type, "aggregate": meta.aggregate, "topic": topic, "key": meta.key, "format": format}
    today |= {"value": shape} if format == "json" and shape else {}
    folders = [_folder(kind, name) for name in dict.fromkeys([kind._type, *kind._was])]
    if format == "avro":
        folders[:0] = [folder / "route" for folder in avro_folders(kind)]
    return History(kind.__name__, folders[0], folders[1:], today, shape, meta.upgrade, kind._was)


def _of_job(task: declaring.Task) -> History:
    own, *former = (root() / quote(f"job.{name}", safe="") for name in (task.name, *task.was))
    shape = _shape(task.name, lambda: task.arguments.fields)
    today = {"job": task.name, "format": "json", "value": shape}
    return History(task.name, own, former, today, shape, task.arguments.upgrade)


def _shape(name: str, kind: Callable[[], type]) -> Shape:
    try:
        return shapes.of(kind())
    except (TypeError, NameError, Unfit) as error:
        raise SchemaError(f"{name} has a field whose type cannot be stored: {error}") from error
