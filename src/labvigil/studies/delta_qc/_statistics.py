"""Moving averages and SDs of single results and of deltas, over the paper's grid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from scipy import special

from labvigil.drift.averages import MovingStatistic, Statistic
from labvigil.studies.delta_qc._alarms import MOST_FALSE, Performance, equal_limit
from labvigil.studies.delta_qc._streams import BIASED, UNBIASED, View
from labvigil.studies.delta_qc._subject import Subject

METHODS: dict[str, tuple[bool, Statistic]] = {
    "Single MA": (False, "average"),
    "Single MovSD": (False, "sd"),
    "Delta MA": (True, "average"),
    "Delta MovSD": (True, "sd"),
}
TRUNCATIONS = (0, 0.01, 0.05, 0.1, 0.15, 0.2, 0.4)  # at each end: the paper's six, and the 10% of its tables
BLOCKS = (10, 30, 50, 90, 110, 130, 150)
_REFERENCE = 0.025  # of single results at each end, in place of a reference interval


@dataclass(frozen=True)
class Preparation:
    """Box-Cox, the delta and the truncation, as learnt from unbiased results."""

    words: str
    inputs: Callable[[View], np.ndarray]  # NaN for a result that is left out

    @classmethod
    def fit(cls, training: View, *, delta: bool, box_cox: bool, truncation: float, winsorise: bool) -> Preparation:
        scale = MovingStatistic.fit(pl.DataFrame({"value": training.value}), "average", block=2, box_cox=box_cox)

        def scaled(values: np.ndarray) -> np.ndarray:
            return values if scale.power is None else special.boxcox(np.maximum(values, scale.least), scale.power)

        def raw(value: np.ndarray, earlier: np.ndarray) -> np.ndarray:
            return (scaled(value) - scaled(earlier) if delta else scaled(value)).round(12)

        cut = truncation if delta else _REFERENCE + truncation * (1 - 2 * _REFERENCE)
        ends = np.nanquantile(raw(training.seen, training.seen_earlier), [cut, 1 - cut]) if cut else (-np.inf, np.inf)

        def inputs(view: View) -> np.ndarray:
            if winsorise:
                return raw(view.value, view.earlier).clip(*ends)
            seen = raw(view.seen, view.seen_earlier)
            return np.where((seen >= ends[0]) & (seen <= ends[1]), raw(view.value, view.earlier), np.nan)

        return cls(f"{truncation:.0%} {'winsorised' if winsorise else 'truncated'}{', Box-Cox' * box_cox}", inputs)

    def stacked(self, views: list[View]) -> np.ndarray:
        return np.array([self.inputs(view) for view in views])


def _preparations(training: View, delta: bool, *, or_winsorised: bool = False) -> Iterator[Preparation]:
    transformations = (False, True) if training.value.min() >= 0 else (False,)
    for box_cox, truncation, winsorise in product(transformations, TRUNCATIONS, (False, True)[: 1 + or_winsorised]):
        yield Preparation.fit(training, delta=delta, box_cox=box_cox, truncation=truncation, winsorise=winsorise)


def moving(inputs: np.ndarray, statistic: Statistic, block: int) -> np.ndarray:
    """Along the last axis. One day runs on into the next, whose warm-up flushes it out."""
    stream = pl.DataFrame({"value": inputs.ravel()})
    return MovingStatistic(statistic=statistic, block=block).of(stream).to_numpy().reshape(inputs.shape)


def control_limits(unbiased: np.ndarray) -> dict[str, tuple[float, float]]:
    """The paper's three kinds, of which the symmetric has two widths."""
    days = np.array_split(unbiased, max(1, len(unbiased) // (UNBIASED + BIASED)))
    mean, sd = unbiased.mean(), unbiased.std()
    return {
        "2.5 SD": (mean - 2.5 * sd, mean + 2.5 * sd),
        "3 SD": (mean - 3 * sd, mean + 3 * sd),
        "99% of all": (np.quantile(unbiased, 0.005), np.quantile(unbiased, 0.995)),
        "daily extremes": (np.quantile([d.min() for d in days], 0.05), np.quantile([d.max() for d in days], 0.95)),
    }


def _usual(inputs: np.ndarray, statistic: Statistic, block: int) -> np.ndarray | None:
    """The statistic on unbiased results; None if it never varies, as when truncation leaves one value."""
    found = moving(inputs, statistic, block)
    found = found[~np.isnan(found)]
    return found if len(found) > block and np.ptp(found) > 1e-6 * np.abs(found).max() + 1e-9 else None


def best_as_published(subject: Subject, method: str) -> Performance | None:
    """With limits from the training set: the setting with the least cumulative MNPed at under 5% false positives."""
    (delta, statistic), training, days = METHODS[method], subject.whole(subject.training), subject.days(subject.test)

    def settings() -> Iterator[Performance]:
        for preparation in _preparations(training, delta):
            unbiased, inputs = preparation.inputs(training), preparation.stacked(days)
            for block in BLOCKS:
                if (usual := _usual(unbiased, statistic, block)) is not None:
                    signal = moving(inputs, statistic, block)[..., -BIASED:]
                    for kind, (low, high) in control_limits(usual).items():
                        setting = f"block {block}, {preparation.words}, {kind}"
                        yield Performance.of(setting, (signal < low) | (signal > high))

    allowed = (one for one in settings() if one.false_rate < MOST_FALSE)
    return min(allowed, key=lambda one: one.cumulative, default=None)


def best_as_deployed(subject: Subject, method: str) -> Performance | None:
    """The setting that does best at the first site, tried at the second. Each site's limit is `equal_limit`."""
    delta, statistic = METHODS[method]
    home, days = subject.whole(subject.first_site), subject.days(subject.first_site)

    def tried(unbiased: np.ndarray, inputs: np.ndarray, block: int, words: str) -> Performance | None:
        if (usual := _usual(unbiased, statistic, block)) is None:
            return None
        distance = np.abs(moving(inputs, statistic, block) - usual.mean())
        return Performance.of(f"block {block}, {words}", distance > equal_limit(np.abs(usual - usual.mean())) + 1e-9)

    ranked = []
    for preparation in _preparations(home, delta, or_winsorised=True):
        unbiased, inputs = preparation.inputs(home), preparation.stacked(days)
        for block in BLOCKS:
            if found := tried(unbiased, inputs, block, preparation.words):
                ranked.append((found.cumulative, block, preparation))
    away, days = subject.whole(subject.test), subject.days(subject.test)
    attempts = (
        tried(preparation.inputs(away), preparation.stacked(days), block, preparation.words)
        for _, block, preparation in sorted(ranked, key=lambda entry: entry[0])
    )
    return next(filter(None, attempts), None)
