from pathlib import Path
from typing import NamedTuple

from stack.standin import Database

SCHEMA = """
    CREATE TABLE IF NOT EXISTS schemas (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
    CREATE TABLE IF NOT EXISTS versions (
        subject TEXT NOT NULL, version INTEGER NOT NULL, id INTEGER NOT NULL REFERENCES schemas,
        PRIMARY KEY (subject, version), UNIQUE (id, subject)
    );
    CREATE TABLE IF NOT EXISTS levels (subject TEXT PRIMARY KEY, level TEXT NOT NULL);
"""
VERSIONS = "SELECT subject, version, id, text FROM versions JOIN schemas USING (id)"


class Version(NamedTuple):
    subject: str
    version: int
    id: int
    schema: str


class Store(Database):
    """Schemas, the versions of each subject, and compatibility levels."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, SCHEMA)

    def subjects(self) -> list[str]:
        return [subject for (subject,) in self._db.execute("SELECT DISTINCT subject FROM versions ORDER BY subject")]

    def versions(self, subject: str) -> list[Version]:
        return [Version(*row) for row in self._db.execute(f"{VERSIONS} WHERE subject = ? ORDER BY version", (subject,))]

    def uses(self, id: int) -> list[Version]:
        return [Version(*row) for row in self._db.execute(f"{VERSIONS} WHERE id = ? ORDER BY subject", (id,))]

    def add(self, subject: str, schema: str) -> Version:
        """A schema has one id, however many subjects it is under."""
        self._db.execute("INSERT OR IGNORE INTO schemas (text) VALUES (?)", (schema,))
        (id,) = self._db.execute("SELECT id FROM schemas WHERE text = ?", (schema,)).fetchone()
        added = Version(subject, len(self.versions(subject)) + 1, id, schema)
        self._db.execute("INSERT INTO versions VALUES (?, ?, ?)", (subject, added.version, id))
        return added

    def level(self, subject: str) -> str | None:
        row = self._db.execute("SELECT level FROM levels WHERE subject = ?", (subject,)).fetchone()
        return row[0] if row else None

    def set_level(self, subject: str, level: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO levels VALUES (?, ?)", (subject, level))

    def clear_level(self, subject: str) -> None:
        self._db.execute("DELETE FROM levels WHERE subject = ?", (subject,))
