"""Opening, migrating and transacting, alike for SQLite and PostgreSQL."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy import exc
lazy from alembic import command
lazy from alembic.config import Config
lazy from alembic.runtime.migration import MigrationContext
lazy from alembic.script import ScriptDirectory

from labvigil.results.errors import InputError
from labvigil.service.store import schema

type Record = sa.Row[*tuple[Any, ...]]
_AT_ONCE = 2000  # values in one query
_PATIENCE = 20  # seconds, for a lock or a connection
_PRAGMAS = "journal_mode=WAL", "synchronous=FULL", f"journal_size_limit={2**26}", "wal_autocheckpoint=10000"
_TAKE_TURN = schema.clock.update().values(turn=schema.clock.c.turn + 1).returning(schema.clock)


class UnavailableError(Exception):
    """The database is away, or its disk is full. The message holds no patient data."""


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


@dataclass(frozen=True)
class Turn:
    """A transaction beside which no other turn runs, in any process."""

    connection: sa.Connection
    number: int
    at: datetime
    configuration: int | None
    usage_turn: int

    def execute(self, statement: Any, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def add(self, table: sa.Table, rows: list[dict[str, Any]]) -> None:
        if rows:
            self.connection.execute(_inserting(table), rows)


@cache
def _inserting(table: sa.Table) -> sa.Insert:
    return table.insert()


def among(connection: sa.Connection, statement: Any, values: Iterable[Any], **others: Any) -> list[Record]:
    """The rows of a statement that holds `in_(VALUES)`, for any number of values."""
    values, rows = iter(values), list[Record]()
    while some := list(islice(values, _AT_ONCE)):
        result = connection.execute(statement, {"values": some, **others})
        rows += result.all() if result.returns_rows else []
    return rows


VALUES: sa.BindParameter[Any] = sa.bindparam("values", expanding=True)


class Database:
    """`place` is a URL, or the path of a SQLite file. With `create`, a database that is new gets its tables."""

    def __init__(self, place: str | os.PathLike[str], *, create: bool = False) -> None:
        self.url = _url(os.fspath(place))
        self.file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
        self.name = str(self.file or self.url.set(query={}).render_as_string(hide_password=True))
        # SQLite's own waiting is by sleeping, so this process's writers queue here instead.
        self._writer: AbstractContextManager[object] = threading.Lock() if self.file else nullcontext()
        self._engine = _sqlite(self.url, self.file, create) if self.file else _postgresql(self.url)
        self._reader = self._engine if self.file else self._engine.execution_options(isolation_level="AUTOCOMMIT")
        try:
            self._migrate(create)
        except (UnavailableError, exc.DBAPIError) as error:
            self.close()
            cause = _cause(error) if isinstance(error, exc.DBAPIError) else error
            raise InputError(f"{self.name}: the database cannot be opened: {cause}.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with _available(), self._reader.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Everything or nothing is stored, and on disk by the end."""
        with _available(), self._writer, self._engine.begin() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def turn(self) -> Iterator[Turn]:
        with self.writing() as connection:
            clock = connection.execute(_TAKE_TURN).one()
            yield Turn(connection, clock.turn, now(), clock.configuration, clock.usage_turn)

    def checkpoint(self) -> None:
        """Move SQLite's log into its file, so that no verdict's commit has to. PostgreSQL sees to its own."""
        if self.file:
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def copy_to(self, path: Path) -> None:
        """A SQLite database as it stands at one moment, while others go on writing."""
        with self.reading() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

    def _migrate(self, create: bool) -> None:
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.reading() as connection:
            version = MigrationContext.configure(connection).get_current_revision()
            occupied = bool(sa.inspect(connection).get_table_names())
        if version is None and (occupied or not create):
            raise InputError(f"{self.name}: it is not a Labvigil database." + " Give an empty one." * create)
        if version and version not in known:
            raise InputError(f"{self.name}: a later Labvigil has upgraded this database. Upgrade Labvigil.")
        if version != known[0]:
            with self.writing() as config.attributes["connection"]:
                command.upgrade(config, "head")


def _url(place: str) -> sa.URL:
    if "://" not in place:
        return sa.URL.create("sqlite", database=str(Path(place).absolute()))
    try:
        url = sa.make_url(place)
    except exc.ArgumentError, ValueError:
        raise InputError("The database's URL cannot be read. Write it as postgresql://user@host/name.") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError(
            "The database must be a SQLite file, as in sqlite:///labvigil.db, or postgresql://user@host/name."
        )
    return _url(str(url.database))


def _sqlite(url: sa.URL, file: Path, create: bool) -> sa.Engine:
    if not file.exists():
        if not create:
            raise InputError(f"{file}: there is no such database. labvigil serve or labvigil load makes one.")
        try:
            file.touch(0o600)
        except OSError as error:
            raise InputError(f"{file}: the database cannot be made: {error.strerror}.") from None
    arguments = {"timeout": _PATIENCE, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True, pool_size=16, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("".join(f"PRAGMA {pragma};" for pragma in _PRAGMAS))

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    arguments = {"connect_timeout": 5, "keepalives_idle": _PATIENCE, "tcp_user_timeout": 1000 * _PATIENCE}
    try:
        return sa.create_engine(
            url, connect_args=arguments, hide_parameters=True, pool_pre_ping=True, pool_size=16, pool_timeout=_PATIENCE
        )
    except ImportError:
        raise InputError('PostgreSQL needs its driver. In the clone, run: pip install ".[postgresql]"') from None


@contextmanager
def _available() -> Iterator[None]:
    try:
        yield
    except (exc.OperationalError, exc.InterfaceError, exc.InternalError) as error:
        raise UnavailableError(_cause(error)) from None
    except exc.TimeoutError:
        raise UnavailableError("all of its connections are busy") from None


def _cause(error: exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0].rstrip(".")
