"""Context into the store: transfusions, dialysis and vital signs."""

from typing import Any

import polars as pl
import sqlalchemy as sa

from labvigil.service.patients import going_by
from labvigil.service.store import VALUES, Turn, among
from labvigil.service.store.histories import replace
from labvigil.service.store.packing import stored_hours
from labvigil.service.store.schema import context

_STANDING = context.select().where(context.c.until.is_(None))
_THEIRS = _STANDING.where(context.c.patient_id.in_(VALUES))
_AROUND = _THEIRS.where(
    context.c.kind == sa.bindparam("kind"), context.c.hours.between(sa.bindparam("start"), sa.bindparam("end"))
)


def chart(turn: Turn, events: pl.DataFrame) -> int:
    """Store a context table that may have `withdrawn`. A patient's last word on one kind and time stands."""
    goes_by, latest = going_by(turn.connection, events["patient_id"]), dict[tuple[str, str, float], dict[str, Any]]()
    for event in events.with_columns(hours=stored_hours(events, "at")).iter_rows(named=True):
        given = event["patient_id"]
        own = {"patient_id": goes_by.get(given, given), "given_patient_id": given, "stored_at": turn.at}
        latest[given, event["kind"], round(event["hours"], 6)] = event | own
    old, patients = [], {event["patient_id"] for event in latest.values()}
    for kind in {kind for _, kind, _ in latest}:
        times = [time for _, its, time in latest if its == kind]
        for row in among(turn.connection, _AROUND, patients, kind=kind, start=min(times) - 1e-5, end=max(times) + 1e-5):
            if same := latest.get(key := (row.given_patient_id, kind, round(row.hours, 6))):
                if same.get("withdrawn") or same["value"] != row.value:
                    old.append(row)
                else:
                    del latest[key]
    new = [event for event in latest.values() if not event.get("withdrawn")]
    replace(turn, context, old, new)
    return len(new)


def rechart(turn: Turn, ids: set[str]) -> None:
    """After the merges among these patients have changed."""
    goes_by = going_by(turn.connection, ids)
    owners = (
        (row, goes_by.get(row.given_patient_id, row.given_patient_id)) for row in among(turn.connection, _THEIRS, ids)
    )
    moved = [(row, owner) for row, owner in owners if owner != row.patient_id]
    replace(turn, context, [row for row, _ in moved], [{**row._mapping, "patient_id": owner} for row, owner in moved])
