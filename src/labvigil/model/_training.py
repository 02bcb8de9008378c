"""From a laboratory's history to a model."""

from importlib.metadata import version

import numpy as np
import polars as pl

from labvigil.expectation.ensemble import fit_expectation
from labvigil.model._model import Manifest, Model
from labvigil.model._thresholds import fit_checks
from labvigil.results import scope as limits
from labvigil.results.errors import InputError
from labvigil.results.scope import Scope
from labvigil.results.settings import Settings

FEWEST_PATIENTS = 20
_MOST_RESULTS = 2_000_000  # beyond this, a random sample of patients teaches as much


class TooLittleDataError(InputError):
    """There is not enough to learn from."""


def train_model(
    results: pl.DataFrame, context: pl.DataFrame, settings: Settings, seed: int, *, quick: bool = False
) -> Model:
    """With `quick`, a small data set gets no more members than a large one."""
    rng = np.random.default_rng(seed)
    results = _sample(results, rng)
    scope = Scope.of(results)
    covered = results.filter(pl.col("analyte").is_in(scope.analytes), scope.covers_age())
    if (patients := covered["patient_id"].n_unique()) < FEWEST_PATIENTS:
        raise TooLittleDataError(
            f"Too little to learn from: training needs {FEWEST_PATIENTS} patients, and an analyte with "
            f"{limits.FEWEST_RESULTS} results, but there are {results['patient_id'].n_unique():,} patients and "
            f"{results.height:,} results."
        )
    training = fit_expectation(scope.aligned(covered, settings.catalogue)[0], context, scope, rng, quick=quick)
    checks, records, left_out = fit_checks(training, settings, rng)
    manifest = Manifest(
        labvigil=version("labvigil"),
        seed=seed,
        patients=patients,
        specimens=training.tubes.height,
        scope=scope,
        checks=records,
        left_out=left_out,
    )
    return Model(manifest, training.expectation, checks)


def _sample(results: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    if results.height <= _MOST_RESULTS:
        return results
    patients = results["patient_id"].value_counts().sort("patient_id")
    patients = patients[rng.permutation(patients.height)]
    within = (pl.col("count").cum_sum() <= _MOST_RESULTS) | (pl.int_range(pl.len()) < 10 * FEWEST_PATIENTS)
    return results.filter(pl.col("patient_id").is_in(patients.filter(within)["patient_id"].implode()))
