"""A comparison as the inputs of a judge. A case is one version of one suspect's values."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from labvigil.checks.comparison import Comparison, Weighed
from labvigil.expectation import history
from labvigil.results.groups import members, starts_of, sum_by

# The columns of `Evidence.by_result` that are also given analyte by analyte.
_BY_ANALYTE = [0, 1, 2, 4, 10]


@dataclass(frozen=True)
class Evidence:
    size: np.ndarray  # per case
    overall: np.ndarray  # starts with the inputs about the draw, and ends with the comparison's own log ratio
    other_tubes: np.ndarray  # the score of each common analyte
    ward: np.ndarray
    analyte: np.ndarray  # per result
    by_result: np.ndarray
    deltas: np.ndarray  # as `deltas_of` gives them, or no columns

    @classmethod
    def joined(cls, parts: list[Evidence]) -> Evidence:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @cached_property
    def starts(self) -> np.ndarray:
        return starts_of(self.size)

    @cached_property
    def case(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.size)), self.size)

    @property
    def with_history(self) -> np.ndarray:
        """How many of each case's results have an earlier one."""
        return np.bincount(self.case, self.by_result[:, -len(history.OWN_SUMMARY)], len(self.size))

    def take(self, cases: np.ndarray) -> Evidence:
        rows, _ = members(self.starts, cases)
        size, overall, others, ward = (a.take(cases, 0) for a in (self.size, self.overall, self.other_tubes, self.ward))
        per_result = (a.take(rows, 0) for a in (self.analyte, self.by_result, self.deltas))
        return Evidence(size, overall, others, ward, *per_result)

    def by_analyte(self, absent: float) -> np.ndarray:
        """For each case and common analyte: a few inputs, whether it was measured, and the other tubes' score."""
        count, width = self.other_tubes.shape
        table = np.full((count, width, len(_BY_ANALYTE) + 2), absent, np.float32)
        common = np.flatnonzero(self.analyte < width)
        own = np.hstack([self.by_result.take(common, 0)[:, _BY_ANALYTE], np.ones((len(common), 1), np.float32)])
        table[self.case[common], self.analyte[common], :-1] = own
        table[:, :, -1] = self.other_tubes
        return table


def evidence_of(c: Comparison, weighed: Weighed, suspect: np.ndarray, version: np.ndarray) -> Evidence:
    rows, case = members(starts_of(c.size), suspect)
    at, count, size = (rows, version[case]), len(suspect), c.size[suspect]
    score, rank, log_slope = weighed.scaled[:, *at]
    own, mean, spread = c.own.take(rows, 0).T.copy(), c.forecast.mean[rows], c.forecast.spread[rows]

    # Each result's distance from the patient alone, given the draw's other results, and from anyone's.
    given_others, among_anyone = c.draw.precision[c.inside][rows] ** -0.5, c.anyone.joint.precision[rows] ** -0.5
    alone, jointly = weighed.residuals[at] / spread, weighed.solved[at] * given_others
    unusual = weighed.solved_for_anyone[at] * among_anyone
    ratio_alone = surprise(alone) + np.log(spread) - rank**2 / 2 + log_slope
    ratio_jointly = surprise(jointly) - surprise(unusual) + np.log(given_others / among_anyone)
    step = (score - own[history.OWN_LAST]) * own[history.OWN_SEEN]
    alone, jointly, unusual, stepped = np.arcsinh([alone, jointly, unusual, 2 * step])
    by_result = [
        *(rank, alone, jointly, unusual, stepped),
        *(np.abs(alone), np.abs(jointly), np.abs(stepped), np.abs(rank), rank * mean / 2),
        *(ratio_alone / 2, ratio_jointly / 2, mean, np.log(spread) + 1, np.log(given_others) + 1),
        *(np.abs(step - own[earlier]) for earlier in (history.OWN_TO_SECOND, history.OWN_TO_USUAL)),
        *own[history.OWN_SUMMARY],
    ]
    log_ratio, rest_size = weighed.log_ratio[suspect, version], c.rest.sizes[suspect]
    overall = [
        *c.about[suspect].T,
        *(np.arcsinh(sum_by(case, ratio, count) / 4) for ratio in (ratio_alone, ratio_jointly)),
        *(np.log(0.1 + distance[suspect, version] / size) for distance in (weighed.distance, weighed.rarity)),
        np.log((1 + c.rest_distance[suspect, 0]) / (1 + rest_size)),
        np.log1p(rest_size) / 2,
        np.log(size) - 2,
        sum_by(case, own[history.OWN_SEEN], count) / size,
        sum_by(case, np.log(spread), count) / 10,
        log_ratio / 10,
        np.arcsinh(log_ratio / 2),
    ]
    per_result = c.analyte[rows], _columns(by_result), np.empty((len(rows), 0), np.float32)
    return Evidence(size, _columns(overall), _other_tubes(c)[suspect], c.ward[suspect], *per_result)


def deltas_of(c: Comparison, values: np.ndarray, suspect: np.ndarray, version: np.ndarray) -> np.ndarray:
    """What a delta check sees of each result: its value, the last one, their difference and ratio, and the hours."""
    draws, (rows, case) = c.outlook.draws, members(starts_of(c.size), suspect)
    value, before = values[rows, version[case]], c.outlook.history.before[c.rows[rows]]
    last = np.where(before < 0, np.nan, c.outlook.history.draws.value[before])
    hours = np.where(before < 0, np.nan, draws.hours[draws.draw[c.rows[rows]]] - draws.hours[draws.draw[before]])
    with np.errstate(all="ignore"):  # trees take what is infinite or undefined
        return _columns([value, last, value - last, value / last, hours])


def surprise(distance: np.ndarray) -> np.ndarray:
    """How much less likely a result is than the expected one, as a logarithm, under a t with 4 degrees of freedom."""
    return 2.5 * np.log1p(distance**2 / 4)


def _columns(columns: list[np.ndarray]) -> np.ndarray:
    return np.array(columns, np.float32).T.copy()


def _other_tubes(c: Comparison) -> np.ndarray:
    table = np.zeros((len(c.size), c.outlook.history.latest.shape[1]), np.float32)
    analyte = c.outlook.draws.analyte[c.rest_rows]
    common = analyte < table.shape[1]
    table[c.rest.group[common], analyte[common]] = c.outlook.scaled[0, c.rest_rows[common]]
    return table
