"""A tube, or a whole draw, set against what its patient and anyone else would have given."""

from dataclasses import dataclass

import numpy as np

from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.joint import Joint
from labvigil.results.groups import members, starts_of

WHOLE_DRAW = -1
_RESULTS_AT_ONCE = 16_000


@dataclass(frozen=True)
class Suspects:
    """Sets of results that may be wrong together: one tube of a draw, or all of it."""

    draw: np.ndarray
    tube: np.ndarray
    alone: bool = False  # whether the draw's other tubes are ignored

    def __len__(self) -> int:
        return len(self.draw)

    def take(self, chosen: np.ndarray) -> Suspects:
        return Suspects(self.draw[chosen], self.tube[chosen], self.alone)

    def batches(self, outlook: Outlook, results: int = _RESULTS_AT_ONCE) -> list[np.ndarray]:
        """Places among the suspects, in batches of bounded size. In training, none mixes folds."""
        fold = np.zeros(len(self), int) if outlook.fold is None else outlook.fold[self.draw]
        order = np.lexsort((self.draw, fold))
        batch = np.cumsum(outlook.draws.size[self.draw[order]]) // results + fold[order]
        return np.split(order, np.flatnonzero(np.diff(batch)) + 1) if len(self) else []


@dataclass(frozen=True)
class Weighed:
    """A row for each result or suspect, and a column for each version of the values."""

    scaled: np.ndarray
    residuals: np.ndarray
    solved: np.ndarray
    solved_for_anyone: np.ndarray
    distance: np.ndarray  # squared, from this patient, given the draw's other tubes
    rarity: np.ndarray  # squared distance from the likeliest kinds of patient
    log_ratio: np.ndarray  # anyone's blood against this patient's


class Comparison:
    """A member's expectation for some suspects, ready for any number of versions of their values.

    With several members, all the suspects come once for each.
    """

    def __init__(self, outlook: Outlook, member: int | list[int], suspects: Suspects) -> None:
        asked = member if isinstance(member, list) else [member]
        turn, again = np.divmod(np.arange(len(asked) * len(suspects)), len(suspects))
        draws, count, suspects = outlook.draws, len(turn), suspects.take(again)
        distinct, place = np.unique(suspects.draw, return_inverse=True)
        inputs, forecast = outlook.forecast_of(asked, distinct)
        local, case = members(starts_of(draws.size[distinct]), place)
        rows, source = inputs.rows[local], local + turn[case] * len(inputs.rows)
        forecast = forecast.take(source)
        inside = (suspects.tube[case] == WHOLE_DRAW) | (suspects.tube[case] == draws.tube[rows])
        if suspects.alone:
            own = np.flatnonzero(inside)
            local, source, case, rows, inside = (array[own] for array in (local, source, case, rows, inside))
            forecast = forecast.take(own)

        self.outlook, self.inside = outlook, inside
        self.rows, self.case = rows[inside], case[inside]  # the suspects' own results
        self.values = draws.value[self.rows, None]
        self.size = np.bincount(self.case, minlength=count)
        self.analyte, self.ward = draws.analyte[self.rows], draws.ward[suspects.draw]
        self.forecast = forecast.take(np.flatnonzero(inside))
        self.own, self.about = inputs.own.take(local[inside], 0), inputs.about[place]
        self.draw = Joint(forecast, np.bincount(case, minlength=count), source)
        self.anyone = outlook.expectation.anyone(np.array(asked)[turn], self.analyte, self.size, self.ward)
        self._residuals = forecast.residuals(outlook.scaled[0, rows, None], draws.bound[rows])

        # The draw's other tubes.
        self.rest, self.rest_rows = (
            Joint(forecast.take(np.flatnonzero(~inside)), self.draw.sizes - self.size),
            rows[~inside],
        )
        self.rest_solved = self.rest.solve(self._residuals[~inside])
        self.rest_distance = self.rest.distance(self._residuals[~inside], self.rest_solved)

    def recorded(self) -> Weighed:
        return self.weigh(self.outlook.scaled[:, self.rows, None], self.outlook.draws.bound[self.rows])

    def weigh(self, scaled: np.ndarray, bound: np.ndarray) -> Weighed:
        """Set versions of the suspects' results, one a column, against the patient and against anyone."""
        scores = scaled[0]
        residuals = np.repeat(self._residuals, scores.shape[1], axis=1)
        residuals[self.inside] = self.forecast.residuals(scores, bound)
        solved = self.draw.solve(residuals)
        distance = self.draw.distance(residuals, solved)
        density, rarity, solved_for_anyone = np.empty_like(distance), np.empty_like(distance), np.empty(scores.shape)
        for version in range(scores.shape[1]):
            fit = self.anyone.fit_of(scores[:, version])
            density[:, version], rarity[:, version] = fit.log_density, (fit.chance * fit.distance).sum(1)
            solved_for_anyone[:, version] = np.einsum("ij,ij->i", fit.chance.take(self.case, 0), fit.solved)
        log_ratio = density - self.draw.log_density(distance) + self.rest.log_density(self.rest_distance)
        added = np.maximum(distance - self.rest_distance, 0)
        return Weighed(scaled, residuals[self.inside], solved[self.inside], solved_for_anyone, added, rarity, log_ratio)
