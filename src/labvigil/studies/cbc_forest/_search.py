"""The best subsets of analytes of each size, by the forest's five-fold F1."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats

from labvigil.results.cluster import spread
from labvigil.results.errors import InputError
from labvigil.results.progress import each
from labvigil.studies.cbc_forest._folds import Folds, Subset, at_one_half
from labvigil.studies.cbc_forest._forest import TREES, paper_forest

WAYS = ("racing", "exhaustive", "paper")
LISTED, MOST_SEARCHED = 5, 9  # subsets of each size; analytes
# Each heat: the trees grown by its end, then the share of subsets and the fewest that go on.
_HEATS = ((5, 1 / 3, 9), (15, 0, 12), (35, 0, LISTED))
_SHORT_HEATS, _MANY_PAIRS = ((3, 0.3, 9), (9, 0, 9), (21, 0, LISTED)), 10_000  # with more pairs, few trees rank well
_SHADOW_ROUNDS, _MOST_PAIRS_FOR_SHADOWS = 10, 10_000


@dataclass(frozen=True)
class Scored:
    subset: Subset  # columns
    folds: dict[str, np.ndarray]  # each metric in each fold

    @property
    def f1(self) -> float:
        return float(self.folds["F1"].mean())


def checked_way(way: str) -> str:
    if way not in WAYS:
        raise InputError(f"The search must be one of {', '.join(WAYS)}, but is {way!r}.")
    return way


def search_subsets(
    changes: np.ndarray, wrong: np.ndarray, *, way: str = "racing", seed: int = 0
) -> dict[int, list[Scored]]:
    """For each size, the five best subsets of the columns of `changes`, best first.

    "paper" fits scikit-learn's forest to every subset. "exhaustive" grows the same trees on shared bins. "racing"
    grows only the first trees for subsets that fall behind. Past nine columns, all search the nine most important.
    """
    changes, wrong = np.asarray(changes, float), np.asarray(wrong, bool)
    if changes.ndim != 2 or not np.isfinite(changes).all() or np.bincount(wrong, minlength=2).min() < 10:
        raise InputError("The search needs a table of changes with no gaps, and ten wrong and ten correct pairs.")
    if len(changes) != len(wrong):
        raise InputError(f"There are {len(changes):,} rows of changes, but {len(wrong):,} labels.")
    checked_way(way)
    folds, pool = Folds(changes, wrong, seed), narrowed(changes, wrong, seed)
    heats = () if way != "racing" else _HEATS if len(wrong) < _MANY_PAIRS else _SHORT_HEATS
    race = None if way == "paper" else _race(folds, heats)
    best = {}
    for size in range(1, len(pool) + 1):
        subsets, label = list(combinations(pool, size)), f"Subsets of {size}"
        found = (
            race(subsets, label) if race else zip(subsets, spread(label, folds.by_scikit_learn, subsets), strict=True)
        )
        scored = [Scored(subset, folds.scores(probability)) for subset, probability in found]
        best[size] = sorted(scored, key=lambda one: (-one.f1, one.subset))[:LISTED]
    return best


def _race(
    folds: Folds, heats: tuple[tuple[int, float, int], ...]
) -> Callable[[list[Subset], str], list[tuple[Subset, np.ndarray]]]:
    drawn, states = folds.bootstraps(TREES)

    def grow(votes: dict[Subset, np.ndarray], trees: slice, label: str) -> None:
        own = np.ascontiguousarray(drawn[:, trees])
        each(label, lambda subset: folds.add_votes(subset, own, states[trees], votes[subset]), list(votes))

    def race(subsets: list[Subset], label: str) -> list[tuple[Subset, np.ndarray]]:
        votes, grown = {subset: np.zeros(len(folds.wrong)) for subset in subsets}, 0
        for trees, kept, fewest in heats:
            grow(votes, slice(grown, trees), label)
            f1, grown = {subset: at_one_half(folds.wrong, own / trees)["F1"] for subset, own in votes.items()}, trees
            leaders = sorted(f1, key=f1.__getitem__, reverse=True)[: max(fewest, int(kept * len(f1)))]
            votes = {subset: votes[subset] for subset in leaders}
        grow(votes, slice(grown, TREES), label)
        return [(subset, own / TREES) for subset, own in votes.items()]

    return race


def narrowed(changes: np.ndarray, wrong: np.ndarray, seed: int) -> list[int]:
    """At most nine columns. As in Boruta, one that seldom beats the best shuffled copy goes; then the weakest go."""
    pool, rng = np.arange(changes.shape[1]), np.random.default_rng(seed)
    if len(pool) <= MOST_SEARCHED:
        return pool.tolist()

    def importance(columns: np.ndarray, round_: int) -> np.ndarray:
        rows = rng.permutation(len(wrong))[:_MOST_PAIRS_FOR_SHADOWS]
        real = changes[np.ix_(rows, columns)]
        forest = paper_forest(seed + round_, -1).set_params(max_depth=8)  # deep splits favour many-valued noise
        found = forest.fit(np.hstack([real, rng.permuted(real, axis=0)]), wrong[rows]).feature_importances_
        return found[: len(columns)] - found[len(columns) :].max()

    margins = np.array([importance(pool, round_) for round_ in range(_SHADOW_ROUNDS)])
    rejected = stats.binom.cdf((margins > 0).sum(0), _SHADOW_ROUNDS, 0.5) < 0.05
    pool = pool if rejected.all() else pool[~rejected]
    while len(pool) > MOST_SEARCHED:
        pool = np.sort(pool[np.argsort(-importance(pool, 0))[: max(MOST_SEARCHED, 4 * len(pool) // 5)]])
    return pool.tolist()
