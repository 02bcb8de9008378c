"""What each alarm episode means: when it began, how large the bias is, and which specimens to rerun."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from scipy.special import logsumexp, softmax

from labvigil.drift.allowable import allowable_error
from labvigil.drift.habits import BOUND, ISOLATED, standardised
from labvigil.drift.limits import CALM, episodes
from labvigil.drift.points import EARLIER, STREAM, UNNAMED, VIEWS, Streams
from labvigil.drift.watch import Watch
from labvigil.drift.windows import WINDOWS
from labvigil.expectation.ensemble import Expectation
from labvigil.results.catalogue import Catalogue

ALARMS = pl.Schema(
    {
        "alarm_id": pl.String(),
        "analyser": pl.String(),
        "analyte": pl.String(),
        "kind": pl.String(),  # shift or imprecision
        "raised_at": pl.Datetime("us"),
        "onset": pl.Datetime("us"),
        "rerun_from": pl.Datetime("us"),
        "rerun_to": pl.Datetime("us"),
        "rerun": pl.Int64(),  # how many specimens
        "ongoing": pl.Boolean(),
        "unit": pl.String(),
        "level": pl.Float64(),  # at which the bias and the allowable error are stated
        "bias": pl.Float64(),
        "bias_low": pl.Float64(),
        "bias_high": pl.Float64(),
        "allowable_error": pl.Float64(),
        "scatter": pl.Float64(),  # for imprecision: the residuals' spread against the usual
        "follows": pl.String(),  # for a calculated analyte: the source that was in alarm
    }
)
RERUNS = pl.Schema(
    {name: pl.String() for name in ("alarm_id", "analyser", "analyte", "specimen_id", "patient_id")}
    | {"collected_at": pl.Datetime("us"), "value": pl.Float64(), "unit": pl.String()}
)
_INTERVAL = (0.025, 0.5, 0.975)
_EARLY_CHANCE = 0.02  # that the onset was before the first specimen to rerun
_LOOK_ON = 150  # results after an alarm that sharpen its estimates, while the signal rises
_END_DOUBT = 3.0  # log likelihood, by which an end must be unlikely for the reruns to stop before it
_WILD = 5.0  # spreads, beyond which one result adds no more to the stated scatter
_SCATTER_PREVAILS = 4.0  # times the evidence of a shift
_BIASES = (0.1, 100)  # the least and the most that are considered, against the bias that is watched for
_GRID = 60


@dataclass(frozen=True)
class _Estimate:
    onsets: np.ndarray  # the chance that the change began at each point
    gains: np.ndarray  # each point's log likelihood ratio for it
    figures: dict[str, float]


def alarms_of(
    points: pl.DataFrame,
    watch: Watch,
    expectation: Expectation,
    catalogue: Catalogue,
    false_alarms_a_month: float,
    stated: pl.DataFrame,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The faults of the episodes that reach a `new` point, and their specimens to rerun.

    An episode that was `stated` before keeps its id. Once its start is closed it keeps its estimates too.
    """
    unclaimed = stated.with_columns(pl.col("analyser").fill_null(UNNAMED)).rows(named=True)
    alarms, reruns = [], [RERUNS.to_frame()]
    stream, place = points["stream"].to_numpy(), pl.int_range(pl.len())
    pending = [points.with_columns(place=place, latest=np.append(stream[1:] != stream[:-1], True))]
    while pending:
        some = pending.pop()
        stream, signal, new = (some[name].to_numpy() for name in ("stream", "signal", "new"))
        for first, last in zip(*episodes(stream, signal), strict=True):
            if not new[first : last + 1].any():
                continue
            start = max(int(np.searchsorted(stream, stream[first])), first - WINDOWS[-1])
            peak = first + np.abs(signal[first : min(last, first + _LOOK_ON) + 1]).argmax()
            episode = some[start : last + 1]
            alarm, specimens = _explained(episode, first - start, peak - start, watch, expectation, catalogue)
            calm = np.flatnonzero(np.abs(signal[start:first]) < CALM)
            rose_at = episode["collected_at"][int(calm[-1]) + 1 if len(calm) else 0]
            if before := next((old for old in unclaimed if _is_same(old, alarm, rose_at)), None):
                unclaimed.remove(before)
                alarm["alarm_id"] = before["alarm_id"]
                if some["closed"][int(first)]:
                    alarm, specimens = _continued(before, episode, specimens["place"][-1])
            alarms.append(alarm | {"ongoing": specimens["latest"][-1]})
            labels = (pl.lit(alarm[name], pl.String).alias(name) for name in ("alarm_id", "unit"))
            reruns.append(specimens.with_columns(labels).select(RERUNS.names()))
            if (rest := episode.filter(pl.col("place") > specimens["place"][-1])).height:
                pending.append(watch.signals(_afresh(rest, specimens, watch), false_alarms_a_month))
    for alarm in alarms:
        alarm["follows"] = _source_in_alarm(alarm, alarms, watch)
    named = pl.col("analyser").replace(UNNAMED, None)
    table = pl.DataFrame(alarms, ALARMS).sort("raised_at", "alarm_id")
    return table.with_columns(named), pl.concat(reruns).with_columns(named)


def _is_same(old: dict[str, Any], alarm: dict[str, Any], rose_at: datetime) -> bool:
    """Late results may move the point at which the signal crosses the limit, but hardly the stretch that it is high."""
    overlaps = old["rerun_to"] >= rose_at and old["raised_at"] <= alarm["rerun_to"]
    return bool(overlaps) and all(old[name] == alarm[name] for name in STREAM)


def _continued(before: dict[str, Any], points: pl.DataFrame, end: int) -> tuple[dict[str, Any], pl.DataFrame]:
    """The alarm, now with its `end` at that place. Its count includes specimens that are no longer kept."""
    listed = (pl.col("collected_at") >= before["rerun_from"]) & (pl.col("place") < end)
    specimens = points.filter(listed | (pl.col("place") == end))
    forgotten = max(
        before["rerun"] - points["collected_at"].is_between(before["rerun_from"], before["rerun_to"]).sum(), 0
    )
    return before | {"rerun_to": specimens["collected_at"][-1], "rerun": forgotten + specimens.height}, specimens


def _afresh(rest: pl.DataFrame, faulty: pl.DataFrame, watch: Watch) -> pl.DataFrame:
    """The points after a repair as a stream of their own, since the lingering signal would hide a second fault."""
    listed = faulty["specimen_id"].implode()
    echo = pl.any_horizontal(pl.col(f"specimen_{back}").is_in(listed).fill_null(False) for back in EARLIER)
    # Doubt from before the repair stands. After it, the signal was high for no fault of the results.
    since = pl.any_horizontal(pl.col(f"specimen_{back}").is_in(rest["specimen_id"].implode()) for back in EARLIER)
    rest = rest.with_columns(echo=pl.when(echo).then(1.0).when(since).then(0.0).otherwise("echo"))
    shift, imprecision = (watch.habits.evidence(rest, channel) for channel in ISOLATED)
    return rest.with_columns(shift=shift, imprecision=imprecision, channel=pl.lit("isolated"))


def _explained(
    points: pl.DataFrame, first: int, peak: int, watch: Watch, expectation: Expectation, catalogue: Catalogue
) -> tuple[dict[str, Any], pl.DataFrame]:
    raised = points.row(int(first), named=True)
    analyte, early = raised["analyte"], points[first : first + _LOOK_ON]
    # Wide scatter now and then leans one way by chance, and a large shift also reads as scatter.
    leaning, scattered = (early[kind].abs().to_numpy().max() for kind in ("shift", "imprecision"))
    shifted = (early["shift_signal"] >= 1).any() and scattered < _SCATTER_PREVAILS * leaning
    level = float(expectation.scale.values(np.array([raised["code"]]), np.zeros(1))[0])
    estimate = (
        _shift(points, first, peak, level, watch, expectation) if shifted else _scatter(points, first, peak, watch)
    )
    earliest, onset = np.searchsorted(estimate.onsets.cumsum(), [_EARLY_CHANCE, 0.5])
    gained = estimate.gains[first:].cumsum()
    specimens = points[earliest : first + np.flatnonzero(gained > gained.max() - _END_DOUBT)[-1] + 1]
    allowed = allowable_error(analyte, level, expectation.scope, catalogue)
    return estimate.figures | {
        "alarm_id": "/".join(filter(None, (raised["analyser"], analyte, raised["collected_at"].isoformat()))),
        "analyser": raised["analyser"],
        "analyte": analyte,
        "kind": "shift" if shifted else "imprecision",
        "raised_at": raised["collected_at"],
        "onset": points["collected_at"][int(onset)],
        "rerun_from": specimens["collected_at"][0],
        "rerun_to": specimens["collected_at"][-1],
        "rerun": specimens.height,
        "unit": expectation.scope.units[analyte],
        "level": level,
        "allowable_error": None if np.isnan(allowed) else allowed,
    }, specimens


def _shift(
    points: pl.DataFrame, first: int, peak: int, level: float, watch: Watch, expectation: Expectation
) -> _Estimate:
    """The joint posterior of the onset and of a bias that is either additive or proportional."""
    channel, code, streams = points["channel"][int(peak)], points["code"].to_numpy(), Streams.of(points)
    view = "given" if channel == "given" else "alone"
    distance, spread, value = (points[name].to_numpy()[:, None] for name in (view, f"{view}_spread", "value"))
    counts = streams.counts & ((points["echo"] == 0).to_numpy() | (channel != "isolated"))
    slope, scale = watch.habits.slope[code[0], VIEWS[view]], expectation.scale
    expected = scale.values(code, points["score"].to_numpy() - distance[:, 0])[:, None]
    shapes = [np.ones_like(value), *([expected / level] if level > 0 and expected.min() >= 0 else [])]

    def gains(biases: np.ndarray, shape: np.ndarray, showing: np.ndarray) -> np.ndarray:
        # With part of the bias already in the expectation, the rest lies between it and the result.
        moved = scale.scaled(code, expected + showing[:, None] * shape * biases)[0] - scale.scaled(code, expected)[0]
        return (slope * counts)[:, None] * (_loss(distance / spread) - _loss((distance - moved) / spread))

    def log_likelihood(biases: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """For each onset up to the alarm, and each bias."""
        steps = np.diff([gains(biases, shape, showing) for showing in streams.showing], axis=0, prepend=0)
        total, place = np.zeros((peak + 1, len(biases))), np.arange(peak + 1)
        for step, gap in zip(steps, [0, *streams.gaps[:, : peak + 1]], strict=True):
            within = np.flatnonzero(place >= gap)
            np.add.at(total, (place - gap)[within], step[within])
        return total[::-1].cumsum(0)[::-1][: first + 1]

    # A coarse search finds the bias's order of size, and a fine one its interval.
    watched = np.ptp(scale.values(code[:1], np.array([[-0.5, 0.5]]) * watch.habits.size[code[0]]))
    biases = np.sign(points["shift"][int(peak)]) * watched * np.geomspace(*_BIASES, _GRID)
    coarse = np.max([logsumexp(log_likelihood(biases, shape), 0) for shape in shapes], 0)
    likely = np.flatnonzero(coarse > coarse.max() - 8)
    biases = np.sort(np.linspace(biases[max(likely[0] - 1, 0)], biases[min(likely[-1] + 1, _GRID - 1)], _GRID))
    chance = softmax([log_likelihood(biases, shape) - np.log(np.abs(biases)) for shape in shapes])
    by_bias, onsets = chance.sum((0, 1)), chance.sum((0, 2))
    low, bias, high = np.interp(_INTERVAL, by_bias.cumsum() - by_bias / 2, biases)
    shown = streams.shown_since(int(onsets.argmax()))
    best = gains(np.array([bias]), shapes[chance.sum((1, 2)).argmax()], shown)[:, 0]
    return _Estimate(onsets, best, {"bias": bias, "bias_low": low, "bias_high": high})


def _loss(residual: np.ndarray) -> np.ndarray:
    """Huber's, whose slope is the bounded residual."""
    within = residual.clip(-BOUND, BOUND)
    return within * (residual - within / 2)


def _scatter(points: pl.DataFrame, first: int, peak: int, watch: Watch) -> _Estimate:
    pull, sizes = watch.habits.terms(points, "scatter").pull, np.geomspace(0.1, 2, _GRID)
    gains = (pull[:, None] - sizes / 2) * sizes / 2  # halved, since a squared residual is far from normal
    chance = softmax(gains[peak::-1].cumsum(0)[::-1][: first + 1])
    onsets = chance.sum(1)
    since = points[int(onsets.argmax()) : peak + 1]
    scatter = np.sqrt(np.mean(np.minimum(standardised(since, "alone") ** 2, _WILD**2)))
    return _Estimate(onsets, gains[:, chance.sum(0).argmax()], {"scatter": float(scatter)})


def _source_in_alarm(alarm: dict[str, Any], alarms: list[dict[str, Any]], watch: Watch) -> str | None:
    sources = watch.sources.get(alarm["analyte"], [])
    overlapping = (
        other["analyte"]
        for other in alarms
        if other["analyte"] in sources
        and other["analyser"] == alarm["analyser"]
        and other["rerun_from"] <= alarm["rerun_to"]
        and alarm["rerun_from"] <= other["rerun_to"]
    )
    return next(overlapping, None)
