"""The laws that every registered check obeys."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import labvigil
from labvigil.checks import CHECKS

PROBABILITIES = ["specimen_id", *CHECKS]


@pytest.fixture(scope="module")
def some(hospital):
    return hospital.results.filter(
        pl.col("patient_id").is_in(hospital.results["patient_id"].unique().sort().head(150).implode())
    )


def assert_same_probabilities(part, findings):
    whole = part.select("specimen_id").join(findings, on="specimen_id", maintain_order="left")
    assert_frame_equal(part.select(PROBABILITIES), whole.select(PROBABILITIES), rel_tol=1e-6, abs_tol=0)


@settings(max_examples=4)
@given(st.floats(0.05, 0.95), st.floats(0.5, 2))
def test_later_results_never_change_an_earlier_probability(model, hospital, some, findings, share, factor):
    cut = some["collected_at"].quantile(share, "lower")
    earlier, context = pl.col("collected_at") <= cut, hospital.context.filter(pl.col("at") <= cut)
    assert_same_probabilities(labvigil.screen(some.filter(earlier), model=model, context=context), findings)
    altered = some.with_columns(pl.when(earlier).then("value").otherwise(pl.col("value") * factor))
    assert_same_probabilities(labvigil.screen(altered, model=model, context=hospital.context).filter(earlier), findings)


@settings(max_examples=8)
@given(st.integers(0, 149))
def test_a_patient_alone_gets_the_verdicts_of_the_batch(model, hospital, some, findings, place):
    alone = some.filter(patient_id=some["patient_id"].unique().sort()[place])
    assert_same_probabilities(labvigil.screen(alone, model=model, context=hospital.context), findings)


def test_row_order_does_not_matter(model, hospital, some, findings):
    shuffled = some.sample(fraction=1, shuffle=True, seed=0)
    assert_same_probabilities(labvigil.screen(shuffled, model=model, context=hospital.context), findings)


@pytest.mark.parametrize("name", CHECKS)
def test_it_finds_most_of_its_planted_errors_and_keeps_near_its_budget(findings, name):
    checked = findings.drop_nulls(name)
    assert checked[name].is_between(0, 1).all()
    assert (checked.filter(error=name)["status"] == "flagged").mean() > 0.6
    assert checked.filter(pl.col("error").is_null())["cause"].eq_missing(name).mean() < 0.008


@given(st.lists(st.sampled_from([0, -1, 1e-300, 1e300, -1e300, 5]), min_size=4, max_size=4))
@settings(max_examples=8)
def test_absurd_values_give_verdicts_and_never_nan(model, some, values):
    absurd = some.head(400).with_columns(value=np.resize(np.array(values, float), 400), age=pl.lit(None))
    absurd = absurd.filter(pl.col("patient_id").is_in(absurd["patient_id"].unique().sort().head(15).implode()))
    found = labvigil.screen(absurd, model=model)
    assert found.height == absurd["specimen_id"].n_unique()
    assert not found.select(pl.any_horizontal(pl.col(*CHECKS).is_nan().any())).item()


def test_every_status_is_explained(findings):
    unchecked = pl.all_horizontal(pl.col(*CHECKS).is_null())
    assert set(findings.filter(unchecked)["status"]) == {"not_checked"}
    assert not findings.filter(pl.col("status") != "passed")["reason"].has_nulls()
    assert not findings.filter(status="flagged").select("cause", "action").null_count().sum_horizontal()[0]
