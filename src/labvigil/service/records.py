"""What is stored, given back: tables to export, and any verdict worked out again."""

from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa

from labvigil.model import FINDINGS
from labvigil.results.errors import InputError
from labvigil.results.table import CONTEXT, RESULTS
from labvigil.service.configuration import Configurations
from labvigil.service.judging import Inputs, judge
from labvigil.service.revisions import says_the_same
from labvigil.service.store import Database, Record
from labvigil.service.store import schema as s
from labvigil.service.store.histories import clock_of, latest_verdicts, specimens_by, standing_at
from labvigil.service.store.packing import unpacked

_AT_ONCE = 20_000  # rows
_VERDICTS = FINDINGS | {
    "verdict_id": pl.String(),
    "revision": pl.Int32(),
    "request": pl.String(),
    "outcome": pl.String(),
}
_OUTCOMES = {
    "specimen_id": pl.String(),
    "patient_id": pl.String(),
    "collected_at": pl.Datetime("us"),
    "error": pl.String(),
}


def _pages(database: Database, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Any:
    """Rows as they stood when it began, a page at a time, so that no long transaction is held."""
    with database.reading() as connection:
        turn, after = clock_of(connection).turn, 0
        query = table.select().where(standing_at(table), table.c.id > sa.bindparam("after"), *conditions)
        while rows := connection.execute(
            query.order_by(table.c.id).limit(_AT_ONCE), {"turn": turn, "after": after}
        ).all():
            yield connection, rows
            after = rows[-1].id


def results_table(database: Database) -> pl.DataFrame:
    """Every result that stands, those of confirmed errors too."""
    parts = [unpacked(rows) for _, rows in _pages(database, s.specimens)]
    return pl.concat([RESULTS.to_frame(), *parts]).sort("collected_at", "specimen_id", maintain_order=True)


def context_table(database: Database) -> pl.DataFrame:
    rows = [[row._mapping[name] for name in CONTEXT] for _, rows in _pages(database, s.context) for row in rows]
    return pl.DataFrame(rows, CONTEXT, orient="row").sort(CONTEXT.names())


def outcomes_table(database: Database) -> pl.DataFrame:
    """The confirmed errors, in the form that `validate` takes."""
    pages = _pages(database, s.specimens, s.specimens.c.error.is_not(None))
    rows = [[row._mapping[name] for name in _OUTCOMES] for _, rows in pages for row in rows]
    return pl.DataFrame(rows, _OUTCOMES, orient="row").sort("collected_at", "specimen_id")


def verdicts_table(database: Database) -> pl.DataFrame:
    """Each specimen's last verdict: the columns of `screen`, and what was asked of the LIS."""
    parts = [pl.DataFrame(schema=_VERDICTS)]
    for connection, rows in _pages(database, s.specimens, s.specimens.c.tests.is_not(None)):
        latest = latest_verdicts(connection, (row.specimen_id for row in rows))
        told = [
            {**row._mapping, **last.finding, "verdict_id": last.public_id}
            | {key: last.body.get(key) for key in ("revision", "request", "outcome")}
            for row in rows
            if (last := latest.get(row.specimen_id))
        ]
        parts.append(pl.DataFrame([[one.get(name) for name in _VERDICTS] for one in told], _VERDICTS, orient="row"))
    return pl.concat(parts).sort("collected_at", "specimen_id")


def revisions_of(connection: sa.Connection, name: str) -> list[Record]:
    """Of a verdict's id, or of every specimen that the laboratory gave that id."""
    own = sa.select(s.specimens.c.specimen_id).where(s.specimens.c.given_id == name)
    named = (s.verdicts.c.specimen_id.in_([name, *connection.execute(own).scalars()])) | (
        s.verdicts.c.public_id == name
    )
    return list(connection.execute(s.verdicts.select().where(named).order_by(s.verdicts.c.id)))


@dataclass(frozen=True)
class Replay:
    verdict: dict[str, Any]  # as it was given
    stored: dict[str, Any]  # its finding
    replayed: dict[str, Any] | None  # None if the retention period has taken some of its inputs
    history: pl.DataFrame  # the patient's results that it was judged on

    @property
    def same(self) -> bool:
        return self.replayed is not None and says_the_same(self.stored, self.replayed)


def replay(database: Database, name: str, revision: int | None = None) -> list[Replay]:
    """Judge each revision again, with the model, the settings and the histories that it had."""
    known, replays = Configurations(), []
    with database.reading() as connection:
        for row in (row for row in revisions_of(connection, name) if revision in (None, row.revision)):
            inputs = Inputs.stored(row.inputs)
            configuration = known.numbered(connection, inputs.configuration)
            wanted = specimens_by(connection, "specimen_id", [row.specimen_id], inputs.turn)
            histories = specimens_by(connection, "patient_id", [wanted[0].patient_id], inputs.turn)
            (again,) = judge(
                connection, known.model(connection, configuration), configuration, inputs, histories, wanted
            )
            whole = again.inputs["history"] >= row.inputs["history"]
            used = unpacked([one for one in histories if one.hours <= wanted[0].hours and not one.error])
            replays.append(Replay(row.body, row.finding, again.finding if whole else None, used))
    if not replays:
        which = "no verdict" if revision is None else f"no revision {revision} of a verdict"
        raise InputError(f"There is {which} for \"{name}\". Give a specimen's id or a verdict's.")
    return replays
