"""The density behind the closer look for fluids."""

import numpy as np
import pytest

from labvigil.checks.density_network import Panels, fit_network, log_density


def two_analytes(count):
    """Both are expected at 0, with a spread of 0.1."""
    ones, zeros = np.ones((count, 2), np.float32), np.zeros((count, 2, 2), np.float32)
    return Panels(
        ones, 0 * ones, ones / 10, zeros, ones, zeros, zeros, np.zeros((count, 3), np.float32), np.zeros(count, int)
    )


@pytest.fixture(scope="module")
def weights():
    """The first analyte leaps up but never down, and the second follows it."""
    rng = np.random.default_rng(0)
    first = rng.exponential(0.1, 6000) - 0.1
    logs = np.column_stack([first, first + rng.normal(0, 0.05, 6000)]).astype(np.float32)
    return fit_network(two_analytes(6000), logs, 0 * logs, np.arange(6000), 0, rng)


def test_it_learns_that_results_leap_one_way_and_together(weights):
    up, down, apart = log_density(weights, two_analytes(1), np.array([[[0.25, 0.25], [-0.25, -0.25], [0.25, -0.1]]]))[0]
    assert up > down + 2
    assert up > apart + 2


def test_it_sums_to_one_so_that_its_ratios_are_likelihood_ratios(weights):
    grid = np.stack(np.meshgrid(*[np.arange(-1, 2, 0.01)] * 2), -1).reshape(1, -1, 2)
    assert np.exp(log_density(weights, two_analytes(1), grid)).sum() * 0.01**2 == pytest.approx(1, abs=0.02)
