"""The hand-written mathematics, against SciPy and finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_t

from labvigil.expectation import history
from labvigil.expectation.joint import FREEDOM, Forecast, Joint
from labvigil.expectation.scale import Scale
from labvigil.networks import Tape, dense_layer
from labvigil.results.draws import Draws
from labvigil.results.scope import Scope


def slope(function, array, index, step=1e-6):
    array[index] += step
    above = function()
    array[index] -= 2 * step
    below = function()
    array[index] += step
    return (above - below) / (2 * step)


def random_forecast(count, rng):
    return Forecast(rng.normal(size=count), rng.normal(size=(count, 4)), rng.uniform(0.1, 1, count))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_the_joint_density_is_scipys_multivariate_t(sizes):
    rng = np.random.default_rng(0)
    forecast, residuals = random_forecast(sum(sizes), rng), rng.normal(size=(sum(sizes), 1))
    ours = Joint(forecast, np.array(sizes)).log_density_at(residuals)[:, 0]
    for density, rows in zip(ours, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True):
        shape = forecast.loadings[rows] @ forecast.loadings[rows].T + np.diag(forecast.noise[rows])
        assert density == pytest.approx(multivariate_t(shape=shape, df=FREEDOM).logpdf(residuals[rows, 0]))


@pytest.mark.parametrize("size", [1, 3, 9, 23])
def test_many_groups_at_once_have_the_densities_that_they_have_alone(size):
    rng, count = np.random.default_rng(size), 4000 // size
    forecast, residuals = random_forecast(count * size, rng), rng.normal(size=(count * size, 1))
    together = Joint(forecast, np.full(count, size)).log_density_at(residuals)
    for group in (0, count - 1):
        rows = np.arange(size) + group * size
        assert together[group] == pytest.approx(
            Joint(forecast.take(rows), np.array([size])).log_density_at(residuals[rows])[0]
        )


def test_the_joint_gradients_match_finite_differences():
    rng, sizes = np.random.default_rng(1), np.array([5, 1, 3])
    forecast, scores = random_forecast(9, rng), rng.normal(size=(9, 1))

    def cost():
        return -Joint(forecast, sizes).log_density_at(scores - forecast.mean[:, None]).sum()

    gradients = Joint(forecast, sizes).gradients(scores - forecast.mean[:, None])
    for array, gradient in zip((forecast.mean, forecast.loadings, forecast.noise), gradients, strict=True):
        measured = [slope(cost, array, index) for index in np.ndindex(array.shape)]
        assert gradient.ravel() == pytest.approx(measured, abs=1e-4)


def test_every_operation_of_the_tape_has_the_right_gradient():
    rng = np.random.default_rng(2)
    weights = dense_layer("a", 3, 4, rng) | dense_layer("b", 8, 1, rng) | {"table": rng.normal(size=(2, 4))}
    weights = {name: w.astype(float) for name, w in weights.items()}
    x, index = rng.normal(size=(6, 3)), np.array([0, 1, 1, 0, 1, 0])

    def network(tape):
        hidden = tape.relu(tape.linear("a", x), tape.rows("table", index))
        scaled = tape.times(tape.exp(tape.dot(hidden, tape.rows("table", index))), hidden)
        return tape.linear("b", tape.pool(tape.beside(tape.add(scaled, hidden), hidden), index, 2))

    tape = Tape(weights, learning=True)
    network(tape).receive(np.ones((2, 1)))
    for name, gradient in tape.gradients().items():
        measured = [
            slope(lambda: network(Tape(weights)).value.sum(), weights[name], i) for i in np.ndindex(gradient.shape)
        ]
        assert gradient.ravel() == pytest.approx(measured, rel=1e-4, abs=1e-5)


@given(st.lists(st.integers(-500, 10**6).map(lambda n: n / 100), min_size=1, max_size=200))
def test_a_scale_never_falls_and_is_finite_for_any_values(values):
    scale = Scale.fit(np.zeros(len(values), int), np.array(values), 1)
    probes = np.sort([*values, -1e12, 0, 1e12])
    scaled = scale.scaled(np.zeros(len(probes), int), probes)
    assert np.isfinite(scaled).all()
    assert (np.diff(scaled[:2]) >= 0).all()


def advance(summary, score, hours):
    """Each row of `summary` after one more result. A row of zeros is an empty history."""
    old, new = summary.T, np.empty_like(summary.T)
    seen = old[history.COUNT] > 0
    gap = np.where(seen, hours - old[history.AT], 0)
    new[history.LAST], new[history.AT], new[history.GAP], new[history.COUNT] = score, hours, gap, old[history.COUNT] + 1
    new[history.SECOND] = np.where(seen, old[history.LAST], score)
    new[history.THIRD] = np.where(seen, old[history.SECOND], score)
    for mean, weight, memory, kept in (
        (history.RECENT, history.RECENT_WEIGHT, history.RECENT_HOURS, 0.8),
        (history.USUAL, history.USUAL_WEIGHT, history.USUAL_HOURS, 0.98),
    ):
        new[weight] = 1 + old[weight] * kept * np.exp(-gap / memory)
        new[mean] = old[mean] + (score - old[mean]) / new[weight]
    for size, reference, least in ((history.SPREAD, history.USUAL, 0.05), (history.JUMP, history.LAST, 0.15)):
        share = seen * np.maximum(1 / np.maximum(old[history.COUNT], 1), least)
        new[size] = old[size] + share * (np.minimum(np.abs(score - old[reference]), 2) - old[size])
    return new.T


def test_a_summary_advanced_one_result_at_a_time_equals_the_batch(past):
    scope = Scope.of(past.results)
    draws = Draws.of(past.results, scope).take(np.arange(150))
    scores = np.random.default_rng(3).normal(size=len(draws.value))
    batch, summaries = history.History.of(draws, scores, len(scope.units)), {}
    for row, (draw, analyte) in enumerate(zip(draws.draw, draws.analyte, strict=True)):
        before = summaries.get((draws.patient[draw], analyte), batch.summaries[-1:])
        assert batch.summaries[batch.before[row]] == pytest.approx(before[0])
        summaries[draws.patient[draw], analyte] = advance(before, scores[[row]], draws.hours[[draw]])
