"""What a reviewer is shown of a suspect tube: each result beside its expected range and the patient's others."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from labvigil.reports._history_chart import history_chart
from labvigil.results.catalogue import Catalogue
from labvigil.results.table import INTERFERENCES, hours
from labvigil.results.units import parse_unit

CAUSES = {
    "wrong_blood": "Wrong blood in tube",
    "contamination": "Contamination",
    "sample_type": "Wrong sample type",
    "unexplained": "Does not fit this patient",
    "implausible": "Implausible result",
    **{name: name.title() for name in INTERFERENCES},
}
_CHARTS = 4
Series = dict[tuple[str, str], tuple[list[str], list[float], list[float]]]  # specimens, values and hours


def series_of(results: pl.DataFrame) -> Series:
    """By patient and analyte, from results in order of time."""
    grouped = results.group_by("patient_id", "analyte").agg("specimen_id", "value", hours=hours())
    return {(patient, analyte): (ids, values, times) for patient, analyte, ids, values, times in grouped.iter_rows()}


def in_context(
    specimen_id: str,
    patient_id: str,
    results: Sequence[dict[str, Any]],
    series: Series,
    catalogue: Catalogue,
    transfused: Sequence[float] = (),
) -> list[dict[str, Any]]:
    """For results as in `Screening.details`, whose range may be null. The first few that have one get a chart."""
    shown: list[dict[str, Any]] = []
    for result in results:
        analyte, value, low, high = (result[key] for key in ("analyte", "value", "low", "high"))
        specimens, values, times = series[patient_id, analyte]
        place, unit = specimens.index(specimen_id), parse_unit(result["unit"] or "")
        ranged = low is not None and high is not None
        charted = ranged and not catalogue[analyte].derived_from and sum(bool(r["chart"]) for r in shown) < _CHARTS
        places = _places(values)  # a result on the edge of the range as it is shown is not marked as outside it
        side = ranged and result["part"] and _side(value, round(low, places), round(high, places))
        shown.append(
            result
            | {
                "label": catalogue.label(analyte),
                "unit": None if unit and unit.kind == "number" else result["unit"],
                "places": places,
                "side": side or None,
                "previous": values[place - 1] if place else None,
                "next": values[place + 1] if place + 1 < len(values) else None,
                "chart": charted and history_chart(list(zip(times, values, strict=True)), place, low, high, transfused),
            }
        )
    return shown


def _side(value: float, low: float, high: float) -> str | None:
    return "high" if value > high else "low" if value < low else None


def _places(values: list[float]) -> int:
    """The decimal places to which a series is reported, so that its range is shown to no more."""
    return next((places for places in range(4) if all(round(value, places) == value for value in values)), 3)
