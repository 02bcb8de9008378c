"""How each analyte's residuals behave when nothing is wrong, and from that each point's terms of evidence."""

from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl

from labvigil.drift.points import EARLIER, STREAM, VIEWS, Streams
from labvigil.drift.windows import WINDOWS, Terms, evidence, window_sums
from labvigil.networks import Stored
from labvigil.results.groups import sum_by

BOUND = 2.0  # spreads, beyond which a residual counts for no more in an estimate
# As evidence, its bound rises with the bias that is watched for: a small one shows in the bulk, a large in the tail.
_BOUNDS, _BOUND_AT_SIZE = np.array([1.3, 1.5, 1.75, 2, 2.25, 2.5]), np.array([0.5, 1, 1.7, 2.3, 2.9])  # spreads
CHANNELS = ("given", "alone", "scatter")
ISOLATED = {"isolated": "alone", "isolated_scatter": "scatter"}  # the same, without patients whose history is in doubt
_SCATTER_BOUND, _SCATTER_SIZE = 2.5, 0.8
_LAGS = np.array([4, 16, 48, 240, 2400])  # hours, between which an earlier result carries alike
_BLOCK = 40
_SIZE_IN_SPREADS = (0.7, 3.0)  # the bias that is watched for stays within these, whatever is allowable


@dataclass(frozen=True)
class Habits:
    """Each array has a row for each analyte. Those of the residuals have a column for each view."""

    size: np.ndarray  # the bias to watch for, in scores
    carry: np.ndarray  # for each lag and earlier result
    centre: np.ndarray
    scale: np.ndarray  # a factor on the spread
    slope: np.ndarray  # the share of residuals within BOUND
    within: np.ndarray  # the same, for each of _BOUNDS
    variance: np.ndarray  # of the residuals, held to each of _BOUNDS
    scatter: np.ndarray  # the mean and SD of the bounded squared residual
    trust: np.ndarray  # for each channel and window

    def stored(self) -> Stored:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def applied(self, points: pl.DataFrame, offsets: pl.DataFrame) -> pl.DataFrame:
        """The points, centred and scaled, with their carry. `offsets` has each known stream's usual `offset`."""
        code = points["code"].to_numpy()
        offset = (
            points.select(STREAM).join(offsets, on=STREAM, how="left", maintain_order="left")["offset"].fill_null(0)
        )
        carry = self.carry[code, _lag(points)]
        return points.with_columns(
            *(pl.col(name) - self.centre[code, view] - offset for name, view in VIEWS.items()),
            *(pl.col(f"{name}_spread") * self.scale[code, view] for name, view in VIEWS.items()),
            *(pl.Series(f"carry_{back}", carry[:, place]) for place, back in enumerate(EARLIER)),
            offset=offset,
        )

    def terms(self, points: pl.DataFrame, channel: str) -> Terms:
        if channel in ISOLATED:
            terms, sound = self.terms(points, ISOLATED[channel]), (points["echo"] == 0).to_numpy()
            return Terms(terms.pull * sound, terms.weight * sound)
        code, name = points["code"].to_numpy(), "given" if channel == "given" else "alone"
        if channel == "scatter":
            mean, deviation = self.scatter[code].T
            excess = (_squared(points) - mean) / deviation
            return Terms(_SCATTER_SIZE * excess, np.full(len(code), _SCATTER_SIZE**2))
        size = self.size[code] / points[f"{name}_spread"].to_numpy()
        step = np.searchsorted(_BOUND_AT_SIZE, size)
        moved, variance = size * self.within[code, VIEWS[name], step], self.variance[code, VIEWS[name], step]
        return Terms(moved * bounded(points, name, _BOUNDS[step]) / variance, moved**2 / variance)

    def evidence(self, points: pl.DataFrame, channel: str, wanted: np.ndarray | None = None) -> np.ndarray:
        streams = Streams.of(points)
        code = np.zeros(streams.stream.max(initial=0) + 1, int)
        code[streams.stream] = points["code"].to_numpy()
        plain = ISOLATED.get(channel, channel)
        trust = self.trust[code, CHANNELS.index(plain)]
        return evidence(streams, self.terms(points, channel), trust, wanted, rises_only=plain == "scatter")


def standardised(points: pl.DataFrame, view: str) -> np.ndarray:
    return (points[view] / points[f"{view}_spread"]).to_numpy()


def bounded(points: pl.DataFrame, view: str, bound: np.ndarray | float = BOUND) -> np.ndarray:
    return standardised(points, view).clip(-bound, bound)


def _squared(points: pl.DataFrame) -> np.ndarray:
    return np.minimum(standardised(points, "alone") ** 2, _SCATTER_BOUND**2)


def _lag(points: pl.DataFrame) -> np.ndarray:
    return np.searchsorted(_LAGS, points["hours_1"].fill_null(0).to_numpy())


def fit_habits(points: pl.DataFrame, allowable: np.ndarray) -> tuple[Habits, pl.DataFrame]:
    """The habits and the streams' offsets. `allowable` is each analyte's allowable error in scores, or NaN."""
    analytes, code = len(allowable), points["code"].to_numpy()
    count = np.maximum(np.bincount(code, minlength=analytes), 1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(code, values, analytes) / count

    ones, trust = np.ones((analytes, len(VIEWS))), np.ones((analytes, len(CHANNELS), len(WINDOWS)))
    habits = Habits(allowable, _carry(points, analytes), 0 * ones, ones, ones, ones, ones, ones, trust)
    offsets = points.select(STREAM).clear().with_columns(offset=0.0)
    for _ in range(4):  # centre and scale depend on each other
        now = habits.applied(points, offsets)
        centre = np.transpose([_centre(now, view, code, analytes)[0] for view in VIEWS])
        scale = np.sqrt([mean(bounded(now, view) ** 2) for view in VIEWS]).T.clip(0.5)
        habits = replace(habits, centre=habits.centre + centre, scale=habits.scale * scale)
    offsets = _offsets(habits.applied(points, offsets))
    now = habits.applied(points, offsets)
    spread = mean(now["given_spread"].to_numpy() ** -2).clip(1e-6) ** -0.5
    squared, sizes = _squared(now), [np.abs(standardised(now, view)) for view in VIEWS]
    habits = replace(
        habits,
        size=np.where(np.isnan(allowable), 2 * spread, allowable).clip(*np.outer(_SIZE_IN_SPREADS, spread)),
        slope=np.transpose([mean(size < BOUND) for size in sizes]),
        within=np.transpose([[mean(size < bound) for size in sizes] for bound in _BOUNDS]),
        variance=np.transpose([[mean(size.clip(0, bound) ** 2) for size in sizes] for bound in _BOUNDS]).clip(0.5),
        scatter=np.transpose([mean(squared), np.sqrt((mean(squared**2) - mean(squared) ** 2).clip(0.25))]),
    )
    return replace(habits, trust=np.stack([_trust(now, habits, channel) for channel in CHANNELS], 1)), offsets


def _centre(points: pl.DataFrame, view: str, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's centre and its variance. Stretches that stand out, as a past shift does, are left aside."""
    weight, block = 1 / points[f"{view}_spread"].to_numpy(), np.arange(points.height) // _BLOCK
    table = pl.DataFrame({"group": group, "block": block, "pull": bounded(points, view) * weight, "weight": weight**2})
    level = pl.col("pull") / pl.col("weight")
    blocks = table.group_by("group", "block", maintain_order=True).sum()
    blocks = blocks.filter((level - level.median().over("group")).abs() * pl.col("weight").sqrt() < 3)
    pull, total = (np.bincount(blocks["group"], blocks[name], groups) for name in ("pull", "weight"))
    return pull / (total + 1), 1 / (total + 1)


def _offsets(points: pl.DataFrame) -> pl.DataFrame:
    """The streams that have always read clearly apart from their analyte's others."""
    streams = points.select(STREAM).unique(maintain_order=True)
    offset, variance = _centre(points, "given", points["stream"].to_numpy(), streams.height)
    return streams.with_columns(offset=offset).filter(offset**2 > 9 * variance)


def _carry(points: pl.DataFrame, analytes: int) -> np.ndarray:
    """By regression of the expectation on the patient's earlier results, for each analyte and lag."""
    repeats = points.drop_nulls("score_1")
    cell, cells = repeats["code"].to_numpy() * (len(_LAGS) + 1) + _lag(repeats), analytes * (len(_LAGS) + 1)
    x = repeats.select("score_1", pl.coalesce("score_2", "score_1"), one=1.0).to_numpy()
    y = (repeats["score"] - repeats["alone"]).to_numpy()
    squares = sum_by(cell, (x[:, :, None] * x[:, None]).reshape(-1, 9), cells).reshape(-1, 3, 3) + np.eye(3)
    products = sum_by(cell, x * y[:, None], cells) + np.array([0.5, 0.2, 0])  # what is usual, where repeats are few
    carry = np.linalg.solve(squares, products[..., None])[:, :2, 0].clip(0)
    return (carry / carry.sum(1, keepdims=True).clip(1)).reshape(analytes, -1, 2)


def _trust(points: pl.DataFrame, habits: Habits, channel: str) -> np.ndarray:
    """Below 1 where a window's sum wanders more than independent results would, as with the day's case mix."""
    code, analytes, trust = points["code"].to_numpy(), len(habits.size), []
    sums = window_sums(Streams.of(points), habits.terms(points, channel))
    for window, (pull, weight) in zip(WINDOWS, sums, strict=True):
        squared = pull**2 / weight.clip(1e-3)
        usual = (weight > 1e-3) & (squared < 16)  # further out, it was a true change
        total, count = (np.bincount(code, values * usual, analytes) / window for values in (squared, 1))
        trust.append(np.minimum((count + 20) / (total + 20), 1))
    return np.transpose(trust)
