import hashlib
import json
import re
from functools import partial

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup
from sklearn.metrics import roc_auc_score

import labvigil
from labvigil.expectation import ensemble
from labvigil.model import train_model
from labvigil.reports.dossier import dossier_report
from labvigil.results.settings import Settings
from labvigil.results.table import specimens_of
from labvigil.simulation.hospital import simulate_hospital
from labvigil.validation import _arrival, _dossier, _history, _trial
from labvigil.validation._bench import Bench
from labvigil.validation._figures import plain, shares
from labvigil.validation._groups import GROUPINGS, groups
from labvigil.validation._movement import holding, movement

RULES = "test,limit,days\nMCV,3 fL,7\nHb,25%,7\nCreatinine,50%,3\nNa,8 mmol/L,3\nK,1.2 mmol/L,3\n"
WARD = "<script>alert(1)</script>"
RECORDED = pl.col("error").is_null()


@pytest.fixture(scope="module", autouse=True)
def _fewer_cases():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_trial, "_MOST_PLANTED", {"wrong_blood": 500, "contamination": 250, "sample_type": 100})
        patch.setattr(_arrival, "_MOST_CASES", 250)
        patch.setattr(_history, "_MOST_CASES", 300)
        patch.setattr(_dossier, "train_model", partial(train_model, quick=True))
        yield


@pytest.fixture(scope="module")
def newer():
    return simulate_hospital(5_000, seed=4, wrong_blood=8, contamination=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dossier")


@pytest.fixture(scope="module")
def dossier(model, newer, folder):
    (folder / "rules.csv").write_text(RULES)
    rarest = newer.results["ward"].value_counts().sort("count")["ward"][0]
    results = newer.results.with_columns(pl.col("ward").replace(rarest, WARD))
    files = {"rules": folder / "rules.csv", "confirmed": newer.errors, "context": newer.context}
    return labvigil.validate(results, model=model, out=folder / "out", **files)


@pytest.fixture(scope="module")
def shuffled(folder):
    """Trained and tested on specimens with random patient ids, whose dates were then shifted by patient."""
    results = simulate_hospital(2_400, seed=5).results
    ids = specimens_of(results).select("specimen_id", pl.col("patient_id").shuffle(0))
    results = results.update(ids, on="specimen_id").drop("resulted_at", "sex", "age")
    days = 30_000 + pl.col("patient_id").str.slice(1).cast(pl.Int64) * 37 % 500 * 20
    results = results.with_columns(pl.col("collected_at") + pl.duration(days=days))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ensemble, "_FOLDS_WHEN_SCARCE", 2)  # more members would find no more skill
        return labvigil.validate(results, out=folder / "shuffled")


def text(figures):
    return " ".join(BeautifulSoup(dossier_report(figures), "html.parser").main.get_text(" ").split())


def test_the_history_carries_skill_until_patient_ids_are_shuffled(dossier, shuffled):
    assert dossier.figures["history"]["found"]
    assert dossier.figures["history"]["gain"]["low"] > 0.15
    assert not shuffled.figures["history"]["found"]
    assert shuffled.figures["checks"]["wrong_blood"]["tested"]["auc"]["value"] == pytest.approx(0.5, abs=0.08)
    assert shuffled.figures["checks"]["wrong_blood"]["budgets"]["recommended"] is None
    assert "No skill from history was found" in text(shuffled.figures)


def test_shifted_dates_give_nothing_per_day_and_no_drift(shuffled):
    figures = shuffled.figures
    assert figures["drift"] == figures["periods"]["a_day"] == {"not_assessable": "the dates have been shifted"}
    assert not re.search(r'a_day": \{"value', json.dumps(figures))
    assert "Alerts a day and drift are not assessable" in text(figures)
    assert "resulted_at" in figures["checks"]["wrong_blood"]["arrival"]["not_assessable"]


def test_the_model_learns_only_from_the_earlier_part_and_is_kept(shuffled, folder):
    earlier, later = (shuffled.figures["periods"][part] for part in ("trained_on", "tested_on"))
    model = labvigil.load_model(folder / "shuffled" / f"{shuffled.figures['record']['model']['id']}.model")
    assert earlier["last"] <= later["first"]
    assert model.manifest.specimens <= earlier["specimens"] < 0.7 * 2_400
    assert shuffled.cases.filter(RECORDED).height == later["specimens"]
    assert shuffled.figures["comparisons"]["delta_rules"]["new_patients"]["patients"] <= later["patients"]
    assert "No rules were given" in text(shuffled.figures)


def test_the_alerts_counted_are_those_that_screening_raises(dossier, model, newer):
    clean = newer.results.join(newer.errors, on="specimen_id", how="anti")
    rarest = newer.results["ward"].value_counts().sort("count")["ward"][0]
    found = labvigil.screen(
        clean.with_columns(pl.col("ward").replace(rarest, WARD)), model=model, context=newer.context
    )
    raised = found.filter(pl.col("cause").is_in(["haemolysis", "sample_type"]).not_(), status="flagged").height
    row = dossier.figures["comparisons"]["delta_rules"]["rows"]["as_set"]
    days = (clean["collected_at"].max() - clean["collected_at"].min()).total_seconds() / 86_400
    assert row["alerts"]["value"] * found.height == pytest.approx(raised, abs=1.01)
    assert row["alerts_a_day"]["value"] == pytest.approx(row["alerts"]["value"] * found.height / days, rel=0.1)


def test_the_first_page_compares_like_with_like(dossier):
    rows = dossier.figures["comparisons"]["delta_rules"]["rows"]
    alerts = {name: row["alerts"]["value"] for name, row in rows.items()}
    assert alerts["rules"] == pytest.approx(dossier.cases.filter(RECORDED)["delta"].fill_null(0).ge(1).mean(), rel=1e-5)
    assert alerts["equal_workload"] == pytest.approx(alerts["rules"], abs=5e-4)
    assert alerts["rules_retuned"] <= alerts["recommended"]
    for error, caught in rows["rules"]["caught"].items():
        assert rows[f"equal_{error}"]["caught"][error]["value"] == pytest.approx(caught["value"], abs=0.01)
    assert alerts["equal_wrong_blood"] < alerts["rules"] / 3
    within = dossier.figures["comparisons"]["delta_rules"]["within_the_rules"]["rows"]["rules"]
    assert within["alerts"]["value"] > alerts["rules"]
    assert within["alerts_a_day"]["value"] == pytest.approx(rows["rules"]["alerts_a_day"]["value"])


@pytest.mark.parametrize("check", ["wrong_blood", "contamination"])
def test_the_area_is_scikit_learns_on_the_cases(dossier, check):
    cases = dossier.cases.filter(RECORDED | (pl.col("error") == check)).drop_nulls(check)
    area = dossier.figures["checks"][check]["curves"]["labvigil"]["auc"]
    assert area["value"] == pytest.approx(roc_auc_score(cases["error"].is_not_null(), cases[check]), rel=1e-5)
    assert area["low"] < area["value"] < area["high"]


def test_the_first_verdict_lacks_the_tubes_that_report_later(dossier):
    _, first, later = dossier.figures["checks"]["wrong_blood"]["arrival"]["rows"]
    assert first["caught_first"]["value"] < first["caught_final"]["value"]
    assert later["caught_first"]["value"] == pytest.approx(later["caught_final"]["value"], abs=0.05)


def test_confirmed_errors_are_reported_apart(dossier, newer):
    rows = {row["error"]: row for row in dossier.figures["confirmed"]["rows"]}
    assert sum(row["specimens"] for row in rows.values()) == newer.errors["specimen_id"].n_unique()
    assert rows["wrong_blood"]["labvigil"] > rows["wrong_blood"]["specimens"] / 3
    assert rows["sample_type"]["caught"]["labvigil"] is None
    assert dossier.cases.join(newer.errors, on="specimen_id").is_empty()


def test_the_record_names_what_was_used_and_no_patient(dossier, folder, model):
    record, page = dossier.figures["record"], (folder / "out" / "dossier.html").read_text("utf-8")
    assert json.loads((folder / "out" / "figures.json").read_bytes()) == dossier.figures
    assert record["files"] == [
        {"role": "rules", "name": "rules.csv", "sha256": hashlib.sha256(RULES.encode()).hexdigest()}
    ]
    assert model.id in page
    assert not re.search(r"[PS]\d{8}", page + json.dumps(dossier.figures))


def test_the_page_stands_alone_and_its_summary_prints_on_one_sheet(dossier, folder, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((folder / "out" / "dossier.html").as_uri())
    assert len(asked) == 1
    assert WARD in page.inner_text("main")
    assert page.locator("script").count() == 0
    assert page.locator("#drift svg").count() == sum(bool(row["curve"]) for row in dossier.figures["drift"]["analytes"])
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 940})  # within the margins of both A4 and US Letter
    assert page.locator(".fresh").bounding_box()["y"] < 940
    assert page.evaluate("document.documentElement.scrollWidth") <= 688


def test_the_same_input_and_seed_give_the_same_figures(model, hospital):
    some = hospital.results.filter(pl.col("patient_id") < "P00000090", pl.col("analyte").is_in(["mcv", "rbc", "wbc"]))
    first, again = (labvigil.validate(some, model=model, seed=1).figures for _ in range(2))
    assert "rows" in first["comparisons"]["delta_rules"]
    assert first == again
    assert "it takes 200 checked specimens" in first["checks"]["contamination"]["not_assessable"]


def test_too_little_data_gives_a_statement_and_no_figure(command, tmp_path):
    labvigil.simulate(150, out=tmp_path / "export.csv")
    run = command("validate", "export.csv", "--out", "dossier")
    assert run.returncode == 0
    assert "Too little data to validate: it takes 200 specimens to test on" in run.stdout
    assert '"value"' not in (tmp_path / "dossier" / "figures.json").read_text()
    assert "approved" not in (tmp_path / "dossier" / "dossier.html").read_text("utf-8")


def test_bad_rules_leave_nothing_behind(command, saved, tmp_path):
    labvigil.simulate(50, out=tmp_path / "export.csv")
    run = command("validate", "export.csv", "--rules", saved("test,limit\nNa,lots", "rules.csv"), "--out", "dossier")
    assert (run.returncode, (tmp_path / "dossier").exists()) == (2, False)
    assert run.stderr.startswith('Error: rules.csv, data row 1: limit is "lots"')
    with pytest.raises(labvigil.InputError, match="it is a file"):
        labvigil.validate(tmp_path / "export.csv", out=tmp_path / "rules.csv")


def changed(results, analytes, value, unit=None):
    own = pl.col("analyte").is_in(analytes)
    return results.with_columns(
        value=pl.when(own).then(value).otherwise("value"),
        unit=pl.when(own & bool(unit)).then(pl.lit(unit)).otherwise("unit"),
    )


@pytest.mark.parametrize(
    ("analytes", "value", "unit", "cause"),
    [
        ([], pl.col("value"), None, None),
        (["sodium"], pl.col("value") + 4, None, "method"),
        (["hemoglobin"], pl.col("value") * 10, "g/L", "converted"),
        (["sodium"], pl.col("value") / 7, "U/L", "unit"),
    ],
)
def test_the_analyte_that_moved_is_named(model, hospital, analytes, value, unit, cause):
    results = changed(hospital.results, analytes, value, unit)
    moved = movement(Bench(model, results, hospital.context, Settings(), []), results, {}, np.random.default_rng(0))
    assert {row["analyte"]: row["cause"] for row in moved["analytes"] if row["cause"]} == dict.fromkeys(analytes, cause)
    assert (holding({}, moved)["holds"] is False) == (cause in ("method", "unit"))


def test_many_analytes_that_move_together_are_a_new_population(model, hospital):
    sicker = pl.col("value").filter(pl.col("analyte") == "hemoglobin").mean().over("patient_id") < 11
    results = hospital.results.filter(sicker)
    moved = movement(Bench(model, results, hospital.context, Settings(), []), results, {}, np.random.default_rng(0))
    assert {row["cause"] for row in moved["analytes"] if row["analyte"] in ("hemoglobin", "rbc")} == {"population"}


def test_a_model_holds_on_data_like_its_own(dossier):
    assert dossier.figures["movement"]["concerns"] == []
    assert "The model still holds" in text(dossier.figures)


def test_a_group_that_does_worse_or_is_too_small_is_named():
    rng, ward = np.random.default_rng(0), np.repeat(["usual", "blind", "noisy", "tiny"], [6000, 1000, 1000, 40])
    wrong = np.arange(len(ward)) % 4 == 0
    chance = np.where(wrong, np.where(ward == "blind", 0.3, 0.8), np.where(ward == "noisy", 0.1, 0.005))
    cases = pl.DataFrame(
        {"ward": ward, "patient_id": np.arange(len(ward)) // 4, "alert": rng.random(len(ward)) < chance}
    )
    blank = {name: pl.lit(None, pl.String) for name in (*GROUPINGS[1:], "detail")}
    cases = cases.with_columns(**blank, error=pl.when(pl.Series(wrong)).then(pl.lit("swap")), check=0.5)
    rows = groups(cases, "check", pl.col("alert"), pl.col("alert"), rng)["ward"]
    assert {row["name"]: row["verdicts"] for row in rows} == {
        "usual": [],
        "blind": ["catches fewer"],
        "noisy": ["more false alerts"],
        "tiny": ["too small"],
    }
    assert rows[-1]["caught"] is None


def test_no_false_alert_is_not_certainty_of_none():
    cases = pl.DataFrame({"patient_id": range(300), "alert": False})
    found = plain(shares(cases, {"rate": (pl.col("alert"), ~pl.col("alert"))}, np.random.default_rng(0)))
    assert found["rate"] == {"value": 0, "low": 0, "high": pytest.approx(1 - 0.025 ** (1 / 300), rel=1e-4)}
