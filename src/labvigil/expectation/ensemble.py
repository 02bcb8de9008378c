"""The expectation: several forecasters, each of which never saw one fold of the training patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from labvigil.expectation.forecaster import Inputs, fit_forecaster, forecast
from labvigil.expectation.history import OWN_VENOUS, History
from labvigil.expectation.joint import Forecast
from labvigil.expectation.population import Anyone, fit_population, main_factors, side_by_side
from labvigil.expectation.scale import Scale
from labvigil.expectation.treatments import Treatments, effects_in_scores
from labvigil.networks import Stored, Weights, nested, numbered
from labvigil.results.draws import Draws
from labvigil.results.groups import members, sum_by
from labvigil.results.processes import teach
from labvigil.results.scope import Scope

_FOLDS, _FOLDS_WHEN_SCARCE, _SCARCE_RESULTS = 4, 8, 100_000  # with more folds, each member loses fewer patients
_FEW_DRAWS = 10


@dataclass(frozen=True)
class Expectation:
    scope: Scope
    scale: Scale
    venous_offset: np.ndarray  # per analyte, in scores
    effects: np.ndarray  # of treatments
    forecasters: list[Weights]
    populations: list[Weights]

    @property
    def members(self) -> range:
        return range(len(self.forecasters))

    def on(self, results: pl.DataFrame, context: pl.DataFrame) -> Outlook:
        """The expectation for results that `Scope.aligned` has prepared."""
        draws = Draws.of(results, self.scope)
        scaled = self.scale.scaled(draws.analyte, draws.value)
        history = History.of(
            draws, self.as_arterial(draws, scaled[0]), len(self.scale), remember=self.scope.has_history
        )
        if not context.is_empty():
            history = replace(history, treatments=Treatments.of(draws, results, context))
        return Outlook(self, results, context, draws, scaled, history)

    def as_arterial(self, draws: Draws, scores: np.ndarray) -> np.ndarray:
        """Scores in which a patient's arterial and venous gases make one series."""
        return scores - self.venous_offset[draws.analyte].astype(np.float32) * draws.venous

    def forecast(self, member: int, inputs: Inputs) -> Forecast:
        expected = forecast(self.forecasters[member], self.effects, inputs)
        return replace(expected, mean=expected.mean + self.venous_offset[inputs.analyte] * inputs.own[:, OWN_VENOUS])

    def anyone(self, member: np.ndarray, analyte: np.ndarray, sizes: np.ndarray, ward: np.ndarray) -> Anyone:
        """For groups of results that each have their own `member`."""
        analyte, ward = (
            analyte + np.repeat(member, sizes) * len(self.scale),
            ward + member * (len(self.scope.wards) + 1),
        )
        return Anyone(self._everyone, analyte, sizes, ward)

    @cached_property
    def _everyone(self) -> Weights:
        return side_by_side(self.populations)

    def stored(self) -> Stored:
        parts = {"forecaster": self.forecasters, "population": self.populations}
        return {"scale": self.scale.lines, "venous_offset": self.venous_offset, "effects": self.effects} | nested(
            {
                f"{name}{member}": weights
                for name, each_member in parts.items()
                for member, weights in enumerate(each_member)
            }
        )

    @classmethod
    def restore(cls, scope: Scope, stored: Stored) -> Expectation:
        parts = (numbered(stored, name) for name in ("forecaster", "population"))
        return cls(scope, Scale(stored["scale"]), stored["venous_offset"], stored["effects"], *parts)


@dataclass(frozen=True)
class Outlook:
    """Some results, with all that is needed to say what they should have been."""

    expectation: Expectation
    results: pl.DataFrame
    context: pl.DataFrame
    draws: Draws
    scaled: np.ndarray  # score, rank and log slope, for each result
    history: History
    fold: np.ndarray | None = None  # in training: for each draw, the member that never saw its patient
    wanted: np.ndarray | None = None  # per draw: whether it is to be judged, and is not only history

    @property
    def judged(self) -> np.ndarray:
        return np.ones(len(self.draws), bool) if self.wanted is None else self.wanted

    @property
    def folds(self) -> np.ndarray:
        """`fold`, for code that only training calls."""
        assert self.fold is not None
        return self.fold

    def forecast_of(self, asked: Sequence[int], draws: np.ndarray) -> tuple[Inputs, Forecast]:
        """The members' one after another. Those of a few draws are remembered, since each check needs them."""
        known, key = self._forecasts if len(draws) <= _FEW_DRAWS else {}, draws.tobytes()
        inputs, forecasts = known[key] if key in known else known.setdefault(key, (Inputs.of(self.history, draws), {}))
        forecasts |= {member: self.expectation.forecast(member, inputs) for member in asked if member not in forecasts}
        return inputs, Forecast.joined([forecasts[member] for member in asked])

    @cached_property
    def _forecasts(self) -> dict[bytes, tuple[Inputs, dict[int, Forecast]]]:
        return {}

    @cached_property
    def without_previous(self) -> Outlook:
        return replace(self, history=self.history.without_previous())

    @cached_property
    def tubes(self) -> pl.DataFrame:
        """A row of the results table for each tube."""
        return self.results[self.draws.row[self.draws.tube_starts[:-1]]]


def fit_expectation(
    results: pl.DataFrame, context: pl.DataFrame, scope: Scope, rng: np.random.Generator, *, quick: bool = False
) -> Outlook:
    """Learn the expectation, and give it for the training results."""
    folds = _FOLDS if quick or results.height > _SCARCE_RESULTS else _FOLDS_WHEN_SCARCE
    draws, analytes, wards = Draws.of(results, scope), len(scope.units), len(scope.wards)
    scale = Scale.fit(draws.analyte, draws.value, analytes)
    scores = scale.scaled(draws.analyte, draws.value)[0]
    untaught = Expectation(
        scope, scale, _venous_offsets(draws, scores, analytes), effects_in_scores(scope, scale), [], []
    )
    outlook, fold = untaught.on(results, context), _folds(draws.patient, folds, rng)
    generators, history, targets = rng.spawn(folds), outlook.history, untaught.as_arterial(draws, scores)
    effects = untaught.effects

    def fit(member: int) -> tuple[Weights, Weights]:
        taught, own_rng, draws = np.flatnonzero(fold != member), generators[member], history.draws
        population = fit_population(
            draws.take(taught), scores[members(draws.starts, taught)[0]], analytes, wards, own_rng
        )
        return fit_forecaster(history, targets, taught, main_factors(population), effects, wards, own_rng), population

    forecasters, populations = zip(*teach("Learning what to expect", fit, range(folds), len(scores)), strict=True)
    return replace(
        outlook, expectation=replace(untaught, forecasters=list(forecasters), populations=list(populations)), fold=fold
    )


def _folds(patient: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Patients dealt out in order of their number of draws, so that the folds are of like size."""
    _, person, count = np.unique(patient, return_inverse=True, return_counts=True)
    return (np.argsort(np.lexsort((rng.random(len(count)), count))) % folds)[person]


def _venous_offsets(draws: Draws, scores: np.ndarray, analytes: int) -> np.ndarray:
    """How far venous results lie from the same patient's other ones, shrunk to zero where they are few."""
    if not draws.venous.any():
        return np.zeros(analytes)
    earlier = History.of(draws, scores, analytes).before[:-1]
    side = (draws.venous.astype(int) - draws.venous[earlier]) * (earlier >= 0)
    return sum_by(draws.analyte, side * (scores - scores[earlier]), analytes) / (
        sum_by(draws.analyte, side**2, analytes) + 5
    )
