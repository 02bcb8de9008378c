"""Screen a whole input, part by part, with a model or by learning from the input itself."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from labvigil.checks import partners
from labvigil.model._findings import DETAILS, FINDINGS, findings_table
from labvigil.model._model import Model
from labvigil.model._panel import Panel
from labvigil.model._partner_pass import Postponed, postpone, with_partners
from labvigil.model._screening import Screening
from labvigil.model._training import TooLittleDataError, learning_from, train_model
from labvigil.results.parts import Parts
from labvigil.results.progress import in_turn
from labvigil.results.settings import Settings
from labvigil.results.shelf import BY_TIME, Piece, Shelf, cuts_of, discard, loaded, whole
from labvigil.results.table import hours, specimens_of
from labvigil.results.wording import counted

_RESULTS_AT_WHICH_HALF_SUFFICE = 200_000
_WIDE = 3  # a finding takes as much room as so many results


def screen_whole(
    model: Model | None, results: Parts, context: list[pl.LazyFrame], settings: Settings, seed: int
) -> Screening:
    """`context` has each part's. Without a model, each patient is screened by one that was trained on others."""
    try:
        models = [(model, pl.lit(True))] if model else _learnt(results, context, settings, seed)
    except TooLittleDataError:
        return _unchecked(loaded(results.in_order()), settings)
    workspace, first, several = results.workspace, loaded(results.each[0]), len(results.pieces) > 1
    # A part has random patients, so the first can speak for all.
    obstacle = partners.obstacle(first, settings)
    doubts = [one.manifest.scope.doubted_units(first, settings.catalogue) for one, _ in models]
    del first
    panel = Panel(models, doubts, settings.model_copy(update={"real_dates": not obstacle}))
    work = partial(_screened, workspace.shelf, panel, several and not obstacle)
    found = workspace.share_out("Screening", work, results.shared_out(context))

    revised = with_partners(panel, results, context, [*one.searches for one in found])
    pieces = [one.piece for one in found]
    cuts = cuts_of(pieces, workspace.part / _WIDE)
    ordered = workspace.map_parts("Sorting", partial(_ordered, workspace.shelf, revised), pieces, cuts)
    discard(pieces)

    runs, rows = [*one.runs for one in found], pl.concat(map(whole, ordered))
    notes = list(dict.fromkeys(*run.remarks for run in runs))
    notes += [f"The search for swap partners was not possible: {obstacle}."] * bool(obstacle)
    if strangers := sum(one.strangers for one in found):
        events = counted(sum(one.events for one in found), "context row")
        notes.append(f"Of {events}, {strangers:,} went unused: no result has that patient id.")
    policies = {**run.policies for run in runs}
    if "wrong_blood" in policies and rows.select(2 * pl.count("wrong_blood") < pl.len()).collect().item():
        notes.append("Identity was checked for under half of the specimens. Include the patients' earlier results.")
    details, unlearnt = pl.concat(run.details for run in runs), sum((run.unlearnt for run in runs), Counter[str]())
    return Screening(rows, details, [one for one, _ in models], policies, notes, unlearnt, workspace)


def _learnt(results: Parts, context: list[pl.LazyFrame], settings: Settings, seed: int) -> list[tuple[Model, pl.Expr]]:
    """Models, each with the patients that it never saw."""
    patients = pl.concat(loaded(part.select(pl.col("patient_id").unique())) for part in results.each).to_series().sort()
    patients = patients.gather(np.random.default_rng(seed).permutation(len(patients)))
    count, models = 2 if results.height > _RESULTS_AT_WHICH_HALF_SUFFICE else 4, []
    for place in in_turn("Models", range(count)):
        theirs = pl.col("patient_id").is_in(patients.gather_every(count, place).implode())
        others, events, _ = learning_from(results, context, seed, ~theirs)
        models.append((train_model(others, events, settings, seed, quick=True), theirs))
    return models


def _unchecked(results: pl.DataFrame, settings: Settings) -> Screening:
    reason = "There are too few patients and results to learn from. Give a trained model, or a longer export."
    specimens = specimens_of(results).with_columns(unchecked=pl.lit(reason))
    findings = findings_table(specimens, specimens.select("specimen_id"), results, settings.catalogue)
    return Screening(findings, DETAILS.to_frame(), [], {}, [reason], Counter())


@dataclass(frozen=True)
class _Found:
    piece: Piece  # the findings BY_TIME, with `hours`
    searches: list[Postponed]
    runs: list[Screening]  # without their findings or models
    events: int
    strangers: int  # events of patients who have no result


def _screened(shelf: Shelf, panel: Panel, search_later: bool, part: tuple[pl.LazyFrame, ...]) -> _Found:
    results, context = map(loaded, part)
    searches = list[Postponed]()
    search = partial(postpone, shelf, searches) if search_later else None
    runs = panel.screenings(results, context, search=search)
    times = results.select("specimen_id", hours=hours()).unique("specimen_id")
    findings = pl.concat(run.findings for run in runs).join(times, on="specimen_id")
    runs = [replace(run, rows=FINDINGS.to_frame(), models=[], unused=None) for run in runs]
    strangers = context.join(results, on="patient_id", how="anti").height
    return _Found(shelf.put(findings, BY_TIME), searches, runs, context.height, strangers)


def _ordered(shelf: Shelf, revised: pl.DataFrame, part: pl.LazyFrame) -> Piece:
    findings = loaded(part).sort("hours", "specimen_id")[FINDINGS.names()]
    return shelf.put(findings.update(revised, on="specimen_id", include_nulls=True) if revised.height else findings)
