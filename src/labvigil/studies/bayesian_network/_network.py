"""The conditional Gaussian network of diabetes, mismatch, glucose and HbA1c."""

from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from labvigil.results.errors import InputError
from labvigil.studies.labels import as_wrong

Mismatch = Literal["both", "one", "fitted"]
_DIABETIC_HBA1C = 6.5  # %; only where to start, for people whose status is unknown
_ROUNDS = 50  # of expectation-maximisation
_FEWEST = 5  # people to a Gaussian; with fewer it is that of everyone


class _Gaussian(NamedTuple):
    """Glucose, and HbA1c as a linear function of it: together, one bivariate normal."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray, member: np.ndarray) -> _Gaussian:
        weight = weight * member if member.sum() >= _FEWEST else weight
        covariance = np.cov(values.T, aweights=weight, ddof=0) + np.diag(1e-4 * values.var(0) + 1e-12)
        return cls(np.average(values, 0, weight), covariance)

    def jointly(self, values: np.ndarray) -> np.ndarray:
        return np.atleast_1d(stats.multivariate_normal.logpdf(values, *self, allow_singular=True))

    def apart(self, values: np.ndarray) -> np.ndarray:
        return stats.norm.logpdf(values, self.mean, np.sqrt(self.covariance.diagonal()))


class MismatchNetwork(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The probability, by exact inference, that a glucose and an HbA1c are from different people.

    X has glucose, HbA1c in %, and diabetes as 1, 0 or NaN for unknown. y is true for a mismatch.

    `mismatch` says what the results of a mismatch are. "both": two independent draws from the population.
    "one": the patient's own result and a stranger's, either way round. "fitted": a Gaussian for each diabetes
    status, learnt from the mismatches in the training set.
    """

    def __init__(self, *, mismatch: Mismatch = "both") -> None:
        self.mismatch = mismatch

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803
        if self.mismatch not in get_args(Mismatch):
            raise InputError(f"mismatch must be one of {', '.join(get_args(Mismatch))}, but is {self.mismatch!r}.")
        values, diabetes = self._checked(X, reset=True)
        wrong = as_wrong(y)
        weight = np.ones(len(wrong)) if sample_weight is None else np.asarray(sample_weight, float)
        if np.count_nonzero(weight[~wrong]) < _FEWEST:
            raise InputError(f"The network needs {_FEWEST} matched pairs of results to learn from.")
        self.classes_ = np.array([False, True])
        self.prior_ = float(np.clip(np.average(wrong, weights=weight), 1e-4, 1 - 1e-4))
        unknown = np.isnan(diabetes)
        belief = np.where(unknown, values[:, 1] >= _DIABETIC_HBA1C, diabetes)
        for _ in range(_ROUNDS if unknown.any() else 1):
            self.diabetic_ = float(np.clip(np.average(belief[~wrong], weights=weight[~wrong]), 1e-6, 1 - 1e-6))
            self.matched_ = [_Gaussian.of(values[~wrong], weight[~wrong], m[~wrong]) for m in (1 - belief, belief)]
            status = self._status(diabetes[unknown]) + [g.jointly(values[unknown]) for g in self.matched_]
            belief[unknown] = special.softmax(status, 0)[1] if unknown.any() else 0
        if self.mismatch == "fitted":
            seen = wrong if np.count_nonzero(weight[wrong]) >= _FEWEST else np.ones_like(wrong)
            self.mismatched_ = [_Gaussian.of(values[seen], weight[seen], m[seen]) for m in (1 - belief, belief)]
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """The log odds of a mismatch."""
        check_is_fitted(self)
        values, diabetes = self._checked(X, reset=False)
        status, own = self._status(diabetes), np.array([g.apart(values) for g in self.matched_])
        stranger = special.logsumexp(own + self._status(np.array([np.nan]))[:, :, None], 0)
        if self.mismatch == "both":
            wrong = stranger.sum(1)
        elif self.mismatch == "one":
            wrong = special.logsumexp(own + stranger[:, ::-1], 2) - np.log(2)
        else:
            wrong = np.array([g.jointly(values) for g in self.mismatched_])
        right = np.array([g.jointly(values) for g in self.matched_])
        return special.logit(self.prior_) + special.logsumexp(status + wrong, 0) - special.logsumexp(status + right, 0)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        return special.expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        return self.decision_function(X) > 0

    def _status(self, diabetes: np.ndarray) -> np.ndarray:
        """The log probability of no diabetes and of diabetes, before the results are seen."""
        belief = np.where(np.isnan(diabetes), self.diabetic_, diabetes)
        with np.errstate(divide="ignore"):
            return np.log([1 - belief, belief])

    def _checked(self, table: ArrayLike, *, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        cells = validate_data(self, table, reset=reset, dtype=float, ensure_all_finite="allow-nan")
        if cells.shape[1] != 3 or np.isnan(cells[:, :2]).any() or not np.isin(np.nan_to_num(cells[:, 2]), (0, 1)).all():
            raise InputError("X must have three columns: glucose, HbA1c, and diabetes as 1, 0 or NaN.")
        return cells[:, :2], cells[:, 2]
