"""The monitor, on faults planted in the synthetic hospital."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from cases import CHEMISTRY, table, tube
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import labvigil
from labvigil.drift.curves import HORIZON
from labvigil.simulation.bias import with_bias
from labvigil.simulation.hospital import simulate_hospital

ONSET = datetime(2025, 1, 9, 6)
KEY = ["specimen_id", "analyte"]
FIRST = "chemistry 1"


@pytest.fixture(scope="module")
def results():
    return simulate_hospital(5_000, seed=3).results


@pytest.fixture(scope="module")
def shifted(results):
    return with_bias(results, "sodium", ONSET, end=ONSET + timedelta(days=2), analyser=FIRST, absolute=4)


@pytest.fixture(scope="module")
def run(model, shifted):
    return labvigil.survey(shifted, model=model)


def alarms_after(model, results, analyte, analyser=FIRST, **fault):
    run = labvigil.survey(with_bias(results, analyte, ONSET, analyser=analyser, **fault), model=model)
    return run.alarms.filter(pl.col("raised_at") >= ONSET, pl.col("follows").is_null())


def test_a_sodium_shift_is_dated_sized_and_its_specimens_listed(run, shifted):
    alarm = run.alarms.row(by_predicate=pl.col("analyte") == "sodium", named=True)
    assert (alarm["analyser"], alarm["kind"], alarm["allowable_error"], alarm["ongoing"]) == (FIRST, "shift", 4, False)
    assert abs(alarm["onset"] - ONSET) < timedelta(hours=1)
    assert 3 < alarm["bias_low"] < 4 < alarm["bias_high"] < 5
    biased, listed = (
        set(shifted.filter("biased")["specimen_id"]),
        set(run.reruns.filter(analyte="sodium")["specimen_id"]),
    )
    assert len(biased & listed) > 0.95 * len(biased | listed)


def test_sodium_takes_the_blame_and_the_anion_gap_is_said_to_follow(run):
    alarms = run.alarms.filter(pl.col("raised_at") >= ONSET)
    assert alarms.select("analyser", "analyte", "follows").sort("analyte").rows() == [
        (FIRST, "anion_gap", "sodium"),
        (FIRST, "sodium", None),
    ]


def test_there_is_a_signal_for_each_result_and_an_alarm_is_a_signal_past_one(run, shifted):
    assert run.signals.height == shifted.height
    sodium = run.signals.filter(analyte="sodium")
    assert sodium["alarm"].to_list() == (sodium["signal"].abs() >= 1).to_list()
    assert sodium.filter("alarm")["signal"].min() >= 1


def test_a_haemoglobin_shift_is_not_blamed_on_the_red_cells(model, results):
    alarms = alarms_after(model, results, "hemoglobin", "blood count 1", relative=-0.08)
    assert alarms.select("analyser", "analyte").unique().rows() == [("blood count 1", "hemoglobin")]
    assert alarms["bias"][0] == pytest.approx(-0.08 * alarms["level"][0], rel=0.25)


def test_a_slow_drift_is_caught_before_it_reaches_the_allowable_error(model, results):
    drifting = with_bias(results, "calcium", ONSET, analyser=FIRST, absolute=1, ramp=500)
    raised = labvigil.survey(drifting, model=model).alarms.filter(analyte="calcium")["raised_at"][0]
    assert 0 < drifting.filter("biased", pl.col("collected_at") <= raised).height < 250


def test_a_rise_in_imprecision_is_called_that(model, results):
    alarm = alarms_after(model, results, "calcium", noise=0.7).filter(analyte="calcium").row(0, named=True)
    assert (alarm["kind"], alarm["bias"]) == ("imprecision", None)
    assert alarm["scatter"] > 2


def test_an_analyser_that_training_never_saw_is_monitored_even_without_a_name(model, shifted):
    renamed = shifted.with_columns(pl.col("analyser").replace(FIRST, None))
    assert labvigil.survey(renamed, model=model).alarms.filter(analyte="sodium")["analyser"].to_list() == [None]


def test_one_extreme_patient_and_a_contaminated_tube_raise_no_alarm(model, results):
    worsening = [
        tube(f"X{n}", n / 100, CHEMISTRY | {"sodium": 150 + 3 * n, "creatinine": 2 + n}, analyser=FIRST)
        for n in range(15)
    ]
    saline = {name: value / 2 for name, value in CHEMISTRY.items()} | {"sodium": 148, "chloride": 130}
    odd = table(*worsening, tube("Y", 0.2, saline, "B", analyser=FIRST))
    odd = odd.with_columns(pl.col("collected_at") - pl.min("collected_at") + ONSET + timedelta(hours=14))
    signals = labvigil.monitor(table(results, odd), model=model).filter(analyser=FIRST)
    assert signals.filter(specimen_id="Y")["signal"].count() == len(saline)
    assert not signals.filter(pl.col("collected_at") > ONSET)["alarm"].any()


def test_a_standing_difference_between_analysers_is_measured(model, results):
    apart = with_bias(results, "potassium", datetime.min, analyser=FIRST, absolute=0.2)
    found = labvigil.survey(apart, model=model).differences.filter(analyte="potassium").row(0, named=True)
    truth = 0.2 if found["analyser"] == FIRST else -0.2
    assert truth - 0.1 < found["low"] < truth < found["high"] < truth + 0.1


def test_a_larger_bias_affects_fewer_results(run):
    curve = run.curves.filter(pl.col("analyte") == "potassium", pl.col("bias") > 0)["median"]
    assert curve[0] > 4 * curve[-1]
    assert run.curves.filter(bias=0)["median"].min() == HORIZON  # also for chloride, which echoes the sodium


def test_more_false_alarms_a_month_lower_the_limits(model, shifted, run):
    lax = labvigil.monitor(shifted, model=model, settings={"drift": {"false_alarms_a_month": 50}})
    assert lax["signal"].abs().mean() > 1.1 * run.signals["signal"].abs().mean()


@settings(max_examples=3)
@given(cuts=st.lists(st.floats(0.05, 0.95), min_size=1, max_size=2, unique=True))
def test_a_stream_in_pieces_gives_what_it_gives_whole(model, shifted, run, tmp_path_factory, cuts):
    state, times = tmp_path_factory.mktemp("state") / "state", shifted["collected_at"]
    piece = pl.sum_horizontal(pl.col("collected_at") > times[int(cut * len(times))] for cut in cuts)
    parts = shifted.with_columns(piece=piece).partition_by("piece", include_key=False)
    signals = pl.concat(labvigil.monitor(part, model=model, state=state) for part in parts)
    assert_frame_equal(signals.sort(KEY), run.signals.sort(KEY), rel_tol=0, abs_tol=1e-9)


def test_late_and_repeated_results_take_their_place_in_the_stream(model, shifted, run, tmp_path):
    recent = pl.col("collected_at") > ONSET
    labvigil.monitor(shifted.filter(~recent | (pl.col("analyte") != "sodium")), model=model, state=tmp_path / "s")
    again = labvigil.survey(shifted.filter(recent), model=model, state=tmp_path / "s")
    assert_frame_equal(again.signals, run.signals.filter(recent))
    # The anion gap was in alarm before the sodium came, and keeps the id that it had then.
    assert_frame_equal(again.alarms.drop("alarm_id"), run.alarms.filter(pl.col("raised_at") >= ONSET).drop("alarm_id"))


def test_a_damaged_state_is_refused_and_nothing_is_written(model, results, tmp_path):
    state, few = tmp_path / "state", results.head(500)
    labvigil.monitor(few, model=model, state=state)
    state.write_bytes(damaged := state.read_bytes()[:-200])
    with pytest.raises(labvigil.InputError, match="not a Labvigil state, or a damaged one"):
        labvigil.monitor(few, model=model, state=state, out=tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [state]
    assert state.read_bytes() == damaged


def test_a_state_belongs_to_its_model(model, results, tmp_path):
    state, few = tmp_path / "state", results.head(500)
    labvigil.monitor(few, model=model, state=state)
    other = labvigil.Model(model.manifest.model_copy(update={"seed": 9}), model.expectation, {}, model.watch)
    with pytest.raises(labvigil.InputError, match=f"saved with model {model.id}"):
        labvigil.monitor(few, model=other, state=state)
    with pytest.raises(labvigil.InputError, match="none was given"):
        labvigil.monitor(few, state=state)


def test_unknown_tests_and_bounds_have_no_signal(model, tmp_path):
    odd = table(tube("A", 0, {"rhubarb": 3}), tube("B", 1, {"sodium": 120}, comparator="<"))
    for _ in range(2):
        signals = labvigil.monitor(odd, model=model, state=tmp_path / "s", report=tmp_path / "r.html")
        assert signals.select("signal", "alarm").rows() == [(None, None)] * 2
    assert labvigil.monitor(tube("C", 2, {"sodium": 140}), model=model, state=tmp_path / "s")["alarm"][0] is False


def test_too_few_results_leave_drift_out_with_the_reason(results):
    few = results.filter(pl.col("analyte").is_in(["sodium", "potassium"])).head(300)
    small = labvigil.train(few)
    assert "setting limits takes 2,000 results" in small.manifest.left_out["drift"]
    with pytest.raises(labvigil.InputError, match="cannot monitor analysers: setting limits"):
        labvigil.monitor(few, model=small)
    assert "Nothing was monitored" in labvigil.survey(few.head(20)).notes[0]


def test_without_a_model_the_command_learns_from_its_input_and_prints_no_patient(command, shifted, tmp_path):
    shifted.filter(pl.col("analyte").is_in(["sodium", "chloride"])).write_parquet(tmp_path / "in.parquet")
    done = command("monitor", "in.parquet", "--out", "out.csv", "--reruns", "reruns.csv")
    assert done.returncode == 0
    assert f"Sodium on {FIRST}: Bias +" in done.stdout
    assert "P000" not in done.stdout
    assert "S000" not in done.stdout
    assert pl.read_csv(tmp_path / "out.csv").columns[:4] == ["specimen_id", "analyte", "signal", "alarm"]


def test_the_report_marks_the_alarm_and_shows_markup_as_text(page, model, shifted, tmp_path):
    markup = "<img src=x>"
    labvigil.monitor(
        shifted.with_columns(pl.col("analyser").replace(FIRST, markup)), model=model, report=tmp_path / "r.html"
    )
    page.goto((tmp_path / "r.html").as_uri())
    assert page.locator("article", has_text=f"Sodium on {markup}: shift").count() == 1
    assert page.locator("img").count() == 0
    sodium = page.locator("section", has_text="Sodium")
    assert [sodium.locator(what).count() for what in ("svg.control", "svg.curve", ".raised")] == [1, 1, 1]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_second_fault_soon_after_a_repair_gets_its_own_alarm(model, results):
    again = ONSET + timedelta(days=3)
    first = with_bias(results, "creatinine", ONSET, end=ONSET + timedelta(days=2), analyser=FIRST, relative=0.3)
    both = with_bias(first.drop("biased"), "creatinine", again, analyser=FIRST, relative=-0.25)
    run = labvigil.survey(both, model=model)
    alarms = run.alarms.filter(analyte="creatinine", analyser=FIRST)
    assert alarms.select(pl.col("bias") > 0, "ongoing").rows() == [(True, False), (False, True)]
    listed = run.reruns.filter(alarm_id=alarms["alarm_id"][1])["specimen_id"].implode()
    assert both.filter("biased")["specimen_id"].is_in(listed).mean() > 0.95
