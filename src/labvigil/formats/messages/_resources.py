"""A run's FHIR resources, and the references among them. A bulk export has a file for each type, and may be huge."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from labvigil.formats.messages._json import contained_in, documents_in, items, text
from labvigil.results.workspace import Workspace

_TABLES = """
CREATE TABLE resources (number INTEGER PRIMARY KEY, bundle, holder, content);
CREATE TABLE names (name, scope, number, PRIMARY KEY (name, scope)) WITHOUT ROWID;
CREATE TABLE parents (member INTEGER PRIMARY KEY, parent);
CREATE TABLE panels (number INTEGER PRIMARY KEY);
"""
_REMEMBERED = 20_000  # resources, and references
_RESULTS_A_RESOURCE = 2  # by the room that they take


class Resource(NamedTuple):
    number: int
    bundle: int  # the number of its bundle's first resource, or 0
    holder: int  # the number of the resource that contains it, or its own
    content: dict[str, Any]

    @property
    def type(self) -> str:
        return text(self.content, "resourceType")


class Resources:
    """They are numbered from 1, and kept in SQLite: in memory, and in a scratch file once they outgrow a part."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._count, self._on_disk = workspace, 0, False
        self._store = sqlite3.connect(":memory:")
        self._store.executescript(_TABLES)
        self._numbered, self._named = lru_cache(_REMEMBERED)(self._load), lru_cache(_REMEMBERED)(self._look_up)

    def close(self) -> None:
        self._store.close()
        del self._numbered, self._named  # they refer back to this, and so would keep the workspace's folder

    def add(self, name: str, blocks: Iterable[str]) -> tuple[range, int]:
        """The numbers of the file's resources that bear on results, and how many are Observations."""
        first, observations = self._count + 1, 0
        with self._writing():
            for entries in map(list, documents_in(name, blocks)):
                start = self._count + 1
                for url, content in entries:
                    holder, bundle, own = self._count + 1, start * (len(entries) > 1), text(content, "id")
                    self._keep(content, bundle, holder, start, url, own and f"{text(content, 'resourceType')}/{own}")
                    for one in (contained := contained_in(content)):
                        self._keep(one, bundle, holder, holder, f"#{text(one, 'id')}")
                    observations += sum(one["resourceType"] == "Observation" for one in (content, *contained))
                if not self._on_disk and _RESULTS_A_RESOURCE * self._count > self._workspace.part:
                    self._move_to_disk()
        return range(first, self._count + 1), observations

    def _keep(self, content: dict[str, Any], bundle: int, holder: int, scope: int, *names: str) -> None:
        self._count += 1
        number, run = self._count, self._store.execute
        run("INSERT INTO resources VALUES (?, ?, ?, ?)", (number, bundle, holder, marshal.dumps(content)))
        for name in filter(None, names):
            run("REPLACE INTO names VALUES (?, ?, ?)", (_encoded(name), scope, number))
        if "result" in content or "hasMember" in content:
            run("INSERT INTO panels VALUES (?)", (number,))

    def _move_to_disk(self) -> None:
        file = sqlite3.connect(self._workspace.on_disk().new_file())
        file.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -100000;")
        self._store.commit()
        self._store.backup(file)
        self._store.close()
        self._store, self._on_disk = file, True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
            self._store.commit()
        except sqlite3.OperationalError as error:
            raise self._workspace.shelf.no_room(error) from error

    def link(self) -> None:
        """Once all have been added, note the report or panel that lists each."""
        with self._writing():
            for (number,) in self._store.execute("SELECT number FROM panels"):
                parent = self._numbered(number)
                for reference in items(parent.content, "result") + items(parent.content, "hasMember"):
                    if member := self._number_of(parent, reference):
                        self._store.execute("REPLACE INTO parents VALUES (?, ?)", (member, number))

    def among(self, numbers: range) -> Iterator[Resource]:
        query = "SELECT * FROM resources WHERE number >= ? AND number < ?"
        return map(_resource, self._store.execute(query, (numbers.start, numbers.stop)))

    def parent_of(self, member: Resource) -> Resource | None:
        found = self._store.execute("SELECT parent FROM parents WHERE member = ?", (member.number,)).fetchone()
        return found and self._numbered(*found)

    def followed(self, resource: Resource, reference: Any) -> Resource | None:
        """What a reference names: in the resource itself, else in its bundle, else in any file."""
        return self._numbered(number) if (number := self._number_of(resource, reference)) else None

    def _number_of(self, resource: Resource, reference: Any) -> int:
        url = text(reference, "reference").partition("/_history/")[0]
        return self._named(url, resource.holder if url.startswith("#") else resource.bundle) if url else 0

    def _look_up(self, url: str, scope: int) -> int:
        forms = [_encoded(name) for name in dict.fromkeys([url, "/".join(url.split("/")[-2:])])]
        near = [(name, scope, scope) for name in forms if scope]
        anywhere = [(name, 1, self._count) for name in forms if not url.startswith("#")]
        query = "SELECT number FROM names WHERE name = ? AND scope BETWEEN ? AND ? ORDER BY scope DESC LIMIT 1"
        return next((number for search in near + anywhere for (number,) in self._store.execute(query, search)), 0)

    def _load(self, number: int) -> Resource:
        return next(self.among(range(number, number + 1)))


def _resource(row: tuple[int, int, int, bytes]) -> Resource:
    return Resource(*row[:3], marshal.loads(row[3]))


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")  # JSON can spell half a character
