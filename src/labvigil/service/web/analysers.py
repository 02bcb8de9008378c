"""The analysers' page: open alarms, their rerun lists, and control charts."""

from datetime import timedelta
from typing import Annotated, Any

import polars as pl
import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Query, Response

from labvigil.reports import control_chart
from labvigil.results.errors import InputError
from labvigil.service.analysers import acknowledge
from labvigil.service.store import Record
from labvigil.service.store.schema import alarms, streams
from labvigil.service.web.visits import Number, Reviewer, Visit, go_to

router = APIRouter(prefix="/analysers")
_MOST_ALARMS, _PAST_ALARMS, _CHARTS = 12, 10, 20
_ALARMS = sa.select(*(column for column in alarms.c if column.name != "reruns"))
_MARKS = pl.Schema({**dict.fromkeys(("raised_at", "rerun_from", "rerun_to"), pl.String), "bias": pl.Float64})


def _chart(stream: Record, raised: list[Record]) -> Any:
    seconds, signals = stream.points
    points = pl.DataFrame({"collected_at": pl.from_epoch(pl.Series(seconds)), "signal": signals}, strict=False)
    start, end = points["collected_at"][0], points["collected_at"][-1]
    own = [
        row.body
        for row in raised
        if (row.analyser, row.analyte) == stream[:2] and row.body["rerun_to"] >= start.isoformat()
    ]
    marks = pl.DataFrame([[body[name] for name in _MARKS] for body in own], _MARKS, orient="row")
    marks = marks.with_columns(pl.col(pl.String).str.to_datetime("%Y-%m-%dT%H:%M:%S"))
    return control_chart([points], marks, pl.Series([min(start, end - timedelta(hours=1)), end]))


def _page(visit: Visit, analyser: str | None, page: int = 1, status: int = 200, problem: object = None) -> Response:
    waiting, size = alarms.c.acknowledged_at.is_(None), sa.func.abs(streams.c.signal)
    with visit.service.database.reading() as connection:
        model = visit.service.known.model(connection, visit.configuration)
        ringing = connection.execute(_ALARMS.where(waiting).order_by(alarms.c.id).limit(_MOST_ALARMS)).all()
        past = connection.execute(
            _ALARMS.where(~waiting).order_by(alarms.c.acknowledged_at.desc()).limit(_PAST_ALARMS)
        ).all()
        summary = sa.select(streams.c.analyser, sa.func.count(), sa.func.max(size)).group_by(streams.c.analyser)
        machines = connection.execute(summary.order_by(streams.c.analyser)).all()
        if analyser is None:
            analyser = max(machines, key=lambda machine: machine[2])[0] if machines else ""
        own = streams.select().where(streams.c.analyser == analyser).order_by(size.desc(), streams.c.analyte)
        shown = connection.execute(own.offset((page - 1) * _CHARTS).limit(_CHARTS + 1)).all()
        alarmed = sa.tuple_(streams.c.analyser, streams.c.analyte).in_([(row.analyser, row.analyte) for row in ringing])
        needed = {row[:2]: row for row in (*shown[:_CHARTS], *connection.execute(streams.select().where(alarmed)))}
    return visit.page(
        "analysers.html",
        status,
        problem,
        ringing=ringing,
        past=past,
        machines=machines,
        analyser=analyser,
        streams=shown[:_CHARTS],
        next_page=page + 1 if len(shown) > _CHARTS else None,
        charts={key: _chart(stream, [*ringing, *past]) for key, stream in needed.items()},
        unmonitored=None if model.watch else model.manifest.left_out.get("drift", "it was not trained to"),
        label=visit.configuration.settings.catalogue.label,
    )


@router.get("")
def analysers_page(
    visit: Reviewer,
    analyser: Annotated[str | None, Query(pattern="^[^\x00]*$")] = None,
    page: Annotated[int, Query(ge=1, le=1000)] = 1,
) -> Response:
    return _page(visit, analyser, page)


@router.get("/alarms/{number}/reruns.csv")
def reruns(visit: Reviewer, number: Number) -> Response:
    with visit.service.database.reading() as connection:
        if not (rows := connection.execute(sa.select(alarms.c.reruns).where(alarms.c.id == number)).scalar()):
            raise HTTPException(404, "There is no such alarm.")
    table = pl.DataFrame(rows, infer_schema_length=None)
    return visit.download(table, f"reruns-{number}.csv", "a rerun list", f"alarm {number}")


@router.post("/alarms/{number}")
def acknowledge_alarm(visit: Reviewer, number: Number) -> Response:
    try:
        with visit.service.database.turn() as turn:
            acknowledge(turn, number, visit.user.name, visit.form.text("note"))
    except InputError as error:
        return _page(visit, None, status=422, problem=error)
    return go_to("/analysers")
