"""The checks' assessments to one verdict for each tube."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import expit, logit

from labvigil.checks.implausible import explain_implausible, implausible_rows
from labvigil.checks.partners import Search
from labvigil.expectation.ensemble import Outlook
from labvigil.model._causes import assess_all, choose
from labvigil.model._model import Model
from labvigil.results.settings import Settings

_IN_WORDS = {
    "wrong_blood": "another patient's blood",
    "contamination": "contamination",
    "sample_type": "the wrong sample type",
}


@dataclass(frozen=True)
class Policy:
    """How a check was run. Both figures are per 1,000 specimens."""

    budget: float
    prevalence: float

    @classmethod
    def of(cls, model: Model, name: str, settings: Settings) -> Policy:
        record = model.manifest.checks[name]
        return cls(settings.budget.stated(name, record.budget), settings.prevalence.stated(name, record.prevalence))


def verdicts_of(
    model: Model, outlook: Outlook, wanted: pl.Series, settings: Settings, search: Search | None
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """A row for each tube, explained if it is among the `wanted` specimens; and the flagged ones' expected ranges."""
    policies = {name: Policy.of(model, name, settings) for name in model.checks}
    thresholds = {name: model.manifest.checks[name].threshold(policy.budget) for name, policy in policies.items()}
    ids, draw = outlook.tubes["specimen_id"], outlook.draws.tube_draw
    asked = ids.is_in(wanted.implode())
    outlook = replace(outlook, wanted=np.bincount(draw[asked.to_numpy()], minlength=len(outlook.draws)) > 0)
    assessed = assess_all(model.checks, outlook)
    probabilities = {
        name: expit(table["log_ratio"].to_numpy() + logit(policies[name].prevalence / 1000))
        for name, table in assessed.items()
    }
    columns = {"specimen_id": ids, "tube": np.arange(len(ids)), "draw": draw, **probabilities}
    verdicts = pl.DataFrame(columns, nan_to_null=True).hstack(choose(assessed, thresholds))

    def flagged_by(name: str) -> pl.DataFrame:
        own = (verdicts["check"] == name) & asked
        return assessed[name].with_columns(verdicts["tube"], probability=verdicts[name]).filter(own)

    partners = search(outlook, flagged_by("wrong_blood")) if search and "wrong_blood" in assessed else {}
    explained, ranges = [], []
    for name in assessed if verdicts["check"].count() else ():
        if (flagged := flagged_by(name)).height:
            partner = pl.Series("partner_specimen_id", [partners.get(one) for one in ids[flagged["tube"]]], pl.String)
            findings, results = model.checks[name].explain(outlook, flagged.with_columns(partner), settings)
            explained.append(findings)
            ranges.append(results)
    if len(rows := implausible_rows(outlook)):
        rows = rows[(verdicts["check"].is_null() & asked).to_numpy()[outlook.draws.tube[rows]]]
    if len(rows):
        findings, results = explain_implausible(outlook, rows, settings.catalogue)
        explained.append(findings)
        ranges.append(results)
    if (identity := assessed.get("wrong_blood")) is not None and identity["likelier_culprit"].count():
        differs = pl.max_horizontal("log_ratio", "with_previous") > thresholds["wrong_blood"]
        told = differs & (verdicts["check"].fill_null("wrong_blood") == "wrong_blood")
        verdicts = verdicts.hstack(
            identity.select(pl.when(told).then(pl.col("likelier_culprit", "earlier_specimen_id")))
        )
    if not explained:
        return verdicts, None
    verdicts = _with_fellow_tubes(verdicts.join(pl.concat(explained, how="diagonal"), on="tube", how="left"))
    second = pl.format("It could also be {}.", pl.col("runner_up").replace_strict(_IN_WORDS, default=None))
    reason = pl.when(pl.col("cause").is_not_null()).then(
        pl.concat_str("reason", second, separator=" ", ignore_nulls=True)
    )
    return verdicts.with_columns(reason=reason), pl.concat(ranges)


def _with_fellow_tubes(verdicts: pl.DataFrame) -> pl.DataFrame:
    """A line's fluid is often in the draw's other tubes too, where it goes unseen or passes for another's blood."""
    if "fluid" not in verdicts.columns:
        return verdicts
    sources = verdicts.filter(cause="contamination").sort("contamination", "tube").unique("draw", keep="last")
    unflagged = verdicts.filter(pl.col("cause").is_null()).group_by("draw").agg(others=pl.col("specimen_id").sort())
    warned = sources.filter(~pl.col("carried_over")).join(unflagged, on="draw")
    warning = pl.format(
        "{} Drawn with it, and may hold the same fluid: {}.", "reason", pl.col("others").list.join(", ")
    )
    verdicts = verdicts.update(warned.select("tube", reason=warning), on="tube")
    if "partner_specimen_id" not in verdicts.columns:
        return verdicts
    misfits = verdicts.filter(pl.col("check") == "wrong_blood", pl.col("partner_specimen_id").is_null())
    fellows = misfits.select("tube", "draw").join(sources.drop("tube"), on="draw")
    swelling = (
        pl.when(pl.col("swells_red_cells")).then(pl.lit(" Dextrose also swells red cells.")).otherwise(pl.lit(""))
    )
    changed = fellows.select(
        "tube",
        "cause",
        "action",
        "fluid",
        reason=pl.format(
            "Does not fit this patient, and was drawn with specimen {}, which seems to hold {}.{}",
            "specimen_id",
            "fluid",
            swelling,
        ),
        runner_up=pl.lit("wrong_blood"),
    )
    return verdicts.update(changed, on="tube")
