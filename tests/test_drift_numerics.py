"""The monitor's arithmetic, against plain calculations."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labvigil import InputError
from labvigil.drift.averages import MovingStatistic
from labvigil.drift.limits import RATES, episodes, fit_limits, signal_of
from labvigil.drift.points import FAR, Streams
from labvigil.drift.windows import WINDOWS, Terms, evidence, window_sums

STREAM = pl.DataFrame({"patient_id": list("ABCABC"), "value": [1.0, 2, 3, 100, 5, 9]})


@given(seed=st.integers(0, 1000), sizes=st.lists(st.integers(1, 60), min_size=1, max_size=3))
def test_window_sums_allow_for_earlier_results_that_had_the_bias_too(seed, sizes):
    rng, stream = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    position = np.concatenate([np.arange(size) for size in sizes])
    gaps = rng.integers(1, 25, (2, len(stream))).cumsum(0)
    gaps[gaps > position] = FAR
    streams = Streams(stream, gaps, rng.uniform(0, 0.5, gaps.shape) * (gaps < FAR))
    terms = Terms(rng.normal(size=len(stream)), rng.uniform(0.5, 2, len(stream)))
    for window, (pull, weight) in zip(WINDOWS, window_sums(streams, terms), strict=True):
        shown = streams.shown_since(position[-1] + 1 - window) * (stream == stream[-1]) * streams.counts
        assert pull[-1] == pytest.approx(shown @ terms.pull, abs=0.002)
        assert weight[-1] == pytest.approx(shown**2 @ terms.weight, abs=0.002)


def test_a_limit_learnt_on_a_short_history_holds_on_a_long_one_despite_a_true_shift_in_it():
    def noise(count, seed, shift=0):
        pull = np.random.default_rng(seed).normal(size=count) + shift * (np.arange(count) // 300 == 7)
        streams = Streams(np.arange(count) // 10_000, np.full((2, count), FAR), np.zeros((2, count)))
        return streams.stream, evidence(streams, Terms(pull, np.ones(count)), np.ones((100, len(WINDOWS))))

    limit = np.interp(np.log(12), np.log(RATES), fit_limits(*noise(150_000, 0, shift=1), "shift", months=1))
    stream, later = noise(900_000, 1)
    assert 1 / 1.6 < len(episodes(stream, signal_of(later, limit, "shift"))[0]) / (6 * 12 * 0.85) < 1.6


@pytest.mark.parametrize(
    ("statistic", "last"),
    [("average", 38), ("median", 9), ("sd", np.std([100, 5, 9], ddof=1)), ("exponential average", 18.53125),
     ("average of deltas", 36)],
)  # fmt: skip
def test_each_moving_statistic_matches_its_definition(statistic, last):
    assert MovingStatistic.fit(STREAM, statistic, block=3).of(STREAM)[-1] == pytest.approx(last)


def test_truncation_pulls_an_outlier_in_or_leaves_it_out():
    pulled, left_out = (
        MovingStatistic.fit(STREAM, "average", block=2, truncation=0.2, winsorise=winsorise).of(STREAM).to_list()
        for winsorise in (True, False)
    )
    assert pulled == [None, 2, 2.5, 6, 7, 7]
    assert left_out == [None, None, 2.5, 2.5, 4, 7]


def test_box_cox_finds_the_logarithm_for_log_normal_results():
    stream = pl.DataFrame({"value": np.random.default_rng(0).lognormal(3, 1, 3000)})
    fitted = MovingStatistic.fit(stream, "average", block=3000, box_cox=True)
    assert fitted.power == pytest.approx(0, abs=0.05)
    assert fitted.of(stream)[-1] == pytest.approx(3, abs=0.25)


def test_an_unknown_statistic_is_refused_with_the_choices():
    with pytest.raises(InputError, match="average of deltas, but is 'mode'"):
        MovingStatistic.fit(STREAM, "mode", block=3)
