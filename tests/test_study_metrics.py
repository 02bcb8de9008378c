import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from labvigil.metrics.delong import auc_and_error, auc_interval, compare_aucs
from labvigil.metrics.loess import loess
from labvigil.metrics.logistic import Logistic, calibration_line


@given(st.integers(0, 999))
def test_delong_agrees_with_counting_every_pair_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    wrong = np.arange(30) < 9
    score = rng.integers(6, size=30) + wrong
    wins = (np.sign(score[wrong, None] - score[~wrong]) + 1) / 2
    error = np.sqrt(wins.mean(1).var(ddof=1) / 9 + wins.mean(0).var(ddof=1) / 21)
    assert auc_and_error(wrong, score) == pytest.approx((wins.mean(), error))


def test_delong_rejects_two_equally_good_scores_one_time_in_twenty():
    rng, wrong = np.random.default_rng(0), np.arange(200) < 60
    shared = wrong + rng.normal(size=(600, 200))
    p = [compare_aucs(wrong, one + rng.normal(size=200), one + rng.normal(size=200))[1] for one in shared]
    assert 0.025 < np.mean(np.array(p) < 0.05) < 0.08
    assert compare_aucs(wrong, 3 * wrong + shared[0], shared[1])[0] > 3
    assert compare_aucs(wrong, shared[0], shared[0]) == (0, 1)


def test_one_wrong_case_gives_no_interval():
    assert np.isnan(auc_interval([1, 0, 0], [3, 1, 2]).value)


def test_logistic_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    y = rng.random(500) < special.expit(x @ [1, -2] + 0.5)
    ours, theirs = Logistic.of(x, y), LogisticRegression(alpha=1e-9, tol=1e-9).fit(x, y)
    assert ours.coefficients == pytest.approx([*theirs.intercept_, *theirs.coef_[0]], abs=1e-3)
    assert ours.deviance == pytest.approx(2 * log_loss(y, theirs.predict_proba(x), normalize=False), abs=0.01)


def test_calibration_finds_a_timid_model_and_a_low_one():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 20_000)
    wrong = rng.random(20_000) < special.expit(odds)
    slope, p = calibration_line(wrong, special.expit(odds / 2))["slope"]
    assert slope.low < 2 < slope.high
    assert p < 0.001
    assert calibration_line(wrong, special.expit(odds - 1))["intercept"][0].value == pytest.approx(1, abs=0.06)


def test_loess_follows_a_curve_and_survives_probabilities_that_are_all_alike():
    x = np.linspace(0, 1, 400)
    assert loess(x, x**2, [0.2, 0.8], span=0.1) == pytest.approx([0.04, 0.64], abs=0.001)
    assert loess([0.5] * 4, [0, 1, 1, 1], [0.5]) == pytest.approx([0.75])
