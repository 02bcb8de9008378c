"""Fit every check that the data supports, and set each one's threshold on patients that it never saw."""

from importlib.metadata import version

import numpy as np
import polars as pl

from labvigil.checks import CHECKS
from labvigil.checks.interface import UnsupportedError
from labvigil.expectation.ensemble import fit_expectation
from labvigil.model._model import BUDGETS, CheckRecord, Manifest, Model
from labvigil.results import scope as limits
from labvigil.results.errors import InputError
from labvigil.results.scope import Scope
from labvigil.results.settings import Settings

FEWEST_PATIENTS = 20
_MOST_RESULTS = 2_000_000  # beyond this, a random sample of patients teaches as much
_BEYOND_DOUBT = np.log(1000)


class TooLittleDataError(InputError):
    """There is not enough to learn from."""


def train_model(results: pl.DataFrame, settings: Settings, seed: int) -> Model:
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
    training = fit_expectation(covered, scope, rng)
    checks, records, left_out = {}, {}, {}
    for (name, kind), own_rng in zip(CHECKS.items(), rng.spawn(len(CHECKS)), strict=True):
        try:
            checks[name] = kind.fit(training, settings, own_rng)
        except UnsupportedError as why:
            left_out[name] = str(why)
            continue
        ratios = checks[name].assess(training)["log_ratio"].drop_nulls().to_numpy()
        budget, prevalence = getattr(settings.budget, name), getattr(settings.prevalence, name)
        thresholds = _thresholds(ratios, prevalence).tolist()
        records[name] = CheckRecord(budget=budget, prevalence=prevalence, specimens=len(ratios), thresholds=thresholds)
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


def _thresholds(log_ratios: np.ndarray, prevalence: float) -> np.ndarray:
    """The log ratio that each of BUDGETS allows.

    True alerts come on top, so each specimen counts only as far as it is likely to be correct.
    """
    ratios = np.sort(log_ratios)[::-1]
    # A ratio of 1,000 comes by chance in under one correct specimen in 1,000, so a host of them are errors.
    errors = np.clip(np.mean(ratios > _BEYOND_DOUBT), 1e-5, 10 * prevalence / 1000)
    correct = 1 / (1 + errors * np.exp(ratios.clip(max=100)))
    alerts = 1000 * np.cumsum(correct) / correct.sum()
    return np.maximum(np.interp(BUDGETS, alerts, ratios), 0)  # evidence against an error never raises an alert
