"""The cases behind every figure: the tested specimens as recorded, and a sample of them with an error planted."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from labvigil.results.progress import in_turn
from labvigil.results.scope import Scope
from labvigil.simulation import planting
from labvigil.validation._bench import Bench
from labvigil.validation._figures import CORRECT
from labvigil.validation._groups import described
from labvigil.validation._periods import Periods

_MOST_SPECIMENS = 150_000  # beyond this, a random sample of the patients is tested
_MOST_PLANTED = {"wrong_blood": 4_000, "contamination": 3_000, "sample_type": 2_000}
_FEWEST_PLANTED, _RESULTS_A_CASE = 0.1, 1_000  # long records get fewer errors, down to that share of the most


@dataclass(frozen=True)
class Trial:
    bench: Bench
    periods: Periods
    cases: pl.DataFrame  # the bench's scores, each specimen's groups, and any `error` with its `detail`
    altered: dict[str, pl.DataFrame]  # by error, as `planting` gives them

    @classmethod
    def of(cls, bench: Bench, periods: Periods, rng: np.random.Generator) -> Self:
        later = _sample_of_patients(periods.later, rng)
        records = bench.results.filter(pl.col("patient_id").is_in(later["patient_id"].unique().implode()))
        scope = Scope.of(bench.results)
        altered = {
            "wrong_blood": planting.swapped(later, scope, rng),
            "contamination": planting.contaminated(later, scope, bench.settings, rng),
            "sample_type": planting.entered_as_arterial(later),
        }
        parts = [bench.scores(records, bench.context)]
        for error, rows in in_turn("Planting errors", list(altered.items())):
            targets = affordable(rows["target"], records, _MOST_PLANTED[error], rng)
            details = rows.select("detail", specimen_id="target", error=pl.lit(error)).unique("specimen_id")
            parts.append(bench.scores_of_copies(targets, rows).join(details, on="specimen_id"))
        specimens = described(later, records, bench.context).with_columns(
            new_patient=~pl.col("patient_id").is_in(periods.earlier["patient_id"].unique().implode())
        )
        cases = pl.concat(parts, how="diagonal").join(specimens, on="specimen_id").sort("error", "specimen_id")
        return cls(bench, periods, cases, altered)

    def a_day(self, cases: pl.DataFrame) -> float | None:
        """How many specimens a day the recorded ones among these cases stand for."""
        whole = self.periods.specimens_a_day
        return whole and whole * cases["error"].null_count() / self.cases["error"].null_count()

    def about(self, error: str) -> pl.DataFrame:
        """The specimens as recorded, and those with this error."""
        return self.cases.filter(CORRECT | (pl.col("error") == error))


def affordable(targets: pl.Series, results: pl.DataFrame, most: int, rng: np.random.Generator) -> pl.Series:
    """A random sample of the specimens. Each costs a copy of its patient's record."""
    distinct = targets.unique().sort().alias("specimen_id")
    size = Bench.record_sizes(distinct, results).to_numpy().sum() / max(len(distinct), 1)
    count = int(most * np.clip(_RESULTS_A_CASE / max(size, 1), _FEWEST_PLANTED, 1))
    return distinct.gather(rng.permutation(len(distinct))[:count])


def _sample_of_patients(results: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    patients = results["patient_id"].unique().sort()
    count = int(len(patients) * _MOST_SPECIMENS / results["specimen_id"].n_unique()) + 1
    return results.filter(pl.col("patient_id").is_in(patients.gather(rng.permutation(len(patients))[:count]).implode()))
