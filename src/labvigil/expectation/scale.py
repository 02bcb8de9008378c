"""Two common scales for all analytes, whatever their unit and skew.

A patient's results change by proportions, so they are followed as *scores*: standardised logarithms.
Patients at large are far from log-normal, so they are described by *ranks*, as normal deviates.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

_KNOTS = np.linspace(-3, 3, 25)
_TAIL = np.array([0.25, 0.5, 1, 2, 4, 8, 16])  # past the last knot, in standard deviations
_RANK_SHARE = 0.15  # a little of the rank in the score evens out analytes that a logarithm does not suit
VALUE, SCORE, RANK, LOG_SLOPE, LOG_STRETCH = range(5)


@dataclass(frozen=True)
class Scale:
    """For each analyte, points of value, score, rank, log(rank per score) and log(score per unit), padded with NaN."""

    lines: np.ndarray

    @classmethod
    def fit(cls, analyte: np.ndarray, value: np.ndarray, analytes: int) -> Scale:
        lines = np.full((analytes, 5, len(_KNOTS) + 2 * len(_TAIL)), np.nan)
        order, rows_of = _rows_by_analyte(analyte)
        for a in range(analytes):
            line = _line(value[order[rows_of.get(a, slice(0))]])
            lines[a, :, : line.shape[1]] = line
        return cls(lines)

    def __len__(self) -> int:
        return len(self.lines)

    def scaled(self, analyte: np.ndarray, value: np.ndarray) -> np.ndarray:
        """The score, the rank and the log slope of each value, along a new first axis."""
        return self._along(analyte, value, VALUE, (SCORE, RANK, LOG_SLOPE)).astype(np.float32)

    def beyond(self, analyte: np.ndarray, score: np.ndarray, deviations: float) -> np.ndarray:
        """Whether each lies more than so many standard deviations past nearly all that training saw."""
        low, high = self._ends[analyte].T
        return np.maximum(low - score, score - high) > _in_tail(deviations)

    @cached_property
    def _ends(self) -> np.ndarray:
        ends = [len(_TAIL), -len(_TAIL) - 1]
        return np.array([line[SCORE, ends] if line.shape[1] > 2 else [-np.inf, np.inf] for line in self._known])

    def scores(self, analyte: np.ndarray, value: np.ndarray) -> np.ndarray:
        return self._along(analyte, value, VALUE, (SCORE,))[0]

    def stretched(self, analyte: np.ndarray, value: np.ndarray) -> np.ndarray:
        """The score and log(score per unit) of each value, along a new first axis."""
        return self._along(analyte, value, VALUE, (SCORE, LOG_STRETCH))

    def values(self, analyte: np.ndarray, score: np.ndarray) -> np.ndarray:
        return self._along(analyte, score, SCORE, (VALUE,))[0]

    def _along(self, analyte: np.ndarray, x: np.ndarray, given: int, wanted: tuple[int, ...]) -> np.ndarray:
        out = np.empty((len(wanted), *x.shape))
        order, rows_of = _rows_by_analyte(analyte)
        ordered = x[order]
        for a, rows in rows_of.items():
            known = self._known[a]
            for place, column in enumerate(wanted):
                out[place, rows] = np.interp(ordered[rows], known[given], known[column])
        out[:, order] = out.copy()
        return out

    @cached_property
    def _known(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(line[:, ~np.isnan(line[VALUE])]) for line in self.lines]


def _rows_by_analyte(analyte: np.ndarray) -> tuple[np.ndarray, dict[int, slice]]:
    """An order of the rows, and the stretch of it that each analyte has, if it has any."""
    ends = [0, *np.bincount(analyte).cumsum().tolist()]
    stretches = {a: slice(start, end) for a, (start, end) in enumerate(pairwise(ends)) if end > start}
    return np.argsort(analyte.astype(np.int16), kind="stable"), stretches


def _in_tail(deviations: np.ndarray | float) -> np.ndarray:
    return 2 * np.log1p(deviations / 2)


def _line(values: np.ndarray) -> np.ndarray:
    """Knots at mid-ranks, and tails that keep rising, ever more slowly, past what training saw."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return np.array([[0.0, 1], *[[0, 0]] * 4])
    ranks = ndtri((np.cumsum(counts) - counts / 2) / len(values))
    chosen = np.unique(np.abs(ranks - _KNOTS[:, None]).argmin(1))
    chosen = chosen if len(chosen) > 1 else np.array([0, len(ranks) - 1])
    x, rank = distinct[chosen], ranks[chosen]
    offset = 0.05 * np.median(values) + np.diff(x).min() / 2  # rounding outweighs proportion near zero
    forward, back = (np.log, np.exp) if x[0] >= 0 else (np.positive, np.positive)
    logs = forward(x + offset)
    usual = np.interp(values, x, logs)
    score = (1 - _RANK_SHARE) * (logs - usual.mean()) / usual.std() + _RANK_SHARE * rank
    below, above = (back(logs[end] + side * _TAIL * usual.std()) - offset for end, side in ((0, -1), (-1, 1)))
    x = np.concatenate([below[::-1], x, above])
    tail = _in_tail(_TAIL)
    score, rank = (np.concatenate([y[0] - tail[::-1], y, y[-1] + tail]) for y in (score, rank))
    return np.array([x, score, rank, *np.log(np.gradient([rank, score], axis=1) / np.gradient([score, x], axis=1))])
