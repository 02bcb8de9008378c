"""Screen some patients' results with a model."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from labvigil.checks.partners import Search, find_partners, obstacle
from labvigil.model._findings import (
    DETAILS,
    FINDINGS,
    PROBABILITIES,
    as_reported,
    findings_table,
    with_unchecked_results,
)
from labvigil.model._model import Model
from labvigil.model._verdicts import Policy, verdicts_of
from labvigil.results.scope import age_group
from labvigil.results.settings import Settings
from labvigil.results.shelf import loaded
from labvigil.results.table import specimens_of
from labvigil.results.wording import counted, listed
from labvigil.results.workspace import Workspace


@dataclass(frozen=True)
class Screening:
    rows: pl.DataFrame | pl.LazyFrame  # the findings, which for a large input are in the workspace's files
    details: pl.DataFrame  # one row per result of a flagged specimen
    models: list[Model]
    policies: dict[str, Policy]
    remarks: list[str]
    unlearnt: Counter[str]  # results by analyte, where their model had not learnt it
    workspace: Workspace | None = None
    unused: pl.DataFrame | None = None  # the results that no check could use, where they are kept

    @cached_property
    def findings(self) -> pl.DataFrame:
        """One row per specimen."""
        return self.rows if isinstance(self.rows, pl.DataFrame) else loaded(self.rows)

    @cached_property
    def tally(self) -> pl.DataFrame:
        """By `status`, `cause` and `why` not checked: the `count` of specimens, and of those that each check had."""
        why = pl.when(status="not_checked").then(pl.col("reason").str.extract(r"^([^.]*)"))
        return (
            self.rows.lazy()
            .group_by("status", "cause", why=why)
            .agg(pl.count(*PROBABILITIES), count=pl.len())
            .collect()
        )

    @property
    def notes(self) -> list[str]:
        """What a reader of the findings should know."""
        if not self.unlearnt:
            return self.remarks
        commonest = sorted(self.unlearnt, key=lambda analyte: (self.unlearnt[analyte], analyte), reverse=True)
        unlearnt = (
            f"Training saw too little of {counted(len(commonest), 'test')}, so "
            f"{counted(self.unlearnt.total(), 'result')} went unchecked: {listed(commonest, 6)}. "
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
    search: Search | None = None,
) -> Screening:
    """Screen the `chosen` specimens, or all. The others are still history, and can be a swap's partner.

    `doubted` is as for `Scope.aligned`. A `search` takes the place of the one for partners among these results.
    """
    scope, catalogue = model.manifest.scope, settings.catalogue
    aligned, notes = scope.aligned(results, catalogue, doubted)
    notes += [f"Training left out {name}: {why}." for name, why in model.manifest.left_out.items() if name in FINDINGS]
    own, judged = results, aligned["analyte"].is_not_null()
    if chosen is not None:
        wanted = results["specimen_id"].is_in(chosen.implode())
        own, judged = results.filter(wanted), judged.filter(wanted)
    specimens, unused = specimens_of(own), own.filter(~judged)
    verdicts, details = pl.DataFrame(schema={"specimen_id": pl.String}), DETAILS.to_frame()
    if aligned["analyte"].count() and model.checks:
        outlook = model.expectation.on(aligned, context)
        search = search or (None if obstacle(aligned, settings) else find_partners)
        verdicts, ranges = verdicts_of(model, outlook, specimens["specimen_id"], settings, search)
        details = details if ranges is None else as_reported(ranges, results, aligned, catalogue)

    specimens = specimens.with_columns(model_id=pl.lit(model.id), unchecked=_why_unchecked(model, own, judged))
    findings = findings_table(specimens, verdicts, own, catalogue)
    findings = with_unchecked_results(findings, unused, catalogue)
    unlearnt = Counter(name for name in unused["analyte"].to_list() if name not in scope.units)
    return Screening(
        findings,
        details,
        [model],
        {name: Policy.of(model, name, settings) for name in model.checks},
        notes,
        unlearnt,
        unused=unused,
    )


def _why_unchecked(model: Model, results: pl.DataFrame, judged: pl.Series) -> pl.Expr:
    """For a specimen of these results whose identity is not checked."""
    alone = "No earlier results, and no other tube in its draw, to compare it with."
    why = pl.lit(
        alone if "wrong_blood" in model.checks else "The training data could not support the wrong-blood check."
    )
    if judged.all():
        return why
    return (
        pl.when(~model.manifest.scope.covers_age())
        .then(pl.format("The model was not trained on {}.", age_group()))
        .when(~pl.col("specimen_id").is_in(results["specimen_id"].filter(judged).implode()))
        .then(pl.lit("The model can use none of its results."))
        .otherwise(why)
    )
