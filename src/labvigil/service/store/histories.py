"""Patients' specimens, context and verdicts, as they stand or as they stood at a turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa

from labvigil.checks.gas_features import VITAL_HOURS
from labvigil.results.table import CONTEXT, CONTEXT_KINDS, TREATMENTS
from labvigil.service.store.database import VALUES, Record, Turn, among
from labvigil.service.store.schema import clock, context, due, specimens, verdicts

type Specimen = Record  # a row of `schema.specimens`. One that came from an export has no `tests`.
LATEST = 2**62  # a turn after every other
_TURN: sa.BindParameter[int] = sa.bindparam("turn", type_=sa.BigInteger)


def standing_at(table: sa.Table) -> sa.ColumnElement[bool]:
    # Adding 0 keeps SQLite from choosing the index on the turn, which nearly every row passes.
    return (table.c.since + 0 <= _TURN) & (sa.func.coalesce(table.c.until, LATEST + 1) > _TURN)


_BY = {
    key: specimens.select().where(specimens.c[key].in_(VALUES), standing_at(specimens))
    for key in ("patient_id", "specimen_id", "given_id")
}
_EVENTS = sa.select(*(context.c[name] for name in CONTEXT), context.c.hours).where(standing_at(context))
_TREATED = _EVENTS.where(context.c.patient_id.in_(VALUES), context.c.kind.in_(TREATMENTS))
_CHARTED = _EVENTS.where(
    context.c.patient_id == sa.bindparam("patient"),
    context.c.kind.in_([kind for kind in CONTEXT_KINDS if kind not in TREATMENTS]),
    context.c.hours.between(sa.bindparam("start"), sa.bindparam("end")),
)
_ON_WARD = sa.select(specimens.c.hours, specimens.c.patient_id).where(
    specimens.c.ward == sa.bindparam("ward"),
    specimens.c.hours.between(sa.bindparam("start"), sa.bindparam("end")),
    standing_at(specimens),
)
_NO_CONTEXT = CONTEXT.to_frame()
_CLOCK = clock.select()
_VERDICTS = verdicts.select().where(verdicts.c.specimen_id.in_(VALUES)).order_by(verdicts.c.revision)


def clock_of(connection: sa.Connection) -> Record:
    return connection.execute(_CLOCK).one()


def specimens_by(connection: sa.Connection, key: str, values: Iterable[str], turn: int = LATEST) -> list[Specimen]:
    """By `patient_id`, `specimen_id` or `given_id`, in order of collection."""
    found = among(connection, _BY[key], set(values), turn=turn)
    return sorted(found, key=lambda specimen: (specimen.hours, specimen.specimen_id))


def latest_verdicts(connection: sa.Connection, specimen_ids: Iterable[str]) -> dict[str, Record]:
    return {row.specimen_id: row for row in among(connection, _VERDICTS, set(specimen_ids))}


def draws_on(connection: sa.Connection, ward: str, start: float, end: float, turn: int) -> list[tuple[float, str]]:
    """The hours and the patient of each, in order."""
    found = connection.execute(_ON_WARD, {"ward": ward, "start": start, "end": end, "turn": turn})
    return sorted({(hours, patient) for hours, patient in found})


def context_of(
    connection: sa.Connection, patients: Iterable[str], charted: Sequence[Specimen] = (), turn: int = LATEST
) -> pl.DataFrame:
    """The patients' treatments, and the vital signs that bear on the `charted` specimens."""
    rows, spans = among(connection, _TREATED, set(patients), turn=turn), dict[str, list[float]]()
    for specimen in charted:
        spans.setdefault(specimen.patient_id, []).append(specimen.hours)
    for patient, times in spans.items():
        span = {"start": min(times) - VITAL_HOURS - 1, "end": max(times) + 1}
        rows += connection.execute(_CHARTED, {"patient": patient, "turn": turn} | span).all()
    return pl.DataFrame([row[: len(CONTEXT)] for row in rows], CONTEXT, orient="row") if rows else _NO_CONTEXT


def replace(turn: Turn, table: sa.Table, old: Iterable[Any], new: Iterable[Mapping[str, Any]]) -> None:
    """End some rows of `specimens` or `context`, begin others, and have the verdicts that they bear on looked at."""
    old, new, earliest = list(old), [dict(row, since=turn.number) for row in new], dict[str, float]()
    if old:
        ending = table.update().where(table.c.id.in_(VALUES)).values(until=turn.number)
        among(turn.connection, ending, [row.id for row in old])
    turn.add(table, [{column.name: row.get(column.name) for column in table.c if column.name != "id"} for row in new])
    for row in (*(row._mapping for row in old), *new):
        earliest[row["patient_id"]] = min(row["hours"], earliest.get(row["patient_id"], row["hours"]))
    turn.add(due, [{"patient_id": p, "hours": h, "turn": turn.number, "at": turn.at} for p, h in earliest.items()])
