"""The geometry of a small chart: one analyte's history, with the suspect result and its expected range."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 210, 84
BEFORE, AFTER = 9, 3  # results shown on each side of the suspect one
_LEFT, _RIGHT, _TOP, _BOTTOM = 38, 10, 8, 18


@dataclass(frozen=True)
class HistoryChart:
    before: list[tuple[float, float]]
    suspect: tuple[float, float]
    after: list[tuple[float, float]]
    band: tuple[float, float]  # top and height
    ticks: list[tuple[float, float]]  # height and value
    times: list[tuple[float, str]]
    transfusions: list[float]  # each stands between the results before and after it
    width: int = WIDTH
    height: int = HEIGHT


def history_chart(
    series: list[tuple[float, float]], place: int, low: float, high: float, transfused: Sequence[float] = ()
) -> HistoryChart:
    """`series` is hours and values, with the suspect at `place`. Results are evenly spaced, since gaps vary so much."""
    first = max(place - BEFORE, 0)
    shown, place = series[first : place + AFTER + 1], place - first
    least, most = min(low, *(v for _, v in shown)), max(high, *(v for _, v in shown))

    def x(index: float) -> float:
        return round(_LEFT + 6 + (WIDTH - _LEFT - _RIGHT - 6) * (index - place + BEFORE) / (BEFORE + AFTER), 1)

    def y(value: float) -> float:
        return round(_TOP + (HEIGHT - _TOP - _BOTTOM) * (most - value) / ((most - least) or 1), 1)

    points = [(x(index), y(value)) for index, (_, value) in enumerate(shown)]
    # The time of the result before, and of those at the ends where their labels have room.
    ends = (index for index in (0, len(shown) - 1) if index != place and (not place or abs(index - place + 1) >= 4))
    marked = {*ends, place - 1} - {-1}
    times = [(x(index), _interval(shown[index][0] - shown[place][0])) for index in sorted(marked)]
    band = y(high), max(round(y(low) - y(high), 1), 1)
    gaps = {bisect_right([at for at, _ in shown], hours - 1e-6) for hours in transfused}
    marks = [x(gap - 0.5) for gap in sorted(gaps) if 0 < gap < len(shown)]
    ticks = [(y(value), value) for value in (least, most)]
    return HistoryChart(points[:place], points[place], points[place + 1 :], band, ticks, times, marks)


def _interval(hours: float) -> str:
    units = ((8766, "y"), (24, "d"), (1, "h"))
    size, unit = next(((size, unit) for size, unit in units if abs(hours) >= 2 * size), (1 / 60, "min"))
    return f"{hours / size:+.0f} {unit}".replace("-", "−")
