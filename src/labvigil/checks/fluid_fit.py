"""How well each fluid, at each share, explains a tube's distance from what was expected."""

import numpy as np
from scipy.special import logsumexp

from labvigil.checks.comparison import Comparison, Weighed
from labvigil.results.groups import sum_by
from labvigil.simulation.dilution import Mixer

_PLACES = np.array([0.05, 0.35, 0.65, 0.95])  # in each fluid's range of shares


class FluidFit:
    """Each mixture moves the expected results by a step. The spread around them is taken to stay as it was."""

    def __init__(self, c: Comparison, mixer: Mixer, places: np.ndarray = _PLACES) -> None:
        scale, self._c = c.outlook.expectation.scale, c
        fluid = np.repeat(np.arange(len(mixer.chance)), len(places))
        self.shares = mixer.share_at(fluid, np.tile(places, len(mixer.chance)))
        self._shape = len(c.size), len(mixer.chance), len(places)
        expected = scale.values(c.analyte, c.forecast.mean)[:, None]
        mixed = mixer.mixed(c.analyte[:, None], expected, fluid, self.shares, 0.5)
        self.steps = scale.scores(c.analyte, mixed) - scale.scores(c.analyte, expected)
        whole = np.zeros((len(c.inside), len(fluid)))
        whole[c.inside] = self.steps
        self._own_distance = c.draw.distance(whole, c.draw.solve(whole))

    def by_share(self, weighed: Weighed, version: int) -> np.ndarray:
        """Log likelihood ratios against no fluid, by suspect, fluid and share."""
        c = self._c
        plain = weighed.distance[:, [version]] + c.rest_distance
        crossed = sum_by(c.case, self.steps * weighed.solved[:, [version]], len(c.size))
        distance = np.maximum(plain - 2 * crossed + self._own_distance, 0)
        return (c.draw.log_density(distance) - c.draw.log_density(plain)).reshape(self._shape)

    def by_fluid(self, weighed: Weighed) -> np.ndarray:
        """The same by suspect, version and fluid, whatever the share."""
        each = [logsumexp(self.by_share(weighed, version), 2) for version in range(weighed.distance.shape[1])]
        return np.stack(each, 1) - np.log(self._shape[2])
