"""One finding for each specimen."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit

from labvigil.checks import partners
from labvigil.expectation.ensemble import Outlook
from labvigil.model._findings import DETAILS, FINDINGS, as_reported, findings_table
from labvigil.model._model import Model
from labvigil.model._training import TooLittleDataError, train_model
from labvigil.results.progress import listener
from labvigil.results.scope import age_group
from labvigil.results.settings import Settings
from labvigil.results.table import conform, specimens_of

_RESULTS_AT_WHICH_HALF_SUFFICE = 200_000


@dataclass(frozen=True)
class Policy:
    """How a check was run. Both figures are per 1,000 specimens."""

    budget: float
    prevalence: float


@dataclass(frozen=True)
class Screening:
    findings: pl.DataFrame  # one row per specimen
    details: pl.DataFrame  # one row per result of a flagged specimen
    models: list[Model]
    policies: dict[str, Policy]
    notes: list[str]


def screen_with(
    model: Model, results: pl.DataFrame, context: pl.DataFrame, settings: Settings, chosen: pl.Series | None = None
) -> Screening:
    """Screen the `chosen` patients, or all. The others can still be a swap's partner."""
    scope = model.manifest.scope
    aligned, notes = scope.aligned(results, settings.catalogue)
    notes += [f"The {name} check was left out of training: {why}." for name, why in model.manifest.left_out.items()]
    if obstacle := partners.obstacle(results, settings):
        notes.append(f"The search for swap partners was not possible: {obstacle}.")
    policies = {name: _policy(model, name, settings) for name in model.checks}
    specimens = specimens_of(results)
    if chosen is not None:
        specimens = specimens.filter(pl.col("patient_id").is_in(chosen.implode()))
    verdicts, details = pl.DataFrame(schema={"specimen_id": pl.String}), DETAILS.to_frame()
    if aligned["analyte"].count():
        verdicts, ranges = _verdicts(
            model, model.expectation.on(aligned, context), specimens["specimen_id"], policies, settings
        )
        details = as_reported(ranges, results, aligned, settings.catalogue) if ranges is not None else details

    known = pl.col("specimen_id").is_in(aligned.drop_nulls("analyte")["specimen_id"].unique().implode())
    unchecked = (
        pl.when(~scope.covers_age())
        .then(pl.format("The model was not trained on {}.", age_group()))
        .when(~known)
        .then(pl.lit("None of its tests is known to the model, in a unit that it can use."))
        .when(pl.lit(not model.checks))
        .then(pl.lit("The training data supported no check."))
        .otherwise(pl.lit("No earlier results, and no other tube in its draw, to compare it with."))
    )
    specimens = specimens.with_columns(model_id=pl.lit(model.id), unchecked=unchecked)
    return Screening(
        findings_table(specimens, verdicts, results, settings.catalogue), details, [model], policies, notes
    )


def _policy(model: Model, name: str, settings: Settings) -> Policy:
    """A figure in the settings overrides the one that the model was trained with."""
    record = model.manifest.checks[name]
    budget, prevalence = (section.model_dump(exclude_unset=True) for section in (settings.budget, settings.prevalence))
    return Policy(budget.get(name, record.budget), prevalence.get(name, record.prevalence))


def _verdicts(
    model: Model, outlook: Outlook, wanted: pl.Series, policies: dict[str, Policy], settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    verdicts = outlook.tubes.select("specimen_id", tube=pl.int_range(pl.len()))
    explained, ranges = [], []
    for name, check in model.checks.items():
        threshold = model.manifest.checks[name].threshold(policies[name].budget)
        assessed = check.assess(outlook).hstack(verdicts.select("tube", "specimen_id"))
        probability = expit(assessed["log_ratio"].to_numpy() + logit(policies[name].prevalence / 1000))
        assessed = assessed.with_columns(probability=pl.Series(probability, nan_to_null=True))
        verdicts = verdicts.with_columns(assessed["probability"].alias(name))
        flagged = assessed.filter(pl.col("log_ratio") > threshold, pl.col("specimen_id").is_in(wanted.implode()))
        if flagged.height:
            findings, results = check.explain(outlook, flagged, settings)
            explained.append(findings)
            ranges.append(results)
        if "likelier_culprit" in assessed:
            differs = pl.max_horizontal("log_ratio", "with_previous") > threshold
            verdicts = verdicts.hstack(
                assessed.select(pl.when(differs).then(pl.col("likelier_culprit", "earlier_specimen_id")))
            )
    if not explained:
        return verdicts, None
    return verdicts.join(pl.concat(explained, how="diagonal"), on="tube", how="left"), pl.concat(ranges)


def screen_unseen(results: pl.DataFrame, context: pl.DataFrame, settings: Settings, seed: int) -> Screening:
    """Learn from the results themselves: each patient is screened by a model trained on others."""
    patients = results["patient_id"].unique().sort()
    patients = patients.gather(np.random.default_rng(seed).permutation(len(patients)))
    count, tell, parts = 2 if results.height > _RESULTS_AT_WHICH_HALF_SUFFICE else 4, listener.get(), []
    for place in range(count):
        tell("Models", place, count)
        chosen = patients.gather_every(count, place)
        try:
            model = train_model(
                results.filter(~pl.col("patient_id").is_in(chosen.implode())), context, settings, seed, quick=True
            )
        except TooLittleDataError:
            reason = "There are too few patients and results to learn from. Give a trained model, or a longer export."
            unchecked = specimens_of(results).with_columns(status=pl.lit("not_checked"), reason=pl.lit(reason))
            return Screening(conform(unchecked, FINDINGS), DETAILS.to_frame(), [], {}, [reason])
        needed = (
            results
            if not partners.obstacle(results, settings)
            else results.filter(pl.col("patient_id").is_in(chosen.implode()))
        )
        parts.append(screen_with(model, needed, context, settings, chosen))
    tell("Models", count, count)
    order = specimens_of(results).select("specimen_id")
    return Screening(
        order.join(pl.concat(part.findings for part in parts), on="specimen_id", maintain_order="left"),
        pl.concat(part.details for part in parts),
        [model for part in parts for model in part.models],
        {name: policy for part in parts for name, policy in part.policies.items()},
        list(dict.fromkeys(note for part in parts for note in part.notes)),
    )
