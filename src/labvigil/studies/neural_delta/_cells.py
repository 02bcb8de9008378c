"""One kind of network at one interval: its replicates, and the other methods on its test pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from labvigil.checks.delta import delta_scores
from labvigil.metrics import Roc
from labvigil.results.cluster import spread
from labvigil.results.delta_rules import DeltaRule
from labvigil.studies.neural_delta._bundles import INTERVALS, Bundles, Kind
from labvigil.studies.neural_delta._network import DeltaNetwork
from labvigil.studies.pairs import Pairs, as_patients
from labvigil.studies.request import Request

REPLICATES = 10
FEWEST_TO_TRAIN, FEWEST_TO_TEST = 100, 15  # of both the correct and the mislabelled pairs


@dataclass(frozen=True)
class Effort:
    steps: int
    most_pairs: float  # correct ones, in all
    most_in_training: int | None  # for one network


USUAL, FULL = Effort(600, 200_000, 12_000), Effort(3_000, np.inf, None)


@dataclass(frozen=True)
class Cell:
    kind: Kind
    days: str
    training: int  # pairs available
    tested: np.ndarray  # a mask over the test pairs
    wrong: np.ndarray  # of those that it chooses
    scores: list[np.ndarray] = field(default_factory=list)  # from each replicate; none if there are too few pairs

    @property
    def curves(self) -> list[Roc]:
        return [Roc.of(self.wrong, score) for score in self.scores]

    def optimum(self, roc: Roc) -> int:
        """The point with the fewest errors, as MATLAB's perfcurve finds it at equal costs."""
        return int(np.argmax(roc.sensitivity * self.wrong.sum() - roc.false_rate * (~self.wrong).sum()))


def run_cells(
    bundles: Bundles, parts: Sequence[Pairs], request: Request, effort: Effort, replicates: int
) -> list[Cell]:
    """`parts` are the training, validation and test pairs."""
    kinds = bundles.kinds()

    def run(place: tuple[int, int]) -> Cell:
        kind, interval = kinds[place[0]], place[1]
        masks = [bundles.in_cell(part, kind, interval) for part in parts]
        training, validation, test = (part[mask] for part, mask in zip(parts, masks, strict=True))
        cell = Cell(kind, list(INTERVALS)[interval], len(training), masks[2], test.wrong)
        if training.fewer_kind < FEWEST_TO_TRAIN or test.fewer_kind < FEWEST_TO_TEST:
            return cell
        rng, unseen = request.rng(9, *place), bundles.inputs(test, kind)
        held = (bundles.inputs(validation, kind), validation.wrong) if validation.fewer_kind >= FEWEST_TO_TEST else None
        for _ in range(replicates):
            some = training[rng.permutation(len(training))[: effort.most_in_training]]
            network = DeltaNetwork(steps=effort.steps, random_state=int(rng.integers(2**31)))
            cell.scores.append(network.fit(bundles.inputs(some, kind), some.wrong, held).decision_function(unseen))
        return cell

    return spread("Networks", run, list(np.ndindex(len(kinds), len(INTERVALS))))


def classic_ratios(bundles: Bundles, pairs: Pairs, rules: Sequence[DeltaRule], request: Request) -> np.ndarray:
    """Each pair's largest change as a multiple of its rule's limit, over every analyte in both bundles."""
    if not len(pairs):
        return np.empty(0)
    copies = as_patients(bundles.samples, pairs)
    ratios = delta_scores(copies, rules, request.settings.catalogue)
    found = copies.select("case", "specimen_id").unique().join(ratios, on="specimen_id", how="left")
    return found.group_by("case").agg(pl.max("ratio")).sort("case")["ratio"].fill_null(0).to_numpy()
