"""From a laboratory's history to a model."""

from importlib.metadata import version

import numpy as np
import polars as pl

from labvigil.checks.interface import UnsupportedError
from labvigil.drift.watch import fit_watch
from labvigil.expectation.ensemble import Outlook, fit_expectation
from labvigil.model._model import DRIFT, CheckRecord, Manifest, Model
from labvigil.model._thresholds import fit_checks
from labvigil.results import scope as limits
from labvigil.results.errors import InputError
from labvigil.results.parts import Parts, random_patients
from labvigil.results.scope import Scope
from labvigil.results.settings import Settings
from labvigil.results.shelf import loaded

FEWEST_PATIENTS = 20
_MOST_RESULTS = 1_500_000  # beyond this, a random sample of patients teaches as much


class TooLittleDataError(InputError):
    """There is not enough to learn from."""


def learning_from(
    results: Parts, context: list[pl.LazyFrame], seed: int, among: pl.Expr | None = None
) -> tuple[pl.DataFrame, pl.DataFrame, float]:
    """As many patients as training can use: their results, their context, and their share of all the results."""
    sample, share = results.sample(_MOST_RESULTS, seed, among)
    theirs = pl.col("patient_id").is_in(sample["patient_id"].unique().implode())
    return sample, pl.concat(loaded(part.filter(theirs)) for part in context), share


def train_model(
    results: pl.DataFrame,
    context: pl.DataFrame,
    settings: Settings,
    seed: int,
    *,
    quick: bool = False,
    share: float = 1.0,
) -> Model:
    """A `quick` model is for screening only, and a small data set gets no more members than a large one.

    The results are a `share` of the laboratory's in their period.
    """
    rng = np.random.default_rng(seed)
    training, used = _expectation(results, context, settings, seed, rng, quick=quick)
    checks, records, left_out = fit_checks(training, settings, rng)
    watch = None
    if not quick:
        try:
            watch = fit_watch(training, settings.catalogue, rng, share=share * used)
        except UnsupportedError as why:
            left_out[DRIFT] = str(why)
    return Model(_manifest(training, settings, seed, records, left_out), training.expectation, checks, watch)


def train_for_monitoring(
    results: pl.DataFrame, context: pl.DataFrame, settings: Settings, seed: int, *, share: float = 1.0
) -> tuple[Model, pl.DataFrame]:
    """A model with no specimen checks, and each patient's `fold`: the member that never saw them."""
    rng = np.random.default_rng(seed)
    training, used = _expectation(results, context, settings, seed, rng, quick=True)
    try:
        watch = fit_watch(training, settings.catalogue, rng, share=share * used)
    except UnsupportedError as why:
        raise TooLittleDataError(f"Too little to learn from: {why}.") from why
    folds = patients_of(training).with_columns(fold=training.fold).unique("patient_id")
    return Model(_manifest(training, settings, seed, {}, {}), training.expectation, {}, watch), folds


def _expectation(
    results: pl.DataFrame,
    context: pl.DataFrame,
    settings: Settings,
    seed: int,
    rng: np.random.Generator,
    *,
    quick: bool,
) -> tuple[Outlook, float]:
    """The expectation on the training results, and their share of all the results."""
    sample = results.filter(random_patients(_MOST_RESULTS / max(results.height, 1), seed))
    scope = Scope.of(sample)
    covered = sample.filter(pl.col("analyte").is_in(scope.analytes), scope.covers_age())
    if covered["patient_id"].n_unique() < FEWEST_PATIENTS:
        raise TooLittleDataError(
            f"Too little to learn from: training needs {FEWEST_PATIENTS} patients, and an analyte with "
            f"{limits.FEWEST_RESULTS} results, but there are {sample['patient_id'].n_unique():,} patients and "
            f"{sample.height:,} results."
        )
    training = fit_expectation(scope.aligned(covered, settings.catalogue)[0], context, scope, rng, quick=quick)
    return training, sample.height / results.height


def _manifest(
    training: Outlook, settings: Settings, seed: int, checks: dict[str, CheckRecord], left_out: dict[str, str]
) -> Manifest:
    return Manifest(
        labvigil=version("labvigil"),
        seed=seed,
        patients=training.results["patient_id"].n_unique(),
        specimens=training.tubes.height,
        scope=training.expectation.scope,
        checks=checks,
        left_out=left_out,
        false_alarms_a_month=settings.drift.false_alarms_a_month,
    )


def patients_of(outlook: Outlook) -> pl.DataFrame:
    """The `patient_id` of each draw."""
    return outlook.results.select("patient_id")[outlook.draws.first_rows]
