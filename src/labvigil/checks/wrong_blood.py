"""Wrong blood in tube: one patient's blood under another's label, in one tube or in a whole draw."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl
from scipy.special import expit

from labvigil.checks.comparison import WHOLE_DRAW, Comparison, Suspects
from labvigil.checks.evidence import Evidence, evidence_of
from labvigil.checks.interface import UnsupportedError
from labvigil.checks.judges import PREVIOUS_WRONG, Judges, either, gather_cases
from labvigil.checks.unrecorded import as_if_treated
from labvigil.checks.wrong_blood_reasons import culprits, explain_wrong_blood
from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Stored
from labvigil.results.groups import sum_by
from labvigil.results.settings import Settings
from labvigil.simulation.swaps import Donors

# Priors. A mix-up at the bedside takes a whole draw, and one at the bench takes a tube. A tube with few
# tests is handled less, and one odd result on it is more often a true change.
_PREVALENCE, _BENCH_SHARE, _FULL_TUBE = 0.001, 0.4, 10
# A draw of one result, such as a bedside glucose, can never show that it is another patient's, only that it is odd.
# At the full prior, such draws can take half of the alert budget from tubes in which a swap can be recognised.
_SINGLE_RESULT_SHARE = 0.1
_UNRECORDED_TREATMENT = 0.1  # the chance of one, for a patient with severe anaemia or kidney failure
_MAY_DIFFER, _WORTH_A_SECOND_LOOK, _SLACK, _PLAINLY_WRONG = -1.0, 1.0, 1.5, 6.0  # log ratios
_FEWEST_SUSPECTS, _MOST_SUSPECTS = 100, 100_000
_SECOND_VIEWS = 12_000  # suspects that also teach without their previous draw
_SWAPS_IN_ALL, _SWAPS_EACH = 600_000, (4, 30)


@dataclass(frozen=True)
class WrongBlood:
    name: ClassVar[str] = "wrong_blood"
    head_start: ClassVar[float] = 0.0
    gives_way: ClassVar[bool] = True
    judges: Judges

    @classmethod
    def fit(cls, training: Outlook, settings: Settings, rng: np.random.Generator) -> Self:
        suspects = _suspects(training)
        if len(suspects) < _FEWEST_SUSPECTS:
            raise UnsupportedError(
                f"only {len(suspects):,} specimens have earlier results or another tube in their draw, "
                f"and it needs {_FEWEST_SUSPECTS}"
            )
        suspects = suspects.take(rng.permutation(len(suspects))[:_MOST_SUSPECTS])
        donors = Donors(training.draws, len(training.expectation.scale))
        swaps = int(np.clip(_SWAPS_IN_ALL / len(suspects), *_SWAPS_EACH))

        def plant(c: Comparison, rng: np.random.Generator) -> tuple[Evidence, np.ndarray, np.ndarray]:
            source = np.column_stack([c.rows, *(donors.results_for(c.rows, c.case, rng) for _ in range(swaps))])
            weighed = c.weigh(training.scaled[:, source], training.draws.bound[source])
            # Obvious cases teach little, and so do suspects in which no swap could be seen.
            ratio = weighed.log_ratio
            kept = np.column_stack(
                [(4 * expit(ratio[:, 0] / 2)).clip(0.25, 1), (2 * expit(1 - ratio[:, 1:] / 2)).clip(0.05, 1)]
            )
            telling = (ratio[:, 1:].mean(1, keepdims=True) / 5).clip(0.15, 1)
            suspect, version = np.nonzero(rng.random(kept.shape) < kept * telling)
            return evidence_of(c, weighed, suspect, version), version > 0, 1 / kept[suspect, version]

        views = [
            (training, suspects),
            (training.without_previous, suspects.take(np.arange(len(suspects))[:_SECOND_VIEWS])),
        ]
        cases = gather_cases("Planting swaps", views, plant, rng)
        return cls(Judges.fit("Learning to see wrong blood", cases, training, rng))

    def assess(self, outlook: Outlook) -> pl.DataFrame:
        table, draws = self._ratios(outlook), outlook.draws
        # Which of two tubes is the culprit depends on how the earlier one fares, so that is judged too.
        before = np.maximum.reduceat(outlook.history.before[:-1], draws.tube_starts[:-1])
        differs = np.fmax(table["log_ratio"], table["with_previous"]) > _MAY_DIFFER
        earlier, first_look = np.where(differs & (before >= 0), draws.tube[before], -1), table["with_previous"]
        unjudged = np.isin(np.arange(len(draws)), draws.tube_draw[earlier[earlier >= 0]]) & ~outlook.judged
        if unjudged.any():
            first_look = np.fmax(first_look, self._ratios(replace(outlook, wanted=unjudged))["with_previous"])
        assessed = pl.DataFrame(table, nan_to_null=True)
        return assessed.hstack(culprits(outlook, earlier, first_look, table["without_previous"]))

    def _ratios(self, outlook: Outlook) -> dict[str, np.ndarray]:
        suspects = _suspects(outlook)
        usual = self.judges.log_ratios("Checking identity", outlook, suspects)
        # Beside a tube that is plainly wrong, the draw's spread is so wide that a correct one looks no better than any.
        worst, tube = np.full(len(outlook.draws), -np.inf), suspects.tube != WHOLE_DRAW
        np.maximum.at(worst, suspects.draw[tube], usual[tube])
        beside = (worst[suspects.draw] > np.maximum(usual, _PLAINLY_WRONG)) & _has_history(outlook)[suspects.draw]
        again = np.flatnonzero(tube & beside)
        apart = self.judges.log_ratios("Checking fellow tubes", outlook, replace(suspects.take(again), alone=True))
        usual[again] = np.minimum(usual[again], apart)
        treated, candidates = as_if_treated(outlook)
        again = np.flatnonzero((usual > _WORTH_A_SECOND_LOOK - 3) & candidates[suspects.draw])
        if_treated = self.judges.log_ratios("Allowing for treatment", treated, suspects.take(again))
        usual[again] = either(usual[again], if_treated, _UNRECORDED_TREATMENT)
        # A correct tube after a wrong one differs from it, but fits the draws before.
        again = np.flatnonzero((usual > _WORTH_A_SECOND_LOOK) & _has_history(outlook)[suspects.draw])
        without, allowing = usual.copy(), usual.copy()
        without[again] = self.judges.log_ratios(
            "Checking identity again", outlook.without_previous, suspects.take(again)
        )
        allowing[again] = either(usual[again], without[again], PREVIOUS_WRONG)
        ratio, whole = _by_tube(outlook, suspects, allowing)
        first_look, alone = (_by_tube(outlook, suspects, r)[0] if len(again) else ratio for r in (usual, without))
        ratio = np.maximum(ratio, np.minimum(first_look, _WORTH_A_SECOND_LOOK))  # no lower than those that got none
        table = {"log_ratio": ratio, "whole_draw": whole, "with_previous": first_look, "without_previous": alone}
        table["by_itself"] = np.full(len(ratio), np.nan)
        table["by_itself"][suspects.tube[suspects.tube != WHOLE_DRAW]] = allowing[suspects.tube != WHOLE_DRAW]
        return table

    def explain(self, outlook: Outlook, flagged: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, pl.DataFrame]:
        return explain_wrong_blood(outlook, flagged, settings)

    def stored(self) -> Stored:
        return self.judges.stored()

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        return cls(Judges.restore(stored))


def _has_history(outlook: Outlook) -> np.ndarray:
    return ~np.isnan(outlook.history.pause)


def _suspects(outlook: Outlook) -> Suspects:
    """Every tube that has something to be compared with, then every draw of several tubes that has a history."""
    of_tube, known = outlook.draws.tube_draw, _has_history(outlook)
    several = np.bincount(of_tube, minlength=len(known)) > 1
    tubes = np.flatnonzero(((known | several) & outlook.judged)[of_tube])
    draws = np.flatnonzero(known & several & outlook.judged)
    return Suspects(np.concatenate([of_tube[tubes], draws]), np.concatenate([tubes, np.full_like(draws, WHOLE_DRAW)]))


def _by_tube(outlook: Outlook, suspects: Suspects, log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tube's log ratio, with its draw's stories competing; and whether the whole draw is its likelier one."""
    draws, whole = outlook.draws, suspects.tube == WHOLE_DRAW
    own, together = np.full(len(draws.tube_draw), np.nan), np.full(len(draws), -np.inf)
    own[suspects.tube[~whole]], together[suspects.draw[whole]] = log_ratio[~whole], log_ratio[whole]
    # The sum over its tubes is a second estimate for a draw, and a ceiling: a judge that is certain
    # of one tube is certain of the draw, but a tube that fits its patient well was not swapped with it.
    summed = sum_by(draws.tube_draw, np.nan_to_num(own), len(draws))
    slack = np.where(sum_by(draws.tube_draw, own > _PLAINLY_WRONG, len(draws)), 0, _SLACK)
    own, of_draw = (np.exp(r.clip(-300, 300)) for r in (own, np.minimum((together + summed) / 2, summed + slack)))
    only = np.bincount(draws.tube_draw)[draws.tube_draw] == 1
    bench = _BENCH_SHARE * np.minimum(np.diff(draws.tube_starts) / _FULL_TUBE, 1) ** 2 * own
    bedside = (1 - _BENCH_SHARE) * np.where(only, own, of_draw[draws.tube_draw])
    bedside = np.where(draws.size[draws.tube_draw] == 1, _SINGLE_RESULT_SHARE * bedside, bedside)
    others = np.maximum(sum_by(draws.tube_draw, bench, len(draws))[draws.tube_draw] - bench, 0)
    return np.log(bench + bedside) - np.log1p(_PREVALENCE * others), ~only & (bedside > bench)
