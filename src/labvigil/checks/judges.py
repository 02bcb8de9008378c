"""Judges learn the likelihood ratio of an error from recorded specimens and from errors planted in them.

There is one for each fold, a network and boosted trees together. They learn from the comparisons of
members that never saw the patient, since that is what they meet in use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
lazy import lightgbm  # it takes a second, and only judging needs it
lazy from scipy.optimize import minimize  # slow to import, and screening does not need it

from labvigil.checks import judge_network
from labvigil.checks.comparison import Comparison, Suspects
from labvigil.checks.evidence import Evidence, evidence_of
from labvigil.checks.judge_trees import ON_COMPARISON, Trees
from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Stored, Weights, nested, numbered
from labvigil.results.progress import each

PREVIOUS_WRONG = 0.01  # the chance that the previous draw misleads, through any kind of error
# Log ratios below which one network is enough; or one judge; or two or more.
_PLAINLY_RIGHT = (-4.0, -3.0, -2.5)
# Where fewer results have a history, judges differ by only about 0.3, so one is enough well short of any alert.
_TELLING, _NO_ALERT = 3, 0.5
_MOST_TREE_CASES, _FEW_SUSPECTS = 150_000, 4


@dataclass(frozen=True)
class Cases:
    evidence: Evidence
    wrong: np.ndarray
    weight: np.ndarray  # one over the chance that the case was kept
    fold: np.ndarray


# The cases to learn from in one comparison: evidence, which of it is planted, and weights.
Planter = Callable[[Comparison, np.random.Generator], tuple[Evidence, np.ndarray, np.ndarray]]


def gather_cases(label: str, views: list[tuple[Outlook, Suspects]], plant: Planter, rng: np.random.Generator) -> Cases:
    batches = [(outlook, suspects.take(batch)) for outlook, suspects in views for batch in suspects.batches(outlook)]
    generators = rng.spawn(len(batches))

    def cases_in(place: int) -> tuple[Evidence, np.ndarray, np.ndarray, np.ndarray]:
        outlook, suspects = batches[place]
        (member,) = members_for(outlook, suspects)
        evidence, wrong, weight = plant(Comparison(outlook, member, suspects), generators[place])
        return evidence, wrong, weight, np.full(len(wrong), member)

    evidence, *rest = zip(*each(label, cases_in, range(len(batches))), strict=True)
    return Cases(Evidence.joined(list(evidence)), *map(np.concatenate, rest))


def either(usual: np.ndarray, other: np.ndarray, chance: float) -> np.ndarray:
    """The log ratio when a correct tube has that chance of following another expectation."""
    return -np.logaddexp(np.log1p(-chance) - usual, np.log(chance) - other)


def members_for(outlook: Outlook, suspects: Suspects) -> list[int]:
    return list(outlook.expectation.members) if outlook.fold is None else [int(outlook.fold[suspects.draw[0]])]


def _recorded_evidence(comparison: Comparison) -> Evidence:
    count = len(comparison.size)
    return evidence_of(comparison, comparison.recorded(), np.arange(count), np.zeros(count, int))


@dataclass(frozen=True)
class Judges:
    networks: list[Weights]
    trees: list[str]
    calibration: np.ndarray  # slope and intercept
    kind: Trees

    @classmethod
    def fit(
        cls,
        label: str,
        cases: Cases,
        training: Outlook,
        rng: np.random.Generator,
        *,
        kind: Trees = ON_COMPARISON,
        brief: bool = False,
    ) -> Judges:
        """`brief` is for an easy question."""
        scope, folds = training.expectation.scope, training.expectation.members
        generators = rng.spawn(len(folds))
        shape = len(scope.units), len(scope.wards), len(np.unique(training.draws.patient))
        sides = [np.flatnonzero(cases.wrong == side) for side in (False, True)]
        sample = np.sort(np.concatenate([rng.permutation(side)[: _MOST_TREE_CASES // 2] for side in sides]))
        evidence, wrong, weight = cases.evidence.take(sample), cases.wrong[sample], cases.weight[sample]
        weight = weight / np.where(wrong, weight[wrong].sum(), weight[~wrong].sum()) * len(sample) / 2
        odds = np.full(len(sample), np.log(wrong.sum() / (~wrong).sum()))  # trees that start here learn the ratio
        evening = {"weight": weight} if kind.balanced else {"init_score": odds}
        table = lightgbm.Dataset(kind.table(evidence), wrong, params=kind.settings, **evening).construct()
        subsets = [table.subset(np.flatnonzero(cases.fold[sample] != member).tolist()).construct() for member in folds]

        def fit(member: int) -> tuple[Weights, str]:
            taught, own_rng = np.flatnonzero(cases.fold != member), generators[member]
            network = judge_network.fit_network(
                cases.evidence, cases.wrong, cases.weight, taught, shape, own_rng, 3 if brief else 15
            )
            settings = kind.settings | {"seed": int(own_rng.integers(2**30))}
            booster = lightgbm.train(settings, subsets[member], kind.count // 3 if brief else kind.count)
            return network, booster.model_to_string()

        networks, trees = zip(*each(label, fit, folds), strict=True)
        raw, held_out = cls(list(networks), list(trees), np.array([1.0, 0.0]), kind), np.empty(len(sample))
        for member in folds:
            for part in np.array_split(np.flatnonzero(cases.fold[sample] == member), 8):
                if len(part):
                    held_out[part] = raw._opinion(member, evidence.take(part))
        return cls(raw.networks, raw.trees, _calibration(held_out, wrong, weight), kind)

    @cached_property
    def boosters(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_str=text) for text in self.trees]

    def _opinion(self, member: int, evidence: Evidence) -> np.ndarray:
        return self._with_trees(member, evidence, judge_network.log_ratios(self.networks[member], evidence))

    def _with_trees(self, member: int, evidence: Evidence, network: np.ndarray) -> np.ndarray:
        trees = self.boosters[member].predict(self.kind.table(evidence), raw_score=True, num_threads=1)
        return (network + np.asarray(trees)) / 2

    def log_ratio_of(self, member: int, evidence: Evidence) -> np.ndarray:
        """One judge's alone."""
        return self.calibration[0] * self._opinion(member, evidence) + self.calibration[1]

    def log_ratios(
        self,
        label: str,
        outlook: Outlook,
        suspects: Suspects,
        evidence: Callable[[Comparison], Evidence] = _recorded_evidence,
    ) -> np.ndarray:
        """The mean of the judges' opinions; in training, the opinion of the one that never saw the patient."""
        count, members = len(suspects), list(outlook.expectation.members)
        at_once = 0 < count <= _FEW_SUSPECTS and outlook.fold is None  # then more rows cost less than more passes
        ready = evidence(Comparison(outlook, members, suspects)) if at_once else None
        out, enough = np.zeros(count), np.empty(count)

        def hear(heard: int, batch: np.ndarray) -> None:
            some = suspects.take(batch)
            member = members_for(outlook, some)[heard]
            seen = ready.take(heard * count + batch) if ready else evidence(Comparison(outlook, member, some))
            opinion = judge_network.log_ratios(self.networks[member], seen)
            if not heard:
                out[batch], enough[batch] = opinion, np.where(seen.with_history < _TELLING, _NO_ALERT, -np.inf)
                doubtful = np.flatnonzero(opinion > _PLAINLY_RIGHT[0])
                batch, seen, opinion = batch[doubtful], seen.take(doubtful), opinion[doubtful]
            if len(batch):
                out[batch] += (self._with_trees(member, seen, opinion) - out[batch]) / (heard + 1)

        asked = np.arange(count)
        for heard in range(len(members) if outlook.fold is None else 1):
            if heard:
                asked = asked[out[asked] > enough[asked].clip(_PLAINLY_RIGHT[min(heard, len(_PLAINLY_RIGHT) - 1)])]
            each(label, partial(hear, heard), [asked[batch] for batch in suspects.take(asked).batches(outlook)])
        return self.calibration[0] * out + self.calibration[1]

    def stored(self) -> Stored:
        networks = nested({f"network{member}": weights for member, weights in enumerate(self.networks)})
        return (
            networks
            | {f"trees{member}": text for member, text in enumerate(self.trees)}
            | {"calibration": self.calibration}
        )

    @classmethod
    def restore(cls, stored: Stored, kind: Trees = ON_COMPARISON) -> Judges:
        networks = numbered(stored, "network")
        trees = [stored[f"trees{member}"] for member in range(len(networks))]
        return cls(networks, trees, stored["calibration"], kind)


def _calibration(log_ratio: np.ndarray, wrong: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Platt scaling, on patients that each judge never saw."""

    def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradients = judge_network.loss(line[0] * log_ratio + line[1], wrong)
        return np.mean(weight * losses), np.array(
            [np.mean(weight * gradients * log_ratio), np.mean(weight * gradients)]
        )

    return minimize(cost, [1.0, 0.0], jac=True, bounds=[(0.1, 1.5), (-2, 2)]).x
