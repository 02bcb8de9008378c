"""All that is learnt for watching the analysers, and the signals that follow from it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from labvigil.checks.interface import UnsupportedError
from labvigil.drift.allowable import allowable_error
from labvigil.drift.blame import DOUBTS, blamed, linked_analytes, suspected
from labvigil.drift.habits import CHANNELS, ISOLATED, Habits, fit_habits
from labvigil.drift.limits import KINDS, RATES, fit_limits, signal_of
from labvigil.drift.points import EARLIER, in_streams, points_of, revised
from labvigil.drift.refiner import fit_refiners, refined
from labvigil.drift.residuals import residuals_of, standing_apart
from labvigil.drift.windows import WINDOWS
from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Stored, Weights, nested, numbered, within
from labvigil.results.catalogue import Catalogue

FEWEST_OF_AN_ANALYTE, FEWEST_IN_ALL = 200, 2000  # results
DAYS_A_MONTH = 365.25 / 12
_OFFSETS = {"analyser": pl.String, "analyte": pl.String, "offset": pl.Float64}
_LEAST_RESULTS_A_MONTH = 2000  # dates shifted by patient spread a few results over a century


@dataclass(frozen=True)
class Watch:
    analytes: list[str]  # those that are monitored
    sources: dict[str, list[str]]  # of each calculated analyte
    refiners: list[Weights]
    habits: Habits
    offsets: pl.DataFrame
    linked: np.ndarray
    limits: np.ndarray  # for each of KINDS and RATES

    def points(self, outlook: Outlook) -> pl.DataFrame:
        """A point for each result that is monitored. Each depends on its own patient's results only."""
        apart = standing_apart(outlook, self.sources)
        points = points_of(outlook, refined(self.refiners, outlook, residuals_of(outlook, apart), apart))
        points = self.habits.applied(points.filter(pl.col("analyte").is_in(self.analytes)), self.offsets)
        return points.drop(f"{name}_{back}" for name in ("score", "hours") for back in EARLIER)

    def weighed(self, points: pl.DataFrame, doubts: pl.DataFrame | None = None) -> pl.DataFrame:
        """The points in streams, with their evidence. Those that are not `due` keep what they have.

        `doubts` are those of the patients' earlier results that are not among the points.
        """
        due = pl.col("due")
        points = self._with_evidence(in_streams(points), CHANNELS, due)
        points = suspected(points, self.linked, list(self.sources), DOUBTS.to_frame() if doubts is None else doubts)
        # Until a stream has a doubtful history, its isolated channels are never read.
        echoed = (pl.col("echo") > 0).cum_max().over("stream")
        return blamed(self._with_evidence(points, ISOLATED, due & echoed))

    def _with_evidence(self, points: pl.DataFrame, channels: Iterable[str], wanted: pl.Expr) -> pl.DataFrame:
        """Worked out for the `wanted` end of each stream, from one longest window before it."""
        fresh, stream, place = (
            points.select(wanted).to_series().to_numpy(),
            points["stream"].to_numpy(),
            np.arange(points.height),
        )
        ahead = np.minimum.accumulate(np.where(fresh, place, place[-1])[::-1])[::-1]
        needed = fresh[ahead] & (stream[ahead] == stream) & (ahead - place < WINDOWS[-1])
        recent = points.select(pl.selectors.numeric())
        recent = recent if needed.all() else recent.filter(needed)
        return points.with_columns(
            revised(points, f"{channel}_evidence", fresh, self.habits.evidence(recent, channel, fresh[needed]))
            for channel in channels
        )

    def signals(self, weighed: pl.DataFrame, false_alarms_a_month: float) -> pl.DataFrame:
        """Adds `signal`, which is that of a shift or of imprecision, whichever is larger."""
        shift, imprecision = (
            signal_of(weighed[kind].to_numpy(), np.interp(np.log(false_alarms_a_month), np.log(RATES), limits), kind)
            for kind, limits in zip(KINDS, self.limits, strict=True)
        )
        signal = np.where(imprecision > shift, imprecision, np.copysign(shift, weighed["shift"].to_numpy()))
        return weighed.with_columns(signal=signal, shift_signal=shift)

    def stored(self) -> Stored:
        names = {"analytes": self.analytes, "sources": self.sources, "offsets": self.offsets.rows()}
        parts = {f"refiner{number}": weights for number, weights in enumerate(self.refiners)}
        arrays = {"linked": self.linked, "limits": self.limits} | nested(parts | {"habits": self.habits.stored()})
        return {"names": json.dumps(names)} | arrays

    @classmethod
    def restore(cls, stored: Stored) -> Watch:
        names = json.loads(stored["names"])
        return cls(
            names["analytes"],
            names["sources"],
            numbered(stored, "refiner"),
            Habits(**within(stored, "habits")),
            pl.DataFrame(names["offsets"], _OFFSETS, orient="row"),
            stored["linked"],
            stored["limits"],
        )


def fit_watch(training: Outlook, catalogue: Catalogue, rng: np.random.Generator, *, share: float = 1.0) -> Watch:
    """Learn from a `share` of the laboratory's results, or raise `UnsupportedError`."""
    names, draws, scale = training.expectation.scope.analytes, training.draws, training.expectation.scale
    counts = np.bincount(draws.analyte[draws.bound == 0], minlength=len(names))
    analytes = [name for name, count in zip(names, counts, strict=True) if count >= FEWEST_OF_AN_ANALYTE]
    if (usable := counts[counts >= FEWEST_OF_AN_ANALYTE].sum()) < FEWEST_IN_ALL:
        raise UnsupportedError(
            f"setting limits takes {FEWEST_IN_ALL:,} results, of analytes that have {FEWEST_OF_AN_ANALYTE} each, "
            f"and there are {usable:,}"
        )
    sources = {name: list(catalogue[name].derived_from) for name in names}
    sources = {name: found for name, found in sources.items() if found and set(found) <= set(names)}
    apart = standing_apart(training, sources)
    residuals = residuals_of(training, apart)
    refiners = fit_refiners(training, residuals, apart, rng)
    points = points_of(training, refined(refiners, training, residuals, apart))
    points = in_streams(points.filter(pl.col("analyte").is_in(analytes)))

    codes = np.arange(len(names))
    usual = scale.values(codes, np.zeros(len(names)))
    error = np.array(
        [
            allowable_error(name, level, training.expectation.scope, catalogue)
            for name, level in zip(names, usual, strict=True)
        ]
    )
    low, high = scale.scaled(codes, usual[:, None] + np.outer(error, [-0.5, 0.5]))[0].T
    habits, offsets = fit_habits(points, (high - low).astype(float))
    points = habits.applied(points, offsets)
    watch = Watch(analytes, sources, refiners, habits, offsets, linked_analytes(points, len(names)), np.empty(0))

    weighed = watch.weighed(points)
    days = weighed["collected_at"].dt.date().n_unique()
    months = min(share * days / DAYS_A_MONTH, weighed.height / _LEAST_RESULTS_A_MONTH)
    limits = [fit_limits(weighed["stream"].to_numpy(), weighed[kind].to_numpy(), kind, months) for kind in KINDS]
    return replace(watch, limits=np.array(limits))
