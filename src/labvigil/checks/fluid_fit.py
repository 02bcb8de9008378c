"""How well each fluid explains a tube: take it out again, and see whether the patient is left."""

import numpy as np
from scipy.special import logsumexp

from labvigil.checks.comparison import Comparison, Weighed
from labvigil.checks.tube_density import TubeDensity
from labvigil.results.groups import log_sum, sum_by
from labvigil.simulation.dilution import MOST_SHARE, Mixer

# Three-point Gauss-Hermite quadrature around a first estimate of the share, with the normal density divided out.
_NODES = np.array([-(3**0.5), 0, 3**0.5])
_LOG_WEIGHTS = np.log(np.array([1, 4, 1]) / 6 * np.sqrt(2 * np.pi)) + _NODES**2 / 2
_LIKELIEST = 5  # fluids, which are weighed again under the closer density


class FluidFit:
    def __init__(self, c: Comparison, mixer: Mixer) -> None:
        self._c, self._mixer, self._scale = c, mixer, c.outlook.expectation.scale
        # Near the expected values, each fluid moves the scores along a straight line.
        self._expected = self._scale.values(c.analyte, c.forecast.mean)[:, None]
        self._slope = np.exp(self._scale.stretched(c.analyte, self._expected)[1])
        line = self._slope * mixer.displaced.T[c.analyte] * (mixer.contents.T[c.analyte] - self._expected)
        self._pull = c.draw.solve(self._in_draw(line))[c.inside]
        self._precision = sum_by(c.case, line * self._pull, len(c.size))

    def _in_draw(self, columns: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(self._c.inside), columns.shape[1]), np.float32)
        whole[self._c.inside] = columns
        return whole

    def _first_estimate(self, reported: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each suspect's share of each fluid and its standard error, by least squares."""
        c, (low, high) = self._c, self._mixer.shares.T
        pulled = sum_by(c.case, self._slope * (reported - self._expected) * self._pull, len(c.size))
        usual, sure = np.sqrt(low * high), (3 / (high - low)) ** 2
        share = ((pulled + sure * usual) / (self._precision + sure)).clip(low, MOST_SHARE)
        return share, np.minimum((self._precision + sure) ** -0.5, share / 2.5)

    def of(self, values: np.ndarray, weighed: Weighed, version: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """By suspect and fluid, for one version of the values: the log likelihood ratio against none, and the share."""
        shares, prior, ratios = self._at_shares(values, weighed, version)
        total = log_sum(ratios + prior)
        return total[..., 0], (np.exp(ratios + prior - total) * shares).sum(2)

    def closely(self, density: TubeDensity, member: int, weighed: Weighed) -> tuple[np.ndarray, np.ndarray]:
        """For the recorded values, log likelihood ratios against none: each fluid's, and any one's under `density`."""
        c = self._c
        shares, prior, ratios = self._at_shares(c.values, weighed, 0)
        by_fluid = logsumexp(ratios + prior, 2)
        prior = prior + np.log(self._mixer.chance)[:, None]
        rough = by_fluid + np.log(self._mixer.chance)
        likeliest = np.arange(len(rough))[:, None], np.argsort(-rough, 1, kind="stable")[:, :_LIKELIEST]
        fluid, share = likeliest[1][c.case, :, None], shares[likeliest][c.case]
        true, kept = (
            part.reshape(len(part), -1)
            for part in self._mixer.unmixed(c.analyte[:, None, None], c.values[..., None], fluid, share)
        )
        fits = density.log_density(c, member, np.hstack([c.values, true]), np.hstack([np.ones_like(c.values), kept]))
        close = logsumexp(fits[:, 1:] - fits[:, :1] + prior[likeliest].reshape(len(rough), -1), 1)
        others = logsumexp(rough, 1) - logsumexp(rough[likeliest], 1)  # the other fluids keep their proportion
        return by_fluid, close + others

    def _at_shares(
        self, values: np.ndarray, weighed: Weighed, version: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By suspect, fluid and node: a share, its log weight in the integral, and the log likelihood ratio there."""
        c, reported = self._c, values[:, [version]]
        centre, error = (part[..., None] for part in self._first_estimate(reported))
        shares = np.minimum(centre + error * _NODES, MOST_SHARE)
        fluid = np.arange(shares.shape[1])[:, None]
        true, kept = self._mixer.unmixed(c.analyte[:, None, None], reported[..., None], fluid, shares[c.case])
        scores, slopes = self._scale.stretched(c.analyte, np.hstack([reported, true.reshape(len(true), -1)]))
        moved = scores[:, 1:] - scores[:, :1]
        steps, plain = self._in_draw(moved), weighed.distance[:, [version]] + c.rest_distance
        crossed = sum_by(c.case, moved * weighed.solved[:, [version]], len(c.size))
        distance = np.maximum(plain + 2 * crossed + c.draw.distance(steps, c.draw.solve(steps)), 0)
        stretch = sum_by(c.case, slopes[:, 1:] - slopes[:, :1] - np.log(kept.reshape(moved.shape)), len(c.size))
        ratios = (c.draw.log_density(distance) - c.draw.log_density(plain) + stretch).reshape(shares.shape)
        return shares, self._mixer.log_density(fluid, shares) + np.log(error) + _LOG_WEIGHTS, ratios

    def by_fluid(self, values: np.ndarray, weighed: Weighed) -> np.ndarray:
        """The log likelihood ratios by suspect, version and fluid."""
        return np.stack([self.of(values, weighed, version)[0] for version in range(values.shape[1])], 1)
