"""Monitor a whole input: residuals patient by patient, and then the signals in order of time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import pairwise

import polars as pl

from labvigil.drift.alarms import ALARMS, RERUNS
from labvigil.drift.points import STREAM
from labvigil.drift.watched import Watched
from labvigil.model._model import Model
from labvigil.model._monitoring import (
    Monitoring,
    all_new,
    fresh_points,
    monitor_from,
    monitor_with,
    unmonitored,
    weighed_in,
)
from labvigil.model._state import REACH, State
from labvigil.model._training import TooLittleDataError, learning_from, train_for_monitoring
from labvigil.results.parts import ORDER, Parts
from labvigil.results.progress import in_turn
from labvigil.results.settings import Settings
from labvigil.results.shelf import BY_TIME, Piece, Shelf, between, compact, cuts_of, discard, loaded, whole
from labvigil.results.table import TREATMENTS, hours
from labvigil.results.workspace import Workspace

_NO_NEWS = pl.DataFrame(schema={"patient_id": pl.String, "since": pl.Float64})
_WITH_HISTORIES = 4  # times a stretch's own results
_CHARTED_OF_A_PART = 200  # signals of each stream


def monitor_whole(
    model: Model | None,
    results: Parts,
    context: list[pl.LazyFrame],
    settings: Settings,
    seed: int,
    state: State | None = None,
) -> Monitoring:
    """Carry on from `state`, if given. Without a model, each patient is judged by networks that never saw them."""
    folds, notes = None, []
    context = [part.filter(pl.col("kind").is_in(TREATMENTS)) for part in context]  # vital signs bear only on gas types
    if not model:
        sample, events, share = learning_from(results, context, seed)
        try:
            model, folds = train_for_monitoring(sample, events, settings, seed, share=share)
        except TooLittleDataError as why:
            note = f"Nothing was monitored. {why} Give a trained model, or a longer export."
            signals, rate = unmonitored(loaded(results.in_order())), settings.drift.false_alarms_a_month
            return Monitoring(signals, pl.DataFrame(), None, rate, settings.catalogue, [note])
        notes = [
            "No model was given, so the limits were learnt from this export. A bias that fills most of it is not seen."
        ]
    if len(results.pieces) > 1:
        runs = (
            _carried_on(state, model, results, context, settings)
            if state and state.pieces
            else _in_two_passes(model, results, context, settings, folds, state)
        )
        run = _joined(runs, results.workspace)
    elif state:
        (run,) = _carried_on(state, model, results, context, settings)
    else:
        run = monitor_with(model, loaded(results.rows), loaded(pl.concat(context)), settings, folds)
    return replace(run, notes=notes + run.notes)


@dataclass(frozen=True)
class _InParts(Monitoring):
    """Its `points` are those of the last part."""

    found: tuple[pl.DataFrame, pl.DataFrame] = (ALARMS.to_frame(), RERUNS.to_frame())
    thinned: pl.DataFrame = field(default_factory=pl.DataFrame)
    workspace: Workspace | None = None

    @property
    def _episodes(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return self.found

    @property
    def charted(self) -> pl.DataFrame:
        return self.thinned


def _joined(runs: Iterable[Monitoring], workspace: Workspace) -> Monitoring:
    """Runs on one stretch of time after another."""
    alarms, reruns, notes = ALARMS.to_frame(), RERUNS.to_frame(), dict[str, None]()
    signals, charted = list[Piece](), list[pl.DataFrame]()
    for run in runs:
        signals.append(workspace.shelf.put(run.signals))
        notes |= dict.fromkeys(run.notes)
        if run.points.height:
            alarms, reruns = _restated(alarms, reruns, run)
            charted.append(compact(_thinned(run.charted)))
    last = {one.name: getattr(run, one.name) for one in fields(run)}
    last |= {"rows": pl.concat(map(whole, signals)), "notes": list(notes)}
    thinned = pl.concat(charted).sort(STREAM, maintain_order=True) if charted else pl.DataFrame()
    return _InParts(**last, found=(alarms, reruns), thinned=thinned, workspace=workspace)


def _carried_on(
    state: State, model: Model, results: Parts, context: list[pl.LazyFrame], settings: Settings
) -> Iterator[Monitoring]:
    """As if each stretch were a run of its own."""
    events = loaded(pl.concat(context))
    for stretch in in_turn("Monitoring", results.by_time(results.workspace.part / _WITH_HISTORIES)):
        yield (run := monitor_from(state, model, loaded(stretch), events, settings))
        state = run.state or state


def _in_two_passes(
    model: Model,
    results: Parts,
    context: list[pl.LazyFrame],
    settings: Settings,
    folds: pl.DataFrame | None,
    empty: State | None,
) -> Iterator[Monitoring]:
    state = empty and empty.started(map(loaded, results.each), loaded(pl.concat(context)))
    workspace, watched = results.workspace, Watched(model.id)
    doubted = model.manifest.scope.doubted_units(loaded(results.each[0]), settings.catalogue)
    work = partial(_points, workspace.shelf, model, settings, folds, doubted)
    judged = workspace.share_out("Judging results", work, results.shared_out(context))
    asked, points = [piece for piece, _, _ in judged], [piece for _, piece, _ in judged if piece]
    notes = [*own for *_, own in judged]
    for span in in_turn("Weighing signals", list(pairwise(cuts_of(asked, workspace.part)))):
        fresh = loaded(between(points, *span).drop("key")) if points else pl.DataFrame()
        run = weighed_in(model, watched, REACH, fresh, _NO_NEWS, loaded(between(asked, *span)).sort(ORDER), settings)
        yield (run := replace(run, notes=notes, taken_in=state and replace(state, watched=watched)))
        if run.points.height:
            watched = watched.after(run.points, run.alarms, REACH)
            watched = replace(watched, points=compact(watched.points), doubts=compact(watched.doubts))
    discard([*asked, *points])


def _points(
    shelf: Shelf,
    model: Model,
    settings: Settings,
    folds: pl.DataFrame | None,
    doubted: dict[str, str],
    part: tuple[pl.LazyFrame, ...],
) -> tuple[Piece, Piece | None, list[str]]:
    """A part's results and its points, both BY_TIME; and notes."""
    results, context = map(loaded, part)
    fresh, notes = fresh_points(model, results, context, all_new(results), settings, folds, doubted)
    asked = results.select("specimen_id", "analyte", "analyser", "collected_at", hours=hours())
    if fresh.is_empty():
        return shelf.put(asked, BY_TIME), None, notes
    keys = asked.select("specimen_id", key=BY_TIME).unique("specimen_id")
    return shelf.put(asked, BY_TIME), shelf.put(fresh.join(keys, on="specimen_id"), pl.col("key")), notes


def _restated(alarms: pl.DataFrame, reruns: pl.DataFrame, run: Monitoring) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An alarm that goes on into the next part is stated again, but lists only the reruns that are still remembered."""
    alarms = pl.concat([alarms, run.alarms]).unique("alarm_id", keep="last").sort("raised_at", "alarm_id")
    remembered = run.reruns.group_by("alarm_id").agg(again=pl.min("collected_at"))
    earlier = reruns.join(remembered, on="alarm_id", how="left").join(alarms["alarm_id", "rerun_from"], on="alarm_id")
    earlier = earlier.filter(pl.col("collected_at").is_between("rerun_from", "again").fill_null(True))[RERUNS.names()]
    reruns = pl.concat([earlier, run.reruns]).unique(["alarm_id", "specimen_id"])
    return alarms, compact(reruns.sort("alarm_id", "collected_at", "specimen_id"))


def _thinned(charted: pl.DataFrame) -> pl.DataFrame:
    stretch = (pl.int_range(pl.len()) * _CHARTED_OF_A_PART // pl.len()).over(STREAM)
    furthest = pl.col("collected_at", "signal").get(pl.col("signal").abs().arg_max())
    return (
        charted.group_by(*STREAM, stretch=stretch, maintain_order=True).agg(furthest, pl.sum("results")).drop("stretch")
    )
