"""A signal for each result, and the alarms that follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from labvigil.drift.alarms import ALARMS, RERUNS, alarms_of
from labvigil.drift.analysers import DIFFERENCES, differences
from labvigil.drift.curves import CURVES, detection_curves
from labvigil.drift.points import STREAM
from labvigil.drift.watch import FEWEST_OF_AN_ANALYTE, Watch
from labvigil.drift.watched import Watched
from labvigil.expectation.ensemble import Outlook
from labvigil.model._model import DRIFT, Model
from labvigil.model._state import REACH, State
from labvigil.model._training import patients_of
from labvigil.results.catalogue import Catalogue
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.shelf import loaded

_RESULT = ["specimen_id", "analyte"]
_SHOWN = [*_RESULT, "signal", "alarm", "analyser", "collected_at"]


@dataclass(frozen=True)
class Monitoring:
    """One run of the monitor. Its tables beyond `signals` are worked out when they are first asked for."""

    rows: pl.DataFrame | pl.LazyFrame  # the signals, which for a large input are in files
    points: pl.DataFrame  # this run's monitored results, marked `new`, and the recent ones before, in streams
    model: Model | None
    false_alarms_a_month: float
    catalogue: Catalogue
    notes: list[str]
    stated: pl.DataFrame = field(default_factory=ALARMS.to_frame)  # the alarms of earlier runs
    taken_in: State | None = None  # the state with this run's results, but not yet its points

    @cached_property
    def signals(self) -> pl.DataFrame:
        """One row per result."""
        return self.rows if isinstance(self.rows, pl.DataFrame) else loaded(self.rows)

    @cached_property
    def monitored(self) -> tuple[int, int]:
        """How many results have a signal, and how many there are."""
        return self.rows.lazy().select(pl.count("signal"), pl.len()).collect().row(0)

    @property
    def charted(self) -> pl.DataFrame:
        """This run's signals in streams, each standing for so many `results`."""
        return self.points.filter("new").select(*STREAM, "collected_at", "signal", results=pl.lit(1, pl.Int64))

    @cached_property
    def _episodes(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        if not (self.model and self.model.watch and self.points.height):
            return ALARMS.to_frame(), RERUNS.to_frame()
        return alarms_of(
            self.points,
            self.model.watch,
            self.model.expectation,
            self.catalogue,
            self.false_alarms_a_month,
            self.stated,
        )

    @cached_property
    def state(self) -> State | None:
        """From which the next run can carry on."""
        return self.taken_in.settled(self.points, self.alarms) if self.taken_in else None

    @property
    def alarms(self) -> pl.DataFrame:
        """One row per episode that reaches this run's results."""
        return self._episodes[0]

    @property
    def reruns(self) -> pl.DataFrame:
        """One row per alarm and specimen to rerun."""
        return self._episodes[1]

    @cached_property
    def differences(self) -> pl.DataFrame:
        """Between analysers, over this run's results."""
        if not (self.model and self.points.height):
            return DIFFERENCES.to_frame()
        return differences(self.points.filter("new"), self.model.expectation, self.catalogue)

    @cached_property
    def curves(self) -> pl.DataFrame:
        """Results affected before the alarm, against a simulated bias."""
        if not (self.model and self.model.watch and self.points.height):
            return CURVES.to_frame()
        watch, expectation = self.model.watch, self.model.expectation
        return detection_curves(self.points, watch, expectation, self.catalogue, self.false_alarms_a_month)


def monitor_with(
    model: Model,
    results: pl.DataFrame,
    context: pl.DataFrame,
    settings: Settings,
    folds: pl.DataFrame | None = None,
) -> Monitoring:
    """With `folds`, the training patients' own, each is judged out of fold."""
    return monitor_news(model, Watched(model.id), REACH, results, context, all_new(results), results, settings, folds)


def monitor_from(
    state: State, model: Model, results: pl.DataFrame, context: pl.DataFrame, settings: Settings
) -> Monitoring:
    state, news = state.with_results(results, context)
    run = monitor_news(model, state.watched, REACH, *state.of(news["patient_id"]), news, results, settings)
    return replace(run, taken_in=state)


def all_new(results: pl.DataFrame) -> pl.DataFrame:
    """As `news`."""
    return results.select(pl.col("patient_id").unique(), since=float("-inf"))


def monitor_news(
    model: Model,
    watched: Watched,
    reach: int,
    histories: pl.DataFrame,
    context: pl.DataFrame,
    news: pl.DataFrame,
    results: pl.DataFrame,
    settings: Settings,
    folds: pl.DataFrame | None = None,
) -> Monitoring:
    """Judge each patient's history anew `since` their `news`, and give the signals of the `results` in it."""
    fresh, notes = fresh_points(model, histories, context, news, settings, folds)
    return replace(weighed_in(model, watched, reach, fresh, news, results, settings), notes=notes)


def _watch_of(model: Model) -> Watch:
    if not model.watch:
        why = model.manifest.left_out.get(DRIFT, "it was not trained to")
        raise InputError(f"Model {model.id} cannot monitor analysers: {why}. Train again, on a longer export.")
    return model.watch


def fresh_points(
    model: Model,
    histories: pl.DataFrame,
    context: pl.DataFrame,
    news: pl.DataFrame,
    settings: Settings,
    folds: pl.DataFrame | None,
    doubted: dict[str, str] | None = None,
) -> tuple[pl.DataFrame, list[str]]:
    """The first half of `monitor_news`, in which no patient depends on another; and its notes."""
    watch, (aligned, notes) = _watch_of(model), model.manifest.scope.aligned(histories, settings.catalogue, doubted)
    if rare := sorted(set(aligned["analyte"].drop_nulls().unique()) - set(watch.analytes)):
        notes.append(f"Not monitored, with under {FEWEST_OF_AN_ANALYTE} results in training: {'; '.join(rare)}.")
    fresh = pl.DataFrame()
    if aligned["analyte"].count():
        fresh = watch.points(_to_judge(model.expectation.on(aligned, context), news, folds))
        fresh = fresh.with_columns(name=histories["analyte"].gather(fresh["row"])).drop("row")
    return fresh, notes


def weighed_in(
    model: Model,
    watched: Watched,
    reach: int,
    fresh: pl.DataFrame,
    news: pl.DataFrame,
    results: pl.DataFrame,
    settings: Settings,
) -> Monitoring:
    """The second half, in which the points join their streams."""
    watch, rate = _watch_of(model), settings.drift.stated("false_alarms_a_month", model.manifest.false_alarms_a_month)
    points = watched.merged(fresh, news, reach)
    if not points.height:
        return Monitoring(unmonitored(results), points, model, rate, settings.catalogue, [])
    points = watch.weighed(points, watched.doubts)
    was_calm = (points["signal"].abs() < 1).fill_null(True).to_numpy() if "signal" in points else True
    points = watch.signals(points, rate)
    own = points.select("specimen_id", "signal", analyte="name", place=pl.int_range(pl.len()))
    signals = results.join(own, on=_RESULT, how="left", maintain_order="left")
    new = was_calm & (points["signal"].abs() >= 1).to_numpy()  # a late result can take a later one past the limit
    new[signals["place"].drop_nulls()] = True
    signals = signals.with_columns(alarm=pl.col("signal").abs() >= 1).select(_SHOWN)
    points = points.with_columns(new=pl.Series(new) & pl.col("due"))
    return Monitoring(signals, points, model, rate, settings.catalogue, [], watched.alarms)


def _to_judge(outlook: Outlook, news: pl.DataFrame, folds: pl.DataFrame | None) -> Outlook:
    def of_patient(table: pl.DataFrame, column: str) -> pl.Series:
        return patients_of(outlook).join(table, on="patient_id", how="left", maintain_order="left")[column]

    fold = None if folds is None else of_patient(folds, "fold").fill_null(0).to_numpy()
    return replace(outlook, fold=fold, wanted=outlook.draws.hours >= of_patient(news, "since").to_numpy())


def unmonitored(results: pl.DataFrame) -> pl.DataFrame:
    return results.with_columns(signal=pl.lit(None, pl.Float64), alarm=pl.lit(None, pl.Boolean)).select(_SHOWN)
