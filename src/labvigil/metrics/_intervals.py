"""95% intervals. One patient's specimens are alike, so it is patients who are resampled."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_MOST_UNDEFINED = 0.05  # of the resamples, beyond which a figure has no interval


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval; NaN for what the data cannot give."""

    value: float
    low: float
    high: float


def bootstrap[Key](
    figures: Callable[[np.ndarray], Mapping[Key, float]],
    patients: ArrayLike,
    rng: np.random.Generator,
    *,
    resamples: int = 200,
) -> dict[Key, Estimate]:
    """Percentile intervals for named figures, all on the same resamples.

    `patients` names each case's patient. `figures` is given each case's weight: how often its patient was drawn.
    """
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    whole = figures(np.ones(len(patient)))
    if len(names) < 2 or not whole:
        return {key: Estimate(float(value), np.nan, np.nan) for key, value in whole.items()}

    def resampled(drawn: np.ndarray) -> np.ndarray:
        found = figures(np.bincount(drawn, minlength=len(names))[patient].astype(float))
        return np.array([found.get(key, np.nan) for key in whole], float)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of figures that some resamples leave undefined
        spread = stats.bootstrap(
            (np.arange(len(names)),), resampled, n_resamples=resamples, batch=50, method="percentile", rng=rng
        ).bootstrap_distribution
        limits = np.nanquantile(spread, [0.025, 0.975], axis=1)
    limits[:, np.isnan(spread).mean(1) > _MOST_UNDEFINED] = np.nan
    return {key: Estimate(float(whole[key]), *ends) for key, ends in zip(whole, limits.T.tolist(), strict=True)}


def proportion(count: int, total: int) -> Estimate:
    """With the exact interval, for independent cases. Unlike a bootstrap's, it is not empty at none or all.

    >>> round(proportion(0, 10).high, 2)
    0.31
    """
    if not total:
        return Estimate(np.nan, np.nan, np.nan)
    return Estimate(count / total, *map(float, stats.binomtest(count, total).proportion_ci()))
