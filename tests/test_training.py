import json
import zipfile

import numpy as np
import polars as pl
import pytest
from cases import COUNT, steady

import labvigil
from labvigil.expectation import ensemble
from labvigil.model import _thresholds, _training, _whole_screening
from labvigil.simulation.hospital import simulate_hospital


@pytest.fixture
def _few_members(monkeypatch):
    """For tests of what is learnt, and not of how well."""
    monkeypatch.setattr(ensemble, "_FOLDS", 2)
    monkeypatch.setattr(ensemble, "_FOLDS_WHEN_SCARCE", 2)


def first_patients(results, count):
    return results.filter(pl.col("patient_id").is_in(results["patient_id"].unique().sort().head(count).implode()))


def ranks_swaps_first(found, errors):
    """The share of correct specimens that lie below the median swap."""
    swapped = pl.col("specimen_id").is_in(errors.filter(error="wrong_blood")["specimen_id"].implode())
    return (found.filter(~swapped)["wrong_blood"] < found.filter(swapped)["wrong_blood"].median()).mean()


def test_sixty_patients_with_unknown_analytes_no_units_and_many_errors_are_enough(hospital):
    def disguised(results):
        return results.select(
            "patient_id", "specimen_id", "collected_at", "value", analyte="local " + pl.col("analyte").str.reverse()
        )

    small = labvigil.train(disguised(first_patients(simulate_hospital(3000, seed=7, wrong_blood=20).results, 60)))
    assert ranks_swaps_first(labvigil.screen(disguised(hospital.results), model=small), hospital.errors) > 0.97


@pytest.mark.usefixtures("_few_members")
def test_without_repeat_visits_it_learns_from_the_other_tubes_and_ignores_history(past):
    firsts = past.results.filter(pl.col("collected_at") == pl.min("collected_at").over("patient_id"))
    trained = labvigil.train(firsts)
    assert labvigil.screen(firsts, model=trained)["wrong_blood"].count() > 1000
    assert set(labvigil.screen(steady(COUNT), model=trained)["status"]) == {"not_checked"}


@pytest.mark.usefixtures("_few_members")
def test_a_check_that_the_data_cannot_support_is_left_out_with_its_reason_and_the_seed_decides_the_rest(past):
    counts = past.results.filter(pl.col("analyser").str.starts_with("blood count"))
    lone = counts.filter(pl.col("collected_at") == pl.min("collected_at").over("patient_id"))
    trained = labvigil.train(lone)
    assert "earlier results or another tube" in trained.manifest.left_out["wrong_blood"]
    assert set(labvigil.screen(counts.head(500), model=trained)["status"]) == {"not_checked"}
    assert labvigil.train(lone).id == trained.id


@pytest.mark.usefixtures("_few_members")
def test_without_a_model_no_patient_is_scored_by_one_that_saw_them(past, monkeypatch):
    seen = {}

    def watched(results, *others, **options):
        trained = _training.train_model(results, *others, **options)
        seen[trained.id] = set(results["patient_id"])
        return trained

    monkeypatch.setattr(_whole_screening, "train_model", watched)
    results = first_patients(past.results, 40).filter(pl.col("analyte").is_in(list(COUNT)))
    found = labvigil.screen(results)
    assert found["specimen_id"].sort().equals(results["specimen_id"].unique().sort())
    assert found["wrong_blood"].count() > 50
    assert not any(patient in seen[model_id] for patient, model_id in found.select("patient_id", "model_id").rows())


def test_too_few_patients_cannot_train_and_are_not_checked():
    with pytest.raises(labvigil.InputError, match="training needs 20 patients"):
        labvigil.train(steady(COUNT))
    assert set(labvigil.screen(steady(COUNT))["status"]) == {"not_checked"}


def test_a_very_large_history_is_sampled_by_whole_patients(past, monkeypatch):
    monkeypatch.setattr(_training, "_MOST_RESULTS", 50_000)
    reading = labvigil.read(past.results)
    sample, context, share = _training.learning_from(reading.parts, [past.context.lazy()], seed=0)
    theirs = pl.col("patient_id").is_in(sample["patient_id"].implode())
    assert sample.height == pytest.approx(50_000, rel=0.2) == share * reading.results.height
    assert sample.equals(reading.results.filter(theirs))
    assert context.equals(past.context.filter(theirs))


def test_true_alerts_come_on_top_of_the_budget():
    rng = np.random.default_rng(0)
    correct, errors = rng.normal(-12.5, 5, 200_000), rng.normal(12.5, 5, 1000)
    threshold = np.interp(3, _thresholds.BUDGETS, _thresholds._thresholds(np.concatenate([correct, errors]), 1))
    assert 1000 * np.mean(correct > threshold) == pytest.approx(3, rel=0.15)


def test_a_model_is_plain_data_with_no_identifier(model_path, past):
    with zipfile.ZipFile(model_path) as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} == {"json", "npy", "txt", "fingerprint"}
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(name.encode() in content for name in past.results["patient_id"].unique().head(50))


def rewritten(model_path, path, name, change):
    with zipfile.ZipFile(model_path) as old, zipfile.ZipFile(path, "w") as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
    return path


def test_a_damaged_or_newer_model_is_refused(model_path, saved, tmp_path):
    newer = rewritten(
        model_path, tmp_path / "newer", "manifest.json", lambda d: json.dumps(json.loads(d) | {"format": 99})
    )
    altered = rewritten(model_path, tmp_path / "altered", "expectation/scale.npy", lambda d: d[:-1] + b"x")
    for path, message in [
        (saved(model_path.read_bytes()[:-100], "cut"), "damaged"),
        (saved("a,b"), "not a Labvigil model"),
        (altered, "does not match its fingerprint"),
        (newer, "format 99"),
        (tmp_path / "absent", "No such file"),
    ]:
        with pytest.raises(labvigil.InputError, match=message):
            labvigil.load_model(path)
