"""What a judge's boosted trees see, and how they grow."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labvigil.checks.evidence import Evidence
from labvigil.expectation.forecaster import DEMOGRAPHICS

_SHARED = {
    "objective": "binary", "learning_rate": 0.1, "max_bin": 63, "bin_construct_sample_cnt": 30_000,
    "num_threads": 1, "force_col_wise": True, "verbose": -1,
}  # fmt: skip


@dataclass(frozen=True)
class Trees:
    table: Callable[[Evidence], np.ndarray]
    settings: dict[str, object]
    count: int
    balanced: bool  # whether recorded and planted cases weigh the same in all, or each case counts once


def _comparison_table(x: Evidence) -> np.ndarray:
    starts = x.starts[:-1]
    pooled = (how.reduceat(x.by_result, starts) for how in (np.add, np.maximum))
    return np.hstack([x.overall, x.by_analyte(np.nan).reshape(len(starts), -1), *pooled])


def _delta_table(x: Evidence) -> np.ndarray:
    count, width = x.other_tubes.shape
    table, common = np.full((count, width, x.deltas.shape[1]), np.nan, np.float32), x.analyte < width
    table[x.case[common], x.analyte[common]] = x.deltas[common]
    return np.hstack([x.overall[:, :DEMOGRAPHICS], table.reshape(count, -1)])


ON_COMPARISON = Trees(
    _comparison_table,
    _SHARED | {"feature_fraction": 0.25, "lambda_l2": 20, "extra_trees": True, "min_data_in_leaf": 100},
    150,
    balanced=True,
)
# These are weaker alone. But they never see the expectation, so they do not repeat the network's mistakes.
ON_DELTAS = Trees(_delta_table, _SHARED | {"feature_fraction": 0.3, "lambda_l2": 5}, 250, balanced=False)
