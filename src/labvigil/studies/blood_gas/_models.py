"""The seven families of model, with the settings over which each is searched."""

from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC
from xgboost.sklearn import XGBClassifier

from labvigil.results.errors import InputError
from labvigil.studies.blood_gas._reduction import CorrelatedComponents

FOLDS = 5
XGBOOST, LOGISTIC = "XGBoost", "Logistic regression"


@dataclass(frozen=True)
class Family:
    model: BaseEstimator
    grid: dict[str, list[Any]]
    wider: dict[str, list[Any]]  # what the full grid adds
    space: dict[str, BaseDistribution]  # for Bayesian optimisation

    def settings(self, *, full: bool) -> dict[str, list[Any]]:
        wider = self.wider if full else {}
        return {name: self.grid.get(name, []) + wider.get(name, []) for name in self.grid | wider}


def _scale(low: float, high: float) -> FloatDistribution:
    return FloatDistribution(low, high, log=True)


def families(seed: int) -> dict[str, Family]:
    return {
        "Random forest": Family(
            RandomForestClassifier(random_state=seed),
            {"max_features": ["sqrt", 0.5], "min_samples_leaf": [1, 5]},
            {"max_features": [0.8], "min_samples_leaf": [2, 10], "n_estimators": [100, 500]},
            {"max_features": FloatDistribution(0.1, 1), "min_samples_leaf": IntDistribution(1, 20, log=True)},
        ),
        XGBOOST: Family(
            XGBClassifier(n_estimators=150, n_jobs=1, random_state=seed),
            {"max_depth": [2, 4, 6], "learning_rate": [0.05, 0.2], "subsample": [0.8]},
            {"learning_rate": [0.02, 0.1], "n_estimators": [150, 500], "colsample_bytree": [0.6, 1.0]},
            {
                "max_depth": IntDistribution(1, 8),
                "learning_rate": _scale(0.02, 0.4),
                "subsample": FloatDistribution(0.5, 1),
                "colsample_bytree": FloatDistribution(0.5, 1),
                "min_child_weight": _scale(0.1, 10),
            },
        ),
        "Support vector machine": Family(
            CalibratedClassifierCV(SVC(), cv=3, ensemble=False),
            {"estimator__C": [1, 10, 100], "estimator__gamma": [0.003, 0.03]},
            {"estimator__C": [0.1, 1000], "estimator__gamma": [0.001, 0.01, 0.1]},
            {"estimator__C": _scale(0.1, 300), "estimator__gamma": _scale(0.001, 1)},
        ),
        "Neural network": Family(
            MLPClassifier((8,), solver="lbfgs", max_iter=150, random_state=seed),
            {"hidden_layer_sizes": [4, 16], "alpha": [0.3, 3]},
            {"hidden_layer_sizes": [8, 32], "alpha": [0.03, 1, 10]},
            {"hidden_layer_sizes": IntDistribution(2, 32, log=True), "alpha": _scale(0.01, 30)},
        ),
        "Regularised discriminant": Family(
            LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
            {"shrinkage": [0.001, 0.1, 0.5]},
            {"shrinkage": [0.01, 0.25, 0.75, 0.9]},
            {"shrinkage": _scale(0.001, 1)},
        ),
        "Nearest neighbours": Family(
            KNeighborsClassifier(),
            {"n_neighbors": [5, 15, 25], "weights": ["distance"]},
            {"n_neighbors": [3, 9], "weights": ["uniform"], "p": [1, 2]},
            {"n_neighbors": IntDistribution(3, 25), "weights": CategoricalDistribution(["uniform", "distance"])},
        ),
        LOGISTIC: Family(
            LogisticRegression(max_iter=1000),
            {"alpha": [10, 1, 0.01]},
            {"alpha": [100, 0.1, 1e-4]},
            {"alpha": _scale(1e-4, 100)},
        ),
    }


def gas_classifier(family: str = XGBOOST, *, random_state: int = 0) -> Pipeline:
    """The paper's preparation and then one family's model, untuned. X may have gaps; y is true for non-arterial."""
    if family not in (known := families(random_state)):
        raise InputError(f"The family must be one of {', '.join(known)}, but is {family!r}.")
    return make_pipeline(CorrelatedComponents(), known[family].model)
