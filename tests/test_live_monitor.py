"""The monitor as a service calls it: a little news at a time, with the histories kept elsewhere."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import labvigil
from labvigil.model import Watched, _live_monitoring, monitor_live, monitor_with
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT, conform
from labvigil.simulation.bias import with_bias
from labvigil.simulation.hospital import simulate_hospital

KEY = ["specimen_id", "analyte"]
NO_CONTEXT = CONTEXT.to_frame()
ONSET = datetime(2025, 1, 9, 6)
TIME = pl.col("collected_at")


@pytest.fixture(scope="module")
def clean():
    """On one analyser, so that the streams are long."""
    results = simulate_hospital(5_000, seed=3).results
    return results.filter(pl.col("analyser").str.starts_with("chemistry")).with_columns(analyser=pl.lit("A"))


def shifted(clean, days):
    return conform(with_bias(clean, "sodium", ONSET, end=ONSET + timedelta(days=days), absolute=4))


def told(model, watched, known, changed):
    """One call, with only the histories of the patients who have news."""
    histories = known.join(changed, on="patient_id", how="semi")
    return monitor_live(model, watched, histories, NO_CONTEXT, changed["specimen_id"], Settings())


def day_by_day(model, results, watched=None, after=datetime.min):
    watched = watched or Watched()
    for _, day in results.filter(after < TIME).sort(TIME).group_by(TIME.dt.date(), maintain_order=True):
        watched, run = told(model, watched, results.filter(day["collected_at"].max() >= TIME), day)
        watched = Watched.decoded(watched.encoded())
        yield watched, run


def whole(model, results):
    return monitor_with(model, results, NO_CONTEXT, Settings())


def test_day_by_day_gives_the_batch_signals_and_one_alarm_though_its_start_is_forgotten(model, clean, monkeypatch):
    monkeypatch.setattr(_live_monitoring, "REACH", 100)
    results = shifted(clean, 30)
    batch, (watched, runs) = whole(model, results), zip(*day_by_day(model, results), strict=True)
    signals = pl.concat(run.signals for run in runs)
    assert_frame_equal(signals.sort(KEY), batch.signals.sort(KEY), rel_tol=0, abs_tol=1e-9)
    sodium = watched[-1].points.filter(analyte="sodium")
    assert sodium.height == 1111
    alarm, stated = (
        batch.alarms.filter(analyte="sodium"),
        pl.concat(run.alarms for run in runs).filter(analyte="sodium"),
    )
    assert sodium["collected_at"].min() > alarm["raised_at"].item()
    assert set(stated["alarm_id"]) == set(alarm["alarm_id"])
    assert_frame_equal(stated.tail(1), alarm)
    listed = pl.concat(run.reruns for run in runs).filter(analyte="sodium")
    assert set(listed["specimen_id"]) == set(batch.reruns.filter(analyte="sodium")["specimen_id"])
    too_old = told(model, watched[-1], results, results.filter(analyte="sodium").head(1))[1]
    assert too_old.signals.filter(analyte="sodium")["signal"].to_list() == [None]


def test_late_corrected_and_withdrawn_specimens_end_as_in_batch_and_the_alarm_keeps_its_id(model, clean):
    results = shifted(clean, 1).filter(ONSET + timedelta(hours=6) > TIME)
    ids = results.filter(TIME > ONSET, analyte="sodium").sort(TIME)["specimen_id"]
    late, corrected, withdrawn = (
        pl.col("specimen_id").is_in(some.implode()) for some in (ids[:8], ids[20:22], ids[30:32])
    )
    first = results.filter(~late).with_columns(pl.col("value") * (1 + corrected / 10))
    watched, before = told(model, Watched(), first, first)
    final = results.filter(~withdrawn)
    watched, after = told(model, watched, final, results.filter(late | corrected | withdrawn))
    batch = whole(model, final)
    assert_frame_equal(after.points.select(*KEY, "signal"), batch.points.select(*KEY, "signal"), abs_tol=1e-9)
    assert after.signals.height == results.filter(late | corrected).height
    old, new = (run.alarms.row(by_predicate=pl.col("analyte") == "sodium", named=True) for run in (before, after))
    assert new["raised_at"] < old["raised_at"]
    assert new["alarm_id"] == old["alarm_id"]


@pytest.mark.parametrize("days", [2, 30], ids=["repaired", "not repaired"])
def test_after_a_restart_only_a_fault_that_goes_on_raises_the_alarm_again(model, clean, days):
    results, acknowledged = shifted(clean, days), ONSET + timedelta(days=2)
    so_far = results.filter(acknowledged >= TIME)
    watched, before = told(model, Watched(), so_far, so_far)
    watched, after = told(model, watched.restarted("A", "sodium"), results, results.filter(acknowledged < TIME))
    assert before.alarms.filter(analyte="sodium")["ongoing"].to_list() == [True]
    assert abs(after.signals.filter(analyte="sodium").sort(TIME)["signal"][0]) < 1
    again = after.alarms.filter(analyte="sodium")
    assert (again["bias"] > 0).to_list() == [True] * (days > 2)
    assert not set(again["alarm_id"]) & set(before.alarms["alarm_id"])


def test_an_erased_patient_leaves_no_trace_and_watching_goes_on(model, clean):
    early = conform(clean).filter(TIME < ONSET)
    watched = told(model, Watched(), early, early)[0]
    theirs = early.filter(pl.col("patient_id") == pl.col("patient_id").mode().min())
    left = Watched.decoded(watched.without(theirs["specimen_id"]).encoded())
    text = set(left.points.select(pl.col(pl.String)).unpivot()["value"])
    assert not text & {*theirs["specimen_id"], *theirs["patient_id"]}
    for kept in (
        left,
        watched.without(early["specimen_id"]),
        Watched.decoded(Watched().restarted(None, "x").encoded()),
    ):
        assert told(model, kept, conform(clean), clean.filter(TIME > ONSET).head(1))[1].signals["signal"].count()
        assert told(model, kept, early, early.clear())[1].signals.is_empty()


def test_a_damaged_record_is_refused():
    with pytest.raises(labvigil.InputError, match="damaged"):
        Watched.decoded(Watched().encoded()[:-30])
