"""The report of a screening: what was read and checked, then the flagged draws by risk."""

from collections import Counter
from typing import Any

import polars as pl

from labvigil.formats import Reading
from labvigil.model import PROBABILITIES, Screening
from labvigil.reports import _history_chart
from labvigil.reports._html import render
from labvigil.results.catalogue import Catalogue
from labvigil.results.table import INTERFERENCES, hours
from labvigil.results.units import parse_unit

CHARTED_DRAWS = 200
_ROWS_SHOWN, _CHARTS = 6, 4
_CAUSES = {
    "wrong_blood": "Wrong blood in tube",
    "contamination": "Contamination",
    "sample_type": "Wrong sample type",
    "unexplained": "Does not fit this patient",
    **{name: name.title() for name in INTERFERENCES},
}


def screening_report(reading: Reading, screening: Screening, catalogue: Catalogue) -> str:
    results, findings = reading.results, screening.findings
    draws = _flagged_draws(findings)
    _add_evidence(draws[:CHARTED_DRAWS], results, screening.details, catalogue)
    counts = dict(findings["status"].value_counts().rows())
    unchecked = findings.filter(pl.col("status") == "not_checked")["reason"].str.extract(r"^([^.]*\.)").value_counts()
    checked = {name: findings[name].count() for name in screening.policies}
    return render(
        "screening.html",
        reading=reading,
        screening=screening,
        period=(results["collected_at"].min(), results["collected_at"].max()),
        patients=results["patient_id"].n_unique(),
        analytes=results["analyte"].n_unique(),
        counts={status: counts.get(status, 0) for status in ("flagged", "passed", "not_checked")},
        unchecked=unchecked.sort("count", "reason", descending=True).rows(),
        checked=checked,
        by_cause=Counter(draw["cause"] for draw in draws).most_common(),
        spoilt=findings.filter(pl.col("status") != "flagged")["cause"].drop_nulls().value_counts().sort("cause").rows(),
        expected_false=round(sum(screening.policies[name].budget * count / 1000 for name, count in checked.items())),
        earlier=findings.filter(pl.col("status") == "passed", pl.col("likelier_culprit") == "earlier").rows(named=True),
        draws=draws,
        charted=CHARTED_DRAWS,
        rows_shown=_ROWS_SHOWN,
        causes=_CAUSES,
        chart_size=(_history_chart.WIDTH, _history_chart.HEIGHT),
    )


def _flagged_draws(findings: pl.DataFrame) -> list[dict[str, Any]]:
    """One case per draw, led by its worst tube. Critical results come first, then the likeliest errors."""
    tubes = findings.filter(pl.col("status") == "flagged").with_columns(
        risk=pl.when(~pl.col("cause").is_in(INTERFERENCES)).then(pl.max_horizontal(PROBABILITIES))
    )
    tubes = tubes.sort(pl.col("critical").is_null(), -pl.col("risk"), "specimen_id", nulls_last=True)
    draws: dict[tuple[Any, Any], dict[str, Any]] = {}
    for tube in tubes.iter_rows(named=True):
        draws.setdefault((tube["patient_id"], tube["collected_at"]), tube | {"tubes": []})["tubes"].append(tube)
    return list(draws.values())


def _add_evidence(
    draws: list[dict[str, Any]], results: pl.DataFrame, details: pl.DataFrame, catalogue: Catalogue
) -> None:
    """Give each tube its results against their ranges, and charts for those that count most."""
    tubes = {tube["specimen_id"]: tube for draw in draws for tube in draw["tubes"]}
    history = (
        results.filter(pl.col("patient_id").is_in([draw["patient_id"] for draw in draws]))
        .group_by("patient_id", "analyte")
        .agg("specimen_id", "value", hours=hours())
    )
    series = {(patient, analyte): columns for patient, analyte, *columns in history.iter_rows()}
    owners = dict(
        results.select("specimen_id", "patient_id")
        .filter(
            pl.col("specimen_id").is_in([t["partner_specimen_id"] for t in tubes.values() if t["partner_specimen_id"]])
        )
        .rows()
    )
    partners = {
        (s, a): v
        for s, a, v in results.filter(pl.col("specimen_id").is_in(list(owners)))
        .select("specimen_id", "analyte", "value")
        .rows()
    }
    for tube in tubes.values():
        tube |= {"results": [], "partner_patient": owners.get(tube["partner_specimen_id"])}
    for result in details.filter(pl.col("specimen_id").is_in(list(tubes))).iter_rows(named=True):
        tube, analyte = tubes[result["specimen_id"]], result["analyte"]
        specimens, values, times = series[tube["patient_id"], analyte]
        place = specimens.index(result["specimen_id"])
        charted = not catalogue[analyte].derived_from and sum(bool(r["chart"]) for r in tube["results"]) < _CHARTS
        side = "high" if result["value"] > result["high"] else "low" if result["value"] < result["low"] else None
        tube["results"].append(
            result
            | {
                "label": catalogue.label(analyte),
                "unit": None
                if (unit := parse_unit(result["unit"] or "")) and unit.kind == "number"
                else result["unit"],
                "places": _places(values),
                "side": side if result["part"] else None,
                "previous": values[place - 1] if place else None,
                "next": values[place + 1] if place + 1 < len(values) else None,
                "partner": partners.get((tube["partner_specimen_id"], analyte)),
                "chart": charted
                and _history_chart.history_chart(
                    list(zip(times, values, strict=True)), place, result["low"], result["high"]
                ),
            }
        )


def _places(values: list[float]) -> int:
    """The decimal places to which a series is reported, so that its range is shown to no more."""
    return next((places for places in range(4) if all(round(value, places) == value for value in values)), 3)
