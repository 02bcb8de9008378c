import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from labvigil import metrics

seeds = st.integers(0, 10_000)


def cases(seed, count=300):
    rng = np.random.default_rng(seed)
    wrong = np.arange(count) % 4 == 0
    return wrong, (rng.normal(size=count) + wrong).round(1), rng.integers(0, 4, count)


@given(seeds)
def test_the_area_is_the_chance_that_an_error_outscores_a_correct_specimen(seed):
    wrong, score, _ = cases(seed)
    pairs = stats.mannwhitneyu(score[wrong], score[~wrong]).statistic / (wrong.sum() * (~wrong).sum())
    assert metrics.Roc.of(wrong, score).auc == pytest.approx(pairs)


@given(seeds)
def test_a_weight_counts_a_case_that_many_times(seed):
    wrong, score, weight = cases(seed)
    repeated = np.repeat(wrong, weight), np.repeat(score, weight)
    assert metrics.Roc.of(wrong, score, weight).auc == pytest.approx(reference.roc_auc_score(*repeated))
    assert metrics.average_precision(wrong, score, weight) == pytest.approx(
        reference.average_precision_score(*repeated)
    )


@given(seeds, st.floats(0.05, 1))
def test_an_operating_point_is_the_best_that_a_threshold_can_give(seed, share):
    wrong, score, _ = cases(seed)
    points = [((score[wrong] >= t).mean(), (score[~wrong] < t).mean()) for t in [*np.unique(score), np.inf]]
    roc = metrics.Roc.of(wrong, score)
    assert roc.specificity_at(share) == pytest.approx(max(kept for found, kept in points if found >= share - 1e-12))
    assert roc.sensitivity_at(share) == pytest.approx(max(found for found, kept in points if kept >= share - 1e-12))


@given(seeds)
def test_precision_at_a_prevalence_is_that_of_a_sample_with_that_prevalence(seed):
    wrong, score, _ = cases(seed)
    times = np.where(wrong, 1, 33)  # 1 error in 100
    expected = reference.precision_score(np.repeat(wrong, times), np.repeat(score >= 1, times))
    found, kept = (score[wrong] >= 1).mean(), (score[~wrong] < 1).mean()
    recall, precision = metrics.precision_recall(wrong, score, prevalence=0.01)
    assert metrics.ppv(found, kept, 0.01) == pytest.approx(expected)
    assert np.isclose(precision[np.isclose(recall, found)], expected).any()


@given(seeds)
def test_calibration_agrees_with_scikit_learn(seed):
    wrong, _, weight = cases(seed)
    probability = np.random.default_rng(seed).random(len(wrong))
    repeated = np.repeat(wrong, weight), np.repeat(probability, weight)
    observed, predicted = calibration_curve(*repeated, n_bins=10, strategy="uniform")
    table = metrics.calibration(wrong, probability, weight)
    assert table["observed"].to_numpy() == pytest.approx(observed)
    assert table["predicted"].to_numpy() == pytest.approx(predicted)
    assert metrics.brier(wrong, probability, weight) == pytest.approx(reference.brier_score_loss(*repeated))


def test_one_kind_of_case_gives_no_figure():
    roc = metrics.Roc.of([0, 0, 1], [1, 2, 3], [1, 1, 0])
    assert np.isnan([roc.auc, roc.sensitivity_at(0.9), roc.specificity_at(0.5)]).all()
    assert np.isnan(metrics.average_precision([0, 0], [1, 2]))


def test_copies_of_a_patients_specimen_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=200)

    def width(copies):
        repeated, patients = np.repeat(values, copies), np.repeat(np.arange(200), copies)
        mean = metrics.bootstrap(
            lambda weight: {"mean": np.average(repeated, weights=weight)},
            patients,
            np.random.default_rng(1),
            resamples=1000,
        )["mean"]
        return mean.high - mean.low

    assert width(25) == pytest.approx(width(1))
    assert width(25) == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)


def test_a_figure_that_rests_on_one_patient_has_no_interval():
    wrong, score = np.arange(50) == 0, np.arange(50)
    found = metrics.bootstrap(lambda w: {"auc": metrics.Roc.of(wrong, score, w).auc}, score, np.random.default_rng(0))
    assert found["auc"].value == 0
    assert np.isnan(found["auc"].low)
