"""The monitor for a service, whose database holds the patients' histories."""

import polars as pl

from labvigil.drift.watched import Watched
from labvigil.model._model import Model
from labvigil.model._monitoring import Monitoring, monitor_news
from labvigil.model._state import earliest_news
from labvigil.results.settings import Settings
from labvigil.results.table import hours

REACH = 1000  # results of a stream, among which a late or corrected one still takes its place


def monitor_live(
    model: Model,
    watched: Watched,
    histories: pl.DataFrame,
    context: pl.DataFrame,
    changed: pl.Series,
    settings: Settings,
) -> tuple[Watched, Monitoring]:
    """Take in the specimens whose ids are `changed`: new, corrected, or withdrawn and so not in `histories`.

    `histories` holds all the current results of their patients. What was watched with another model is dropped.
    """
    if watched.model_id != model.id:
        watched = Watched(model.id)
    is_changed = pl.col("specimen_id").is_in(changed.cast(pl.String).implode())
    results = histories.filter(is_changed)
    moments = [results.select("patient_id", hours=hours())]
    if watched.points.height:
        moments.append(watched.points.select("patient_id", "hours", "specimen_id").filter(is_changed))
    run = monitor_news(model, watched, REACH, histories, context, earliest_news(moments), results, settings)
    return watched.after(run.points, run.alarms, REACH), run
