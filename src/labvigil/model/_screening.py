"""Screen a results table, with a model or by learning from the table itself."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from labvigil.checks import partners
from labvigil.expectation.ensemble import Outlook
from labvigil.model._findings import DETAILS, FINDINGS, as_reported, findings_table, with_unchecked_results
from labvigil.model._model import Model
from labvigil.model._training import TooLittleDataError, train_model
from labvigil.model._verdicts import Policy, verdicts_of
from labvigil.results.progress import listener
from labvigil.results.scope import age_group
from labvigil.results.settings import Settings
from labvigil.results.table import specimens_of
from labvigil.results.wording import counted, listed

_RESULTS_AT_WHICH_HALF_SUFFICE = 200_000


@dataclass(frozen=True)
class Screening:
    findings: pl.DataFrame  # one row per specimen
    details: pl.DataFrame  # one row per result of a flagged specimen
    models: list[Model]
    policies: dict[str, Policy]
    remarks: list[str]
    unlearnt: pl.Series  # the analyte of each result that its model had not learnt

    @property
    def notes(self) -> list[str]:
        """What a reader of the findings should know."""
        if not len(self.unlearnt):
            return self.remarks
        commonest = self.unlearnt.value_counts().sort("count", "analyte", descending=True)["analyte"]
        unlearnt = (
            f"Training saw too little of {counted(len(commonest), 'test')}, so "
            f"{counted(len(self.unlearnt), 'result')} went unchecked: {listed(commonest.to_list(), 6)}. "
            "If one is a known test under another name, say so in settings, under [tests]."
        )
        return [*self.remarks, unlearnt]


def screen_with(
    model: Model,
    results: pl.DataFrame,
    context: pl.DataFrame,
    settings: Settings,
    chosen: pl.Series | None = None,
    doubted: dict[str, str] | None = None,
) -> Screening:
    """Screen the `chosen` specimens, or all. The others are still history, and can be a swap's partner.

    `doubted` is as for `Scope.aligned`.
    """
    scope, catalogue = model.manifest.scope, settings.catalogue
    aligned, notes = scope.aligned(results, catalogue, doubted)
    notes += [f"Training left out {name}: {why}." for name, why in model.manifest.left_out.items() if name in FINDINGS]
    if obstacle := partners.obstacle(results, settings):
        notes.append(f"The search for swap partners was not possible: {obstacle}.")
    if context.height and (strangers := context.join(results, on="patient_id", how="anti").height):
        notes.append(
            f"Of {counted(context.height, 'context row')}, {strangers:,} went unused: no result has that patient id."
        )
    own, judged = results, aligned["analyte"].is_not_null()
    if chosen is not None:
        wanted = results["specimen_id"].is_in(chosen.implode())
        own, judged = results.filter(wanted), judged.filter(wanted)
    specimens, unused = specimens_of(own), own.filter(~judged)
    verdicts, details = pl.DataFrame(schema={"specimen_id": pl.String}), DETAILS.to_frame()
    if aligned["analyte"].count() and model.checks:
        outlook = model.expectation.on(aligned, context)
        verdicts, ranges = verdicts_of(model, outlook, _with_earlier(outlook, specimens["specimen_id"]), settings)
        details = details if ranges is None else as_reported(ranges, results, aligned, catalogue)

    usable = pl.col("specimen_id").is_in(own["specimen_id"].filter(judged).implode())
    unchecked = (
        pl.when(~scope.covers_age())
        .then(pl.format("The model was not trained on {}.", age_group()))
        .when(~usable)
        .then(pl.lit("The model can use none of its results."))
        .when(pl.lit("wrong_blood" not in model.checks))
        .then(pl.lit("The training data could not support the wrong-blood check."))
        .otherwise(pl.lit("No earlier results, and no other tube in its draw, to compare it with."))
    )
    findings = findings_table(
        specimens.with_columns(model_id=pl.lit(model.id), unchecked=unchecked), verdicts, own, catalogue
    )
    findings = with_unchecked_results(findings, unused, catalogue)
    if "wrong_blood" in model.checks and chosen is None and 2 * findings["wrong_blood"].count() < findings.height:
        notes.append("Identity was checked for under half of the specimens. Include the patients' earlier results.")
    unlearnt = unused["analyte"].filter(~unused["analyte"].is_in(scope.analytes))
    return Screening(
        findings, details, [model], {name: Policy.of(model, name, settings) for name in model.checks}, notes, unlearnt
    )


def _with_earlier(outlook: Outlook, chosen: pl.Series) -> pl.Series:
    """Which of two tubes is the culprit depends on how the earlier one fares, so that is judged too."""
    ids, draws = outlook.tubes["specimen_id"], outlook.draws
    before = np.maximum.reduceat(outlook.history.before[:-1], draws.tube_starts[:-1])
    return pl.concat([chosen, ids.gather(draws.tube[before[ids.is_in(chosen.implode()).to_numpy() & (before >= 0)]])])


def screen_unseen(results: pl.DataFrame, context: pl.DataFrame, settings: Settings, seed: int) -> Screening:
    """Learn from the results themselves: each patient is screened by a model trained on others."""
    patients = results["patient_id"].unique().sort()
    patients = patients.gather(np.random.default_rng(seed).permutation(len(patients)))
    count, tell, parts = 2 if results.height > _RESULTS_AT_WHICH_HALF_SUFFICE else 4, listener.get(), []
    for place in range(count):
        tell("Models", place, count)
        theirs = pl.col("patient_id").is_in(patients.gather_every(count, place).implode())
        others, chosen = results.filter(~theirs), results.filter(theirs)["specimen_id"].unique()
        try:
            model = train_model(others, context, settings, seed, quick=True)
        except TooLittleDataError:
            reason = "There are too few patients and results to learn from. Give a trained model, or a longer export."
            specimens = specimens_of(results).with_columns(unchecked=pl.lit(reason))
            findings = findings_table(specimens, specimens.select("specimen_id"), results, settings.catalogue)
            return Screening(findings, DETAILS.to_frame(), [], {}, [reason], results["analyte"].clear())
        parts.append(screen_with(model, results, context, settings, chosen))
    tell("Models", count, count)
    order = specimens_of(results).select("specimen_id")
    return Screening(
        order.join(pl.concat(part.findings for part in parts), on="specimen_id", maintain_order="left"),
        pl.concat(part.details for part in parts),
        [model for part in parts for model in part.models],
        {name: policy for part in parts for name, policy in part.policies.items()},
        list(dict.fromkeys(note for part in parts for note in part.remarks)),
        pl.concat(part.unlearnt for part in parts),
    )
