"""The geometry of a control chart and of a bias-detection curve."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from labvigil.drift.curves import HORIZON
from labvigil.reports._html import number

CONTROL_WIDTH, CURVE_WIDTH, HEIGHT = 780, 280, 130
LEFT, RIGHT, TOP, BOTTOM = 34, 12, 8, 20
_REACH = 2.0  # of the signal's axis, in limits
_STEP = 2.0  # pixels, within which only the furthest signal is drawn

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Chart:
    width: int
    x_ticks: Ticks
    y_ticks: Ticks
    lines: list[str]  # SVG points
    marks: list[tuple[float, float]]
    bands: list[tuple[float, float]]  # left and width


def _along(values: object, low: float, high: float, start: float, end: float) -> np.ndarray:
    share = (np.asarray(values, float).clip(low, high) - low) / ((high - low) or 1)
    return (start + share * (end - start)).round(1)


def _line(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x, y, strict=True))


def control_chart(streams: list[pl.DataFrame], alarms: pl.DataFrame, period: pl.Series) -> Chart:
    """A line for each stream's signal over the `period`, a mark where each alarm was raised, and its reruns shaded."""
    first, last = period.dt.epoch("s")

    def x(times: pl.Series) -> np.ndarray:
        return _along(times.dt.epoch("s"), first, last, LEFT, CONTROL_WIDTH - RIGHT)

    def y(signal: object) -> np.ndarray:
        return _along(signal, -_REACH, _REACH, HEIGHT - BOTTOM, TOP)

    lines = []
    for stream in streams:
        furthest = pl.col("signal").get(pl.col("signal").abs().arg_max())
        drawn = stream.with_columns(x=x(stream["collected_at"]) // _STEP * _STEP).group_by("x").agg(furthest).sort("x")
        lines.append(_line(drawn["x"].to_numpy(), y(drawn["signal"])))
    span = period[1] - period[0]
    times = pl.Series([period[0] + span * share for share in (0.06, 0.28, 0.5, 0.72, 0.94)])
    labels = times.dt.to_string("%Y-%m-%d" if span > timedelta(days=5) else "%m-%d %H:%M")
    start, end = x(alarms["rerun_from"]), x(alarms["rerun_to"])
    return Chart(
        CONTROL_WIDTH,
        list(zip(x(times), labels, strict=True)),
        list(zip(y([-1, 0, 1]), ("−1", "0", "+1"), strict=True)),
        lines,
        list(zip(x(alarms["raised_at"]), y(alarms["bias"].fill_null(1).sign()), strict=True)),
        list(zip(start, np.maximum(end - start, 2).round(1), strict=True)),
    )


def curve_chart(curve: pl.DataFrame) -> Chart:
    """Results affected, on a logarithmic axis, against bias: the median, then the most. Allowable bias is shaded."""
    reach, allowed = curve["bias"][-1], curve["allowable_error"][0]

    def x(bias: object) -> np.ndarray:
        return _along(bias, -reach, reach, LEFT, CURVE_WIDTH - RIGHT)

    def y(affected: object) -> np.ndarray:
        return _along(np.log(np.asarray(affected)), 0, np.log(HORIZON), HEIGHT - BOTTOM, TOP)

    biases, counts = reach * np.array([-1, -0.5, 0, 0.5, 1]), [1, 10, 30, 100, HORIZON]
    return Chart(
        CURVE_WIDTH,
        list(zip(x(biases), (number(bias, 2).replace("-", "−") for bias in biases), strict=True)),
        list(zip(y(counts), map(str, counts), strict=True)),
        [_line(x(curve["bias"]), y(curve[name])) for name in ("median", "most")],
        [],
        [(float(x(-allowed)), float((x(allowed) - x(-allowed)).round(1)))] if allowed else [],
    )
