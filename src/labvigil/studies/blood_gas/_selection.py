"""The grid search of every family, and forward selection with Bayesian optimisation for the best two."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from warnings import catch_warnings

import numpy as np
import optuna
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid, StratifiedKFold

from labvigil.metrics import average_precision
from labvigil.results.cluster import spread
from labvigil.studies.blood_gas._models import FOLDS, Family

PATIENCE = 3  # rounds without a gain on the testing set


@dataclass(frozen=True)
class Effort:
    trials: int  # of Bayesian optimisation, for each number of features
    most_searched: int | None  # training gases in cross-validation
    resamples: int


USUAL, FULL = Effort(12, 3_000, 200), Effort(50, None, 1_000)


@dataclass(frozen=True)
class Candidate:
    """A model fitted to the whole training set, with its AUCPR in cross-validation and on the testing set."""

    model: BaseEstimator
    settings: dict[str, Any]
    columns: list[int]
    validated: float
    tested: float

    @property
    def rank(self) -> tuple[float, float]:
        """By the testing set. A small one often ties, and then cross-validation decides."""
        return round(self.tested, 9), round(self.validated, 3)

    def probability(self, features: np.ndarray) -> np.ndarray:
        return self.model.predict_proba(features[:, self.columns])[:, 1].astype(float)


@contextmanager
def quietly() -> Iterator[None]:
    """A search tries settings that do not converge, and Optuna would log every trial."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with catch_warnings(action="ignore", category=ConvergenceWarning):
            yield
    finally:
        optuna.logging.set_verbosity(level)


@dataclass(frozen=True)
class Development:
    features: np.ndarray  # of every gas, prepared
    venous: np.ndarray
    training: np.ndarray  # rows, in random order
    testing: np.ndarray
    effort: Effort
    seed: int

    @cached_property
    def _folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """A capped search takes no more than half its cap from either type, so the rare one is not thinned out."""
        half = self.effort.most_searched and self.effort.most_searched // 2
        rows = np.concatenate([self.training[self.venous[self.training] == kind][:half] for kind in (False, True)])
        return [(rows[a], rows[b]) for a, b in StratifiedKFold(FOLDS).split(rows, self.venous[rows])]

    def _fit(self, family: Family, settings: dict[str, Any], columns: list[int], rows: np.ndarray) -> BaseEstimator:
        return clone(family.model).set_params(**settings).fit(self.features[rows][:, columns], self.venous[rows])

    def _area(self, model: BaseEstimator, columns: list[int], rows: np.ndarray) -> float:
        return average_precision(self.venous[rows], model.predict_proba(self.features[rows][:, columns])[:, 1])

    def validated(self, family: Family, settings: dict[str, Any], columns: list[int]) -> float:
        return float(np.mean([self._area(self._fit(family, settings, columns, a), columns, b) for a, b in self._folds]))

    def candidate(self, family: Family, settings: dict[str, Any], columns: list[int], validated: float) -> Candidate:
        model = self._fit(family, settings, columns, self.training)
        return Candidate(model, settings, columns, validated, self._area(model, columns, self.testing))

    def by_grid(self, family: Family) -> Candidate:
        columns = list(range(self.features.shape[1]))
        grid = list(ParameterGrid(family.settings(full=self.effort == FULL)))
        areas = spread("Grid search", lambda settings: self.validated(family, settings, columns), grid)
        return self.candidate(family, grid[int(np.argmax(areas))], columns, max(areas))

    def forward(self, family: Family, start: Candidate) -> list[Candidate]:
        """A candidate for each number of features, until three in a row gain nothing on the testing set."""
        steps: list[Candidate] = []
        while len(steps) < self.features.shape[1] and (
            not steps or len(steps) - len(best_of(steps).columns) < PATIENCE
        ):
            steps.append(self._grown(family, (steps or [start])[-1].settings, steps[-1].columns if steps else []))
        return steps

    def _grown(self, family: Family, settings: dict[str, Any], columns: list[int]) -> Candidate:
        options = [[*columns, new] for new in range(self.features.shape[1]) if new not in columns]
        areas = spread("Forward selection", lambda option: self.validated(family, settings, option), options)
        chosen, best = options[int(np.argmax(areas))], (max(areas), settings)
        sampler = optuna.samplers.TPESampler(n_startup_trials=self.effort.trials // 3, seed=self.seed + len(columns))
        search = optuna.create_study(direction="maximize", sampler=sampler)
        for _ in range(self.effort.trials):
            trial = search.ask(family.space)
            search.tell(trial, area := self.validated(family, settings | trial.params, chosen))
            best = (area, settings | trial.params) if area > best[0] else best
        return self.candidate(family, best[1], chosen, best[0])


def best_of(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda one: one.rank)
