"""The rules of schemas, subjects and levels. Each call runs inside one transaction of the store."""

import re
from dataclasses import dataclass
from typing import Any

from stack.registry import compatibility
from stack.registry.errors import Code, Refusal
from stack.registry.store import Store, Version

Json = dict[str, Any]

GLOBAL = ""  # The global level is kept under a name that no subject can have.
NUMBER = re.compile(r"[1-9][0-9]{0,9}")


@dataclass(frozen=True)
class Call:
    store: Store
    query: dict[str, str]
    body: Json

    def types(self) -> list[str]:
        return ["AVRO"]

    def schema(self, id: str) -> Json:
        return {"schema": self._uses(id)[0].schema}

    def schema_subjects(self, id: str) -> list[str]:
        return [use.subject for use in self._uses(id)]

    def schema_versions(self, id: str) -> list[Json]:
        return [{"subject": use.subject, "version": use.version} for use in self._uses(id)]

    def subjects(self) -> list[str]:
        return [subject for subject in self.store.subjects() if subject.startswith(self.query.get("subjectPrefix", ""))]

    def versions(self, subject: str) -> list[int]:
        return [each.version for each in self._versions(subject)]

    def version(self, subject: str, version: str) -> Json:
        return self._version(subject, version)._asdict()

    def register(self, subject: str) -> Json:
        schema, earlier = self._given_schema(), self.store.versions(subject)
        # Even if later versions would forbid it now, or a rolled-back release could not register its schemas.
        if known := next((each for each in earlier if each.schema == schema), None):
            return known._asdict()
        if found := self._conflicts(subject, earlier):
            message = f"The schema is incompatible with an earlier schema of subject '{subject}'. {'. '.join(found)}"
            raise Refusal(Code.INCOMPATIBLE_SCHEMA, message)
        return self.store.add(subject, schema)._asdict()

    def look_up(self, subject: str) -> Json:
        schema = self._given_schema()
        for each in self._versions(subject):
            if each.schema == schema:
                return each._asdict()
        raise Refusal(Code.SCHEMA_NOT_FOUND, "Schema not found")

    def test(self, subject: str, version: str | None = None) -> Json:
        """Against one version, or else against those that registering would check."""
        earlier = self.store.versions(subject)
        if version and (earlier or version not in ("latest", "-1")):
            earlier = [self._version(subject, version)]
        found = self._conflicts(subject, earlier)
        return {"is_compatible": not found, **({"messages": found} if self._flag("verbose") else {})}

    def level(self, subject: str = GLOBAL) -> Json:
        if subject and not (self._flag("defaultToGlobal") or self.store.level(subject)):
            raise Refusal(Code.NO_SUBJECT_LEVEL, f"Subject '{subject}' has no compatibility level of its own.")
        return {"compatibilityLevel": self._level(subject)}

    def set_level(self, subject: str = GLOBAL) -> Json:
        level = str(self.body.get("compatibility")).upper()
        if level not in compatibility.LEVELS:
            raise Refusal(Code.INVALID_LEVEL, f"Invalid compatibility level. Use {', '.join(compatibility.LEVELS)}.")
        self.store.set_level(subject, level)
        return {"compatibility": level}

    def clear_level(self, subject: str = GLOBAL) -> Json:
        if subject and not self.store.level(subject):
            raise Refusal(Code.SUBJECT_NOT_FOUND, f"Subject '{subject}' not found.")
        previous = self.level(subject)
        self.store.clear_level(subject)
        return previous

    def _flag(self, name: str) -> bool:
        return self.query.get(name, "").lower() == "true"

    def _given_schema(self) -> str:
        if self.body.get("schemaType") not in (None, "AVRO") or self.body.get("references"):
            raise Refusal(Code.INVALID_SCHEMA, "This stand-in takes only Avro schemas without references.")
        if not isinstance(text := self.body.get("schema"), str):
            raise Refusal(Code.INVALID_SCHEMA, 'Invalid schema: "schema" must be a string that holds its JSON.')
        return compatibility.normalize(text)

    def _conflicts(self, subject: str, earlier: list[Version]) -> list[str]:
        schemas = {each.version: each.schema for each in earlier}
        return compatibility.conflicts(self._level(subject), self._given_schema(), schemas)

    def _level(self, subject: str) -> str:
        return self.store.level(subject) or self.store.level(GLOBAL) or compatibility.DEFAULT_LEVEL

    def _uses(self, id: str) -> list[Version]:
        if not (NUMBER.fullmatch(id) and (uses := self.store.uses(int(id)))):
            raise Refusal(Code.SCHEMA_NOT_FOUND, f"Schema {id} not found")
        return uses

    def _versions(self, subject: str) -> list[Version]:
        if not (versions := self.store.versions(subject)):
            raise Refusal(Code.SUBJECT_NOT_FOUND, f"Subject '{subject}' not found.")
        return versions

    def _version(self, subject: str, version: str) -> Version:
        if version in ("latest", "-1"):
            return self._versions(subject)[-1]
        if not NUMBER.fullmatch(version) or int(version) >= 2**31:
            raise Refusal(Code.INVALID_VERSION, f"'{version}' is not a version. Use a number from 1, or 'latest'.")
        for each in self._versions(subject):
            if each.version == int(version):
                return each
        raise Refusal(Code.VERSION_NOT_FOUND, f"Version {version} not found.")
