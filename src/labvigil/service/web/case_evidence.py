"""What a case's page shows, as plain data."""

from typing import Any

import polars as pl
import sqlalchemy as sa

from labvigil.reports.evidence import Series, in_context, series_of
from labvigil.results.catalogue import Catalogue
from labvigil.results.table import hours
from labvigil.service import cases, review
from labvigil.service.patients import patients_by_id
from labvigil.service.store import Record
from labvigil.service.store.histories import Specimen, context_of, latest_verdicts, specimens_by
from labvigil.service.store.packing import unpacked
from labvigil.service.store.schema import decisions
from labvigil.service.switches import unheard

_NO_RANGE = dict.fromkeys(("low", "high", "part"))
_AROUND = 200  # of a patient's specimens, on each side of the case


def evidence(connection: sa.Connection, case: Record, catalogue: Catalogue) -> dict[str, Any]:
    possible, suspected = review.candidates(connection, case.id)
    own = {tube.specimen_id: tube for tube in cases.tubes_of(connection, case.id)}
    verdicts = latest_verdicts(connection, own)
    partners = {name: row.finding.get("partner_specimen_id") for name, row in verdicts.items()}
    named = specimens_by(connection, "specimen_id", {*own, *partners.values()} - {None})
    patients = {one.patient_id for one in named}
    histories = _near(specimens_by(connection, "patient_id", patients), named)
    by_id = {one.specimen_id: one for one in (*histories, *possible)}
    results = unpacked([one for one in histories if not one.error or one in named])
    series, events = series_of(results), context_of(connection, patients).with_columns(hours=hours("at"))

    tubes, seen = list[dict[str, Any]](), set[str]()
    suspects = [one for one in named if one.specimen_id in verdicts and own[one.specimen_id].flagged]
    suspects = suspects or [one for one in named if one.specimen_id in verdicts]
    for one in sorted(suspects, key=lambda one: one.given_id != case.summary["specimen_id"]):
        verdict, partner = verdicts[one.specimen_id], by_id.get(partners[one.specimen_id] or "")
        later = (other for other in histories if other.patient_id == one.patient_id and not other.error)
        redraw = next((other for other in later if cases.is_redraw(other, one)), None)
        transfused = events.filter(patient_id=one.patient_id, kind="transfusion")["hours"].to_list()
        rows = in_context(one.specimen_id, one.patient_id, _results(one, verdict), series, catalogue, transfused)
        for row in rows:
            row["redraw"], _ = _of(redraw, row["analyte"], series)
            row["partner"], row["partners_previous"] = _of(partner, row["analyte"], series)
        tubes.append(
            {"specimen": one, "verdict": verdict, "results": rows, "partner": partner, "redraw": redraw}
            | {"other_half": bool(partner and partner.specimen_id in seen)}
        )
        seen.add(one.specimen_id)

    wrong = [one for one in possible if one.error]
    first = tubes[0]["specimen"] if tubes else None
    return {
        "tubes": tubes,
        "people": patients_by_id(connection, patients),
        "about": results.filter(specimen_id=first.specimen_id).select("sex", "age").head(1).rows() if first else [],
        "treatments": events.filter(
            pl.col("hours").is_between(first.hours - 14 * 24, first.hours + 24), patient_id=first.patient_id
        )
        .sort("hours")
        .rows(named=True)
        if first
        else [],
        "candidates": [(one, one.specimen_id in suspected) for one in possible],
        "to_correct": [(one, unpacked([one]).rows(named=True)) for one in wrong],
        "decisions": connection.execute(
            decisions.select().where(decisions.c.case_id == case.id).order_by(decisions.c.id)
        ).all(),
        "unheard": unheard(connection, [case]),
        "label": catalogue.label,
    }


def _near(histories: list[Specimen], named: list[Specimen]) -> list[Specimen]:
    ids = {one.specimen_id for one in named}
    places = [place for place, one in enumerate(histories) if one.specimen_id in ids]
    return histories[max(min(places, default=0) - _AROUND, 0) : max(places, default=0) + _AROUND]


def _results(specimen: Specimen, verdict: Record) -> list[dict[str, Any]]:
    """As they stand, with the verdict's ranges and in its order. Those that it did not judge come last."""
    ranges = {row["analyte"]: {key: row[key] for key in _NO_RANGE} for row in verdict.details}
    rows = unpacked([specimen]).select("analyte", "value", "unit", "comparator").rows(named=True)
    order = {analyte: place for place, analyte in enumerate(ranges)}
    return [
        row | ranges.get(row["analyte"], _NO_RANGE)
        for row in sorted(rows, key=lambda r: order.get(r["analyte"], len(order)))
    ]


def _of(specimen: Specimen | None, analyte: str, series: Series) -> tuple[float | None, float | None]:
    """Another specimen's result, and its patient's one before."""
    ids, values, _ = series.get((specimen.patient_id, analyte), ([], [], [])) if specimen else ([], [], [])
    if not specimen or specimen.specimen_id not in ids:
        return None, None
    place = ids.index(specimen.specimen_id)
    return values[place], values[place - 1] if place else None
