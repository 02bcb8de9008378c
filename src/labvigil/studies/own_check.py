"""Labvigil's own checks, through the same calls as `train` and `screen`, on a study's cases."""

import numpy as np
import polars as pl

from labvigil.model import DRIFT, Model, screen_with, train_model
from labvigil.results.errors import InputError
from labvigil.studies.report import Report
from labvigil.studies.request import Request


def own_model(request: Request, training: pl.DataFrame, check: str, report: Report) -> Model | None:
    """The model that was given, or one learnt from `training`. None, with a note, if it lacks the check."""
    model = request.model
    if model:
        report.notes.append(
            f"Labvigil was scored with the given model, {model.id}. Its figures are too good if that model was "
            "trained on this study's test patients."
        )
    try:
        model = model or train_model(training, request.context, request.settings, request.seed, quick=check != DRIFT)
    except InputError as why:
        report.notes.append(f"Labvigil was not scored. {why}")
        return None
    if not (model.watch if check == DRIFT else check in model.checks):
        why_not = model.manifest.left_out.get(check, "it was not trained for that")
        report.notes.append(f"Labvigil was not scored: its model lacks the {check} check, because {why_not}.")
        return None
    return model


def own_scores(
    model: Model, check: str, results: pl.DataFrame, context: pl.DataFrame, cases: pl.DataFrame, request: Request
) -> np.ndarray:
    """The highest probability among each case's specimens, for `cases` of `case` and `specimen_id`, in case order.

    A case that Labvigil does not check scores 0, since it would raise no alert.
    """
    settings = request.settings.model_copy(update={"real_dates": False})  # no swap's partner is looked for
    findings = screen_with(model, results, context, settings, cases["specimen_id"]).findings.select(
        "specimen_id", check
    )
    highest = cases.join(findings, on="specimen_id", how="left").group_by("case").agg(pl.max(check))
    return highest.sort("case")[check].fill_null(0).to_numpy()
