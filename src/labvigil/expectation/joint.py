"""The joint distribution of results that move together: a multivariate Student t for each group."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from labvigil.results.groups import starts_of, sum_by

FREEDOM = 8.0
LEAST_NOISE = 0.15**2  # results are rounded, so none is ever certain
_FEW, _MANY = 8, 3000  # groups; and numbers, in matrices to invert
_WIDTHS = np.array([1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96])


@dataclass(frozen=True)
class Forecast:
    """For each result, in normal scores: its mean, its loadings on shared factors, and its own noise."""

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray  # a variance

    @classmethod
    def joined(cls, parts: list[Forecast]) -> Forecast:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, columns))

    @property
    def spread(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->i", self.loadings, self.loadings) + self.noise)

    def take(self, rows: np.ndarray) -> Forecast:
        return Forecast(self.mean[rows], self.loadings.take(rows, 0), self.noise[rows])

    def residuals(self, scores: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """Distances from the mean, a column for each version. A bound that allows the mean is no distance."""
        residuals = scores - self.mean[:, None]
        if bound.any():
            residuals[residuals * bound.reshape(len(bound), -1) < 0] = 0
        return residuals


class Joint:
    """Consecutive groups of results, of the given sizes, each with its covariance inverted once."""

    def __init__(self, forecast: Forecast, sizes: np.ndarray, kinds: np.ndarray | None = None) -> None:
        """Results of equal `kinds` have equal loadings and noise, so groups that are alike share one inverse."""
        self.forecast, self.sizes = forecast, sizes
        self._log_determinant = np.zeros(len(sizes))
        self._blocks = []
        count, starts, bucket = len(forecast.mean), starts_of(sizes), np.searchsorted(_WIDTHS, sizes)
        if len(sizes) < _FEW:  # one call for all is quicker than a tight fit for each
            bucket[:] = bucket.max(initial=0)
        loadings, noise = _padded(forecast.loadings, 0), _padded(forecast.noise, 1)
        precision = np.empty(count + 1, noise.dtype)
        for b in np.flatnonzero(np.bincount(bucket[sizes > 0])):
            groups, along = np.flatnonzero((bucket == b) & (sizes > 0)), np.arange(_WIDTHS[b])
            rows = np.where(along < sizes[groups, None], starts[groups, None] + along, count)
            first, like = _distinct(rows, kinds)
            block = loadings.take(rows[first], 0)
            covariance = (block @ block.transpose(0, 2, 1).copy()).astype(np.float64, copy=False)
            covariance[:, along, along] += noise[rows[first]]
            inverse, log_determinant = _inverted(covariance)
            inverse, self._log_determinant[groups] = (
                inverse.astype(noise.dtype, copy=False)[like],
                log_determinant[like],
            )
            precision[rows] = inverse[:, along, along]
            self._blocks.append((rows, inverse))
        self.precision = precision[:-1]  # of each result, given the others of its group
        self.group = np.repeat(np.arange(len(sizes)), sizes)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        """The inverse covariance times each column."""
        padded = _padded(columns.astype(self.precision.dtype, copy=False), 0)
        out = np.empty_like(padded)
        for rows, inverse in self._blocks:
            out[rows] = inverse @ padded.take(rows, 0)
        return out[:-1]

    def distance(self, residuals: np.ndarray, solved: np.ndarray) -> np.ndarray:
        """Each group's squared Mahalanobis distance, for each column."""
        return np.maximum(sum_by(self.group, residuals * solved, len(self.sizes)), 0)

    def tightness(self, distance: np.ndarray) -> np.ndarray:
        """How much each group counts: less, the further out it lies."""
        return (FREEDOM + self.sizes[:, None].astype(np.float32)) / (FREEDOM + distance)

    def log_density(self, distance: np.ndarray) -> np.ndarray:
        half = (FREEDOM + self.sizes) / 2
        peak = gammaln(half) - gammaln(FREEDOM / 2) - (self.sizes * np.log(FREEDOM * np.pi) + self._log_determinant) / 2
        return peak[:, None].astype(distance.dtype) - half[:, None].astype(distance.dtype) * np.log1p(
            distance / FREEDOM
        )

    def log_density_at(self, residuals: np.ndarray) -> np.ndarray:
        return self.log_density(self.distance(residuals, self.solve(residuals)))

    def gradients(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of minus the log density, by the mean, the loadings and the noise. `residuals` is one column."""
        loadings = self.forecast.loadings
        both = self.solve(np.hstack([residuals, loadings]))
        solved = both[:, :1]
        pull = self.tightness(self.distance(residuals, solved))[self.group] * solved
        factors = sum_by(self.group, solved * loadings, len(self.sizes))[self.group]
        return -pull, both[:, 1:] - pull * factors, (self.precision[:, None] - pull * solved) / 2


def _inverted(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses and log determinants. Many small matrices go twice as fast by halves as one by one in LAPACK."""
    if covariance.size < _MANY:
        return np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
    if not (half := covariance.shape[1] // 2):
        return 1 / covariance, np.log(covariance[:, 0, 0])
    first, of_first = _inverted(covariance[:, :half, :half])
    slopes = covariance[:, half:, :half] @ first
    rest, of_rest = _inverted(covariance[:, half:, half:] - slopes @ covariance[:, :half, half:])
    inverse, cross = np.empty(covariance.shape), -(rest @ slopes)
    inverse[:, :half, :half], inverse[:, half:, half:] = first - slopes.transpose(0, 2, 1) @ cross, rest
    inverse[:, half:, :half], inverse[:, :half, half:] = cross, cross.transpose(0, 2, 1)
    return inverse, of_first + of_rest


def _distinct(rows: np.ndarray, kinds: np.ndarray | None) -> tuple[np.ndarray | slice, np.ndarray | slice]:
    """One group of each sort, and which of those each group is like."""
    if kinds is None or len(rows) < 2:
        return slice(None), slice(None)
    sorts = _padded(kinds.astype(np.int32), -1)[rows]
    _, first, like = np.unique(sorts.view(f"V{sorts[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    return first, like


def _padded(rows: np.ndarray, fill: float) -> np.ndarray:
    return np.concatenate([rows, np.full((1, *rows.shape[1:]), fill, rows.dtype)])
