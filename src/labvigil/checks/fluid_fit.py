"""How well each fluid, at each share, explains a tube: take it out again, and see whether the patient is left."""

import numpy as np
from scipy.special import logsumexp

from labvigil.checks.comparison import Comparison, Weighed
from labvigil.results.groups import sum_by
from labvigil.simulation.dilution import Mixer

_PLACES = np.array([0.04, 0.25, 0.5, 0.85])  # in each fluid's range of shares


class FluidFit:
    def __init__(self, c: Comparison, mixer: Mixer, places: np.ndarray = _PLACES) -> None:
        fluid = np.repeat(np.arange(len(mixer.chance)), len(places))
        self.shares = mixer.share_at(fluid, np.tile(places, len(mixer.chance)))
        self._c, self._shape = c, (len(c.size), len(mixer.chance), len(places))
        # Mixing is a straight line for each analyte: reported = added + kept * true.
        analytes = np.arange(mixer.contents.shape[1])[:, None]
        low, high = (mixer.mixed(analytes, np.array(level), fluid, self.shares, 0.5) for level in (1e4, 2e4))
        self._kept, self._added = ((high - low) / 1e4)[c.analyte], (2 * low - high)[c.analyte]

    def by_share(self, values: np.ndarray, weighed: Weighed, version: int) -> np.ndarray:
        """Log likelihood ratios against no fluid, by suspect, fluid and share, for one version of the values."""
        c, reported = self._c, values[:, [version]]
        true = (reported - self._added) / self._kept
        steps = np.zeros((len(c.inside), true.shape[1]))
        steps[c.inside] = moved = (
            c.outlook.expectation.scale.scores(c.analyte, true) - weighed.scaled[0, :, [version]].T
        )
        plain = weighed.distance[:, [version]] + c.rest_distance
        crossed = sum_by(c.case, moved * weighed.solved[:, [version]], len(c.size))
        distance = np.maximum(plain + 2 * crossed + c.draw.distance(steps, c.draw.solve(steps)), 0)
        # Scores are logarithms, so a fluid's own solutes narrow the spread of what is reported.
        narrowing = np.divide(reported, true * self._kept, out=np.ones_like(true), where=(true > 0) & (reported > 0))
        narrowed = sum_by(c.case, np.log(narrowing.clip(0.2, 20)), len(c.size))
        return (c.draw.log_density(distance) - c.draw.log_density(plain) + narrowed).reshape(self._shape)

    def by_fluid(self, values: np.ndarray, weighed: Weighed) -> np.ndarray:
        """The same by suspect, version and fluid, whatever the share."""
        each = [logsumexp(self.by_share(values, weighed, version), 2) for version in range(values.shape[1])]
        return np.stack(each, 1) - np.log(self._shape[2])
