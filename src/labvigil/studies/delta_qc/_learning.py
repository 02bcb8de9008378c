"""The forest's searches, and its alarms on the virtual days."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from labvigil.metrics import Roc
from labvigil.results.cluster import spread
from labvigil.results.errors import InputError
from labvigil.results.progress import each
from labvigil.studies.delta_qc._alarms import Performance, equal_limit
from labvigil.studies.delta_qc._forest import BlockForest, labelled_blocks
from labvigil.studies.delta_qc._streams import BIASES, CRITICAL, WARM_UP, Realism, Stream
from labvigil.studies.delta_qc._subject import Subject

BLOCKS, TREES, DEPTHS = range(5, 21), range(100, 501, 100), range(50, 301, 50)
STEPS_TO_REALISM = {
    "As published": Realism(),
    "Biased results rounded": Realism(rounded=True),
    "Filters after the bias": Realism(filtered_after=True),
    "Both": Realism(rounded=True, filtered_after=True),
}
_PLATEAU = 0.005  # of AUC, below the best block size's


@dataclass(frozen=True)
class Tuning:
    areas: dict[int, float]  # validation AUC by block size
    accuracies: dict[tuple[int, int], float]  # validation accuracy by trees and depth
    forest: BlockForest  # unfitted, with the settings chosen

    @property
    def words(self) -> str:
        return f"block {self.forest.block}, {self.forest.trees} trees, depth {self.forest.depth}"


def _deltas(subject: Subject, stream: Stream, multiple: float) -> tuple[np.ndarray, np.ndarray]:
    return subject.isolated(subject.whole(stream)), subject.isolated(subject.whole(stream, multiple))


def fitted(subject: Subject, forest: BlockForest, multiple: float = CRITICAL) -> BlockForest:
    return clone(forest).fit(*_deltas(subject, subject.training, multiple))


def area(subject: Subject, settings: BlockForest, stream: Stream, multiple: float = CRITICAL) -> float:
    """The AUC for blocks of the stream, of a forest trained on that bias. NaN if the filters leave too few."""
    blocks, wrong = labelled_blocks(*_deltas(subject, stream, multiple), settings.block)
    try:
        forest = fitted(subject, settings, multiple)
    except InputError:
        return np.nan
    return Roc.of(wrong, forest.pipeline_.predict_proba(blocks)[:, 1]).auc if len(wrong) else np.nan


def with_better_filter(subject: Subject) -> Subject:
    """Dropping what Isolation Forest finds hides a large bias, so a deployed forest may winsorise it instead."""
    settings = BlockForest(block=max(BLOCKS), random_state=subject.seed)

    def worse_area(one: Subject) -> float:
        return np.nan_to_num([area(one, settings, one.validation, n) for n in (CRITICAL, -CRITICAL)]).min()

    options = [replace(subject, winsorise=winsorise) for winsorise in (True, False)]
    return options[int(np.argmax(spread("Forests", worse_area, options)))]


def tuned(subject: Subject) -> Tuning:
    """The least block size on the plateau of AUC, and then the most accurate number of trees and depth."""

    def block_area(block: int) -> float:
        return area(subject, BlockForest(block=block, random_state=subject.seed), subject.validation)

    areas = dict(zip(BLOCKS, spread("Block sizes", block_area, BLOCKS), strict=True))
    known = {size: np.nan_to_num(found) for size, found in areas.items()}
    block = min(size for size, found in known.items() if found >= max(known.values()) - _PLATEAU)
    blocks, wrong = labelled_blocks(*_deltas(subject, subject.validation, CRITICAL), block)
    accuracies: dict[tuple[int, int], float] = {}
    deepest = np.inf
    for depth in sorted(DEPTHS, reverse=True):
        if deepest > depth:  # otherwise this limit would stop no tree, and give the same forest
            settings = BlockForest(block=block, trees=max(TREES), depth=depth, random_state=subject.seed)
            scaler, forest = fitted(subject, settings).pipeline_
            votes = np.cumsum([tree.predict_proba(scaler.transform(blocks))[:, 1] for tree in forest], 0)
            deepest = max(tree.get_depth() for tree in forest)
        # A forest's first trees are the smaller forest of the same seed.
        accuracies |= {(n, depth): float(np.mean((votes[n - 1] > n / 2) == wrong)) for n in TREES}
    trees, depth = max(sorted(accuracies), key=accuracies.__getitem__)
    return Tuning(areas, accuracies, BlockForest(block=block, trees=trees, depth=depth, random_state=subject.seed))


def _days(subject: Subject) -> list[np.ndarray]:
    return [subject.isolated(view)[:, WARM_UP:] for view in subject.days(subject.test)]


def forest_as_published(subject: Subject, tuning: Tuning) -> Performance:
    """Each bias has a forest trained on it, which alarms above 0.5. The false positives are the critical one's."""
    days = dict(zip(BIASES, _days(subject), strict=True))

    def alarms(multiple: float) -> list[np.ndarray]:
        forest = fitted(subject, tuning.forest, multiple)
        return [forest.signal(days[n]) > 0.5 for n in ((0, multiple) if multiple == CRITICAL else (multiple,))]

    return Performance.of(
        tuning.words, np.array([one for found in spread("Forests", alarms, BIASES[1:]) for one in found])
    )


def forest_as_deployed(subject: Subject, tuning: Tuning) -> Performance:
    """Nobody knows which bias will come, so the forests for a critical rise and a critical fall both watch."""
    forests = each("Forests", lambda n: fitted(subject, tuning.forest, n), (CRITICAL, -CRITICAL))

    def signal(deltas: np.ndarray) -> np.ndarray:
        return np.max([forest.signal(deltas) for forest in forests], 0)

    limit = equal_limit(signal(subject.isolated(subject.whole(subject.test))))
    words = tuning.words + ", winsorised" * subject.winsorise
    return Performance.of(words, np.array(each("Virtual days", signal, _days(subject))) > limit)


def areas_towards_realism(subject: Subject, tuning: Tuning) -> dict[str, float]:
    """The forest's AUC at the test site, as the paper's simulation gains each feature of a real fault."""

    def tested(realism: Realism) -> float:
        return area(replace(subject, realism=realism), tuning.forest, subject.test)

    return dict(zip(STEPS_TO_REALISM, spread("Forests", tested, list(STEPS_TO_REALISM.values())), strict=True))
