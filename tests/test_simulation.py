import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import labvigil
from labvigil.results.draws import Draws
from labvigil.results.scope import Scope
from labvigil.simulation.hospital import simulate_hospital
from labvigil.simulation.swaps import Donors


def wide(results):
    return results.pivot("analyte", index="specimen_id", values="value")


@pytest.mark.parametrize("specimens", [1, 37, 5000])
def test_it_makes_as_many_specimens_as_asked(specimens):
    assert labvigil.simulate(specimens)["specimen_id"].n_unique() == specimens


def test_the_seed_decides_everything():
    assert_frame_equal(labvigil.simulate(500, seed=3), labvigil.simulate(500, seed=3))
    assert not labvigil.simulate(500, seed=3).equals(labvigil.simulate(500, seed=4))


def test_derived_results_agree_with_their_parts_even_in_planted_errors(hospital):
    c = pl.col
    errors = wide(hospital.results).select(
        gap=(c("sodium") - c("chloride") - c("bicarbonate") - c("anion_gap")).abs().max(),
        mchc=(100 * c("hemoglobin") / c("hematocrit") / c("mchc") - 1).abs().max(),
        mcv=(10 * c("hematocrit") / c("rbc") / c("mcv") - 1).abs().max(),
        ph=(6.1 + (c("bicarbonate_gas") / (0.0307 * c("pco2"))).log10() - c("ph")).abs().max(),
    )
    assert errors["gap"][0] == 0
    assert errors.max_horizontal()[0] < 0.05


def test_the_blood_count_is_that_of_a_hospital(hospital):
    counts = wide(hospital.results)
    for analyte, mean, spread in [
        ("hemoglobin", 12.27, 2.24),
        ("mcv", 90.7, 7.42),
        ("platelets", 255, 113),
        ("rdw", 14.89, 2.01),
        ("mchc", 33.13, 1.27),
    ]:
        assert counts[analyte].mean() == pytest.approx(mean, rel=0.08)
        assert counts[analyte].std() == pytest.approx(spread, rel=0.2)


def test_the_day_has_a_morning_rush_and_tubes_go_to_several_analysers(hospital):
    by_hour = dict(hospital.results["collected_at"].dt.hour().value_counts().rows())
    assert by_hour[6] > 5 * by_hour[2]
    assert hospital.results.filter(analyte="sodium")["analyser"].n_unique() == 2


def test_planted_errors_change_the_values_of_the_listed_specimens_and_nothing_else():
    clean, planted = (simulate_hospital(3000, seed=5, wrong_blood=rate, contamination=0) for rate in (0, 20))
    assert_frame_equal(clean.results.drop("value"), planted.results.drop("value"))
    changed = set(planted.results.filter(pl.col("value") != clean.results["value"])["specimen_id"])
    swapped = set(planted.errors.filter(error="wrong_blood")["specimen_id"])
    assert len(swapped) >= 60
    assert changed <= swapped
    assert len(changed) >= 0.95 * len(swapped)


def test_a_donor_is_another_patient_on_the_ward_with_the_same_tests(past):
    scope = Scope.of(past.results)
    draws = Draws.of(past.results, scope)
    rows = np.arange(len(draws.value))
    source = Donors(draws, len(scope.units)).results_for(rows, draws.tube, np.random.default_rng(0))
    assert (draws.analyte[source] == draws.analyte).all()
    assert (draws.patient[draws.draw[source]] != draws.patient[draws.draw]).all()
    assert np.mean(draws.ward[draws.draw[source]] == draws.ward[draws.draw]) > 0.98
