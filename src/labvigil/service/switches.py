"""Shadow or live, check by check; and the holds that the LIS has been asked for."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import polars as pl
import sqlalchemy as sa

from labvigil.model import DRIFT
from labvigil.results.errors import InputError
from labvigil.service import cases, outbox
from labvigil.service.configuration import SWITCHES, Configuration, reconfigure
from labvigil.service.store import Record, Turn, schema
from labvigil.service.store.histories import latest_verdicts
from labvigil.service.verdict import public_id, switch_of

_HELD = pl.Schema(
    {
        "case": pl.Int64,
        **dict.fromkeys(("specimen_id", "patient_id", "ward", "tests", "cause"), pl.String),
        "delivered": pl.Boolean,
    }
)
_HOLDS = schema.cases.select().where(schema.cases.c.state.in_(cases.UNSETTLED), schema.cases.c.request == "hold")


def checked(names: Iterable[str]) -> set[str]:
    if unknown := sorted((names := set(names)) - set(SWITCHES)):
        raise InputError(f'There is no check called "{unknown[0]}". The checks are {", ".join(SWITCHES)}.')
    return names


def switch(turn: Turn, configuration: Configuration, who: str, live: Iterable[str]) -> None:
    """Make exactly these checks live. What another has asked for, and the LIS has not yet heard, is not sent."""
    live = checked(live)
    ordered = [name for name in SWITCHES if name in live]
    reconfigure(turn, who, "switched checks", f"live: {', '.join(ordered)}" if live else "all off", live=ordered)
    if configuration.live - live:
        outbox.drop(turn, lambda kind, body: _is_off(kind, body, live))


def _is_off(kind: str, body: dict[str, Any], live: set[str]) -> bool:
    if kind != "verdict":
        return DRIFT not in live if kind == "alarm" else not live
    if body["request"] == "hold":
        return switch_of(body) not in live
    return not live and body["revision"] == 1  # a later revision may be the one that ends a hold


def open_holds(connection: sa.Connection, most: int | None = None) -> pl.DataFrame:
    """A row for each specimen that is held, oldest first. `delivered` says whether the LIS has acknowledged that."""
    held = _HOLDS.with_only_columns(schema.tubes).where(schema.tubes.c.case_id == schema.cases.c.id)
    tubes = connection.execute(held.where(schema.tubes.c.flagged).order_by(schema.cases.c.id).limit(most)).all()
    latest = latest_verdicts(connection, (tube.specimen_id for tube in tubes))
    rows = [
        (
            tube.case_id,
            said["specimen_id"],
            tube.patient_id,
            tube.ward,
            ", ".join(said["hold_tests"]),
            said["cause"],
            bool(last.delivered_at),
        )
        for tube in tubes
        if (said := (last := latest[tube.specimen_id]).body)["request"] == "hold"
    ]
    return pl.DataFrame(rows, _HELD, orient="row")


def unheard(connection: sa.Connection, lines: Iterable[Record]) -> set[int]:
    """Those of the cases whose hold has not reached the LIS."""
    held = {
        public_id(name): case.id for case in lines if case.request == "hold" for name in case.summary.get("results", ())
    }
    return {held[verdict] for verdict in outbox.still_owed(connection, held)}


def overdue(configuration: Configuration, at: datetime) -> sa.Select[Any]:
    patience = timedelta(minutes=configuration.settings.service.escalate_after_minutes)
    return _HOLDS.where(~schema.cases.c.escalated, schema.cases.c.waiting_since < at - patience)


def escalate(turn: Turn, configuration: Configuration) -> None:
    for case in turn.execute(overdue(configuration, turn.at)).all():
        turn.execute(schema.cases.update().where(schema.cases.c.id == case.id).values(escalated=True))
        minutes = round((turn.at - case.opened_at).total_seconds() / 60)
        about = {key: case.summary[key] for key in ("specimen_id", "action")} | {"ward": case.ward}
        body = {"id": f"case{case.id}", "revision": case.version, "case": case.id, "minutes_held": minutes} | about
        outbox.post(turn, configuration, "escalation", [body] * bool(configuration.live))
