"""The report of the monitor: alarms, differences between analysers, and each analyte's charts."""

from typing import Any

import polars as pl

from labvigil.drift.curves import HORIZON
from labvigil.drift.watch import DAYS_A_MONTH
from labvigil.formats import Reading
from labvigil.model import Monitoring
from labvigil.reports import _drift_charts
from labvigil.reports._html import number, render
from labvigil.results.catalogue import Catalogue

_LINES, _LISTED_RERUNS = 6, 500  # in a chart, and under an alarm


def _signed(value: float) -> str:
    return ("+" if value >= 0 else "−") + number(abs(value), 2)


def alarm_in_words(alarm: dict[str, Any], catalogue: Catalogue) -> str:
    if alarm["kind"] == "imprecision":
        words = f"Results scatter {alarm['scatter']:.1f} times as widely as expected."
    else:
        bias, low, high = (_signed(alarm[name]) for name in ("bias", "bias_low", "bias_high"))
        words = f"Bias {bias} {alarm['unit'] or ''}".rstrip() + f" (95% interval {low} to {high})"
        words += f" at {number(alarm['level'], 3)}"
        if allowed := alarm["allowable_error"]:
            words += f", {abs(alarm['bias']) / allowed:.1f} times the allowable {number(allowed, 2)}"
        words += "."
    if alarm["follows"]:
        words += f" It is calculated from {catalogue.label(alarm['follows'])}, which is in alarm."
    return words


def monitoring_report(reading: Reading, run: Monitoring) -> str:
    period, reruns = pl.Series(reading.census.period), run.reruns.partition_by("alarm_id", as_dict=True)
    alarms = [
        alarm
        | {
            "words": alarm_in_words(alarm, run.catalogue),
            "specimens": reruns[(alarm["alarm_id"],)].head(_LISTED_RERUNS).rows(named=True),
        }
        for alarm in run.alarms.sort("ongoing", "raised_at", descending=True, maintain_order=True).iter_rows(named=True)
    ]
    clear = (pl.col("low") > 0) | (pl.col("high") < 0)
    share = pl.col("difference").abs() / pl.col("allowable_error")
    differences = run.differences.with_columns(clear=clear, share=share)
    return render(
        "monitoring.html",
        reading=reading,
        run=run,
        period=period.to_list(),
        monitored=run.monitored[0],
        expected_false=run.false_alarms_a_month * len(reading.census.days) / DAYS_A_MONTH,
        alarms=alarms,
        differences=differences.sort("clear", "share", descending=True, nulls_last=True, maintain_order=True).rows(
            named=True
        ),
        analytes=_analytes(run, period) if run.points.height else [],
        label=run.catalogue.label,
        signed=_signed,
        horizon=HORIZON,
    )


def _analytes(run: Monitoring, period: pl.Series) -> list[dict[str, Any]]:
    """Those with alarms first, then the commonest. Likewise the analysers that are drawn."""
    analytes, units = [], run.model.manifest.scope.units if run.model else {}
    for (analyte,), points in run.charted.group_by("analyte", maintain_order=True):
        streams = points.partition_by("analyser")
        streams.sort(key=lambda stream: (not (stream["signal"].abs() >= 1).any(), -stream["results"].sum()))
        drawn = sorted(streams[:_LINES], key=lambda stream: stream["analyser"][0])
        alarms, curve = (table.filter(pl.col("analyte") == analyte) for table in (run.alarms, run.curves))
        analytes.append(
            {
                "name": analyte,
                "unit": units[analyte],
                "results": points["results"].sum(),
                "alarms": alarms.height,
                "analysers": [stream["analyser"][0] for stream in drawn],
                "undrawn": len(streams) - len(drawn),
                "control": _drift_charts.control_chart(drawn, alarms, period),
                "curve": _drift_charts.curve_chart(curve) if curve.height else None,
            }
        )
    return sorted(analytes, key=lambda entry: (not entry["alarms"], -entry["results"], entry["name"]))
