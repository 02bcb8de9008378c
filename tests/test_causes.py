"""Contamination, interference, sample type and treatments: one finding, with the right cause."""

from datetime import timedelta

import polars as pl
import pytest
from cases import CHEMISTRY, COUNT, OTHER_CHEMISTRY, OTHER_COUNT, START, steady, table, tube, verdict

import labvigil
from labvigil.results.fluids import all_fluids
from labvigil.results.settings import load_settings

PANEL = CHEMISTRY | {"magnesium": 2.0, "phosphate": 3.5, "alp": 80, "albumin": 3.8}
GAS = {"ph": 7.40, "pco2": 40, "po2": 95, "so2": 97, "bicarbonate_gas": 24, "base_excess": 0, "lactate": 1.2}
VENOUS = GAS | {"ph": 7.36, "pco2": 47, "po2": 37, "so2": 68, "bicarbonate_gas": 26}
ARTERIAL = {"specimen_type": "arterial", "ward": "intensive care"}


def mixed(values, share, **fluid):
    out = {name: round(value + share * (fluid.get(name, 0) - value), 2) for name, value in values.items()}
    return out | {"anion_gap": out["sodium"] - out["chloride"] - out["bicarbonate"]}


def last_verdict(model, history, values, context=None, **columns):
    results = table(steady(history, **columns), tube("X", 3, values, **columns))
    return verdict(labvigil.screen(results, model=model, context=context), "X")


def events(*rows):
    return pl.DataFrame(
        [("A", START + timedelta(days=day), kind, float(value)) for day, kind, value in rows],
        ["patient_id", "at", "kind", "value"],
        orient="row",
    )


@pytest.mark.parametrize(
    ("fluid", "share", "contents", "spoils"),
    [
        ("0.9% saline", 0.3, {"sodium": 154, "chloride": 154}, "Chloride"),
        ("5% dextrose", 0.1, {"glucose": 4545}, "Glucose"),
        ("potassium phosphate", 0.06, {"sodium": 154, "chloride": 154, "potassium": 88, "phosphate": 186}, "Phosphate"),
    ],
)
def test_a_fluid_is_named_with_its_share_and_the_results_that_it_spoils(model, fluid, share, contents, spoils):
    found = last_verdict(model, PANEL, mixed(PANEL, share, **contents))
    assert (found["status"], found["cause"], found["fluid"]) == ("flagged", "contamination", fluid)
    assert found["fluid_share"] == pytest.approx(share, rel=0.3)
    assert spoils in found["unreliable"]
    assert "away from the line" in found["action"]
    assert found["contamination"] > found["wrong_blood"]


def test_edta_carry_over_raises_potassium_and_binds_calcium(model):
    found = last_verdict(model, PANEL, PANEL | {"potassium": 8.4, "calcium": 3.6, "magnesium": 1.1, "alp": 46})
    assert (found["fluid"], found["action"]) == (
        "K-EDTA",
        "Phone now as unconfirmed, and redraw. Keep the right order of draw.",
    )


def test_another_patients_chemistry_is_not_called_a_fluid(model):
    assert last_verdict(model, CHEMISTRY, OTHER_CHEMISTRY)["cause"] == "wrong_blood"


def test_a_first_visit_is_checked_for_fluids(model):
    found = labvigil.screen(tube("X", 0, mixed(PANEL, 0.4, sodium=154, chloride=154)), model=model)
    assert found.select("cause", "wrong_blood").row(0) == ("contamination", None)
    clean = labvigil.screen(tube("X", 0, PANEL), model=model).row(0, named=True)
    assert clean["status"] == "passed"
    assert clean["reason"].startswith("Identity was not checked")


def test_red_cells_swollen_by_dextrose_are_not_called_a_swap(model):
    swollen = COUNT | {
        "hemoglobin": 10.8,
        "rbc": 3.6,
        "mcv": 102,
        "hematocrit": 36.7,
        "mchc": 29.4,
        "wbc": 5.6,
        "platelets": 200,
    }
    results = table(
        steady(PANEL), steady(COUNT, name="B"), tube("X", 3, mixed(PANEL, 0.2, glucose=4545)), tube("Y", 3, swollen)
    )
    count = verdict(labvigil.screen(results, model=model), "Y")
    assert (count["cause"], count["runner_up"]) == ("contamination", "wrong_blood")
    assert "drawn with specimen X" in count["reason"]


def test_a_contaminated_tube_names_the_tubes_that_passed_beside_it(model):
    def screened(chemistry):
        results = table(steady(PANEL), steady(COUNT, name="B"), tube("X", 3, chemistry), tube("Y", 3, COUNT))
        return labvigil.screen(results, model=model)

    found = screened(mixed(PANEL, 0.3, sodium=154, chloride=154))
    assert verdict(found, "Y")["status"] == "passed"
    assert "Drawn with it, and may hold the same fluid: Y." in verdict(found, "X")["reason"]
    edta = verdict(screened(PANEL | {"potassium": 8.4, "calcium": 3.6, "magnesium": 1.1, "alp": 46}), "X")
    assert edta["fluid"] == "K-EDTA"
    assert "Drawn with it" not in edta["reason"]


def test_a_site_adds_and_removes_fluids():
    settings = load_settings({"fluids": {"citrate": {"contents": {"sodium": 408}}, "water": {"weight": 0}}})
    assert {"citrate", "water"} & all_fluids(settings.fluids).keys() == {"citrate"}
    with pytest.raises(labvigil.InputError, match="contains 'natrium'"):
        load_settings({"fluids": {"citrate": {"contents": {"natrium": 408}}}})


@pytest.mark.parametrize("report", [{"haemolysis_index": 200.0}, {"interference": "haemolysis"}])
def test_a_haemolysed_potassium_is_neither_evidence_nor_history(model, report):
    def screened(potassium):
        results = table(
            steady(CHEMISTRY), tube("X", 3, CHEMISTRY | {"potassium": potassium}, **report), tube("N", 4, CHEMISTRY)
        )
        return labvigil.screen(results, model=model)

    assert screened(5.9).equals(screened(4.2))
    mild, critical = verdict(screened(5.9), "X"), verdict(screened(7.1), "X")
    assert (mild["status"], mild["cause"], mild["unreliable"]) == ("passed", "haemolysis", "Potassium")
    assert (critical["status"], critical["cause"], critical["action"]) == (
        "flagged",
        "haemolysis",
        "Phone now as unconfirmed, and redraw.",
    )


def test_an_index_below_the_sites_limit_spoils_nothing(model):
    results = tube("X", 0, CHEMISTRY, haemolysis_index=3.0)
    assert labvigil.screen(results, model=model)["cause"][0] is None
    assert (
        labvigil.screen(results, model=model, settings={"interference": {"haemolysis_index": 2}})["cause"][0]
        == "haemolysis"
    )


def test_a_venous_gas_entered_as_arterial_and_the_reverse(model):
    found = last_verdict(model, GAS, VENOUS, events((2.999, "spo2", 98)), **ARTERIAL)
    assert (found["cause"], found["action"]) == ("sample_type", "Confirm the sample type.")
    assert found["reason"].startswith(
        "Entered as arterial, but looks venous: its saturation is 68%, and the pulse oximeter read 98%."
    )
    reverse = labvigil.screen(tube("X", 0, GAS | {"po2": 140, "so2": 99}, specimen_type="venous"), model=model)
    assert reverse["reason"][0].startswith("Entered as venous, but looks arterial")


def test_an_oximeter_that_agrees_speaks_for_true_hypoxia_but_only_from_before_the_draw(model):
    def chance(*rows):
        return last_verdict(model, GAS, VENOUS, events(*rows) if rows else None, **ARTERIAL)["sample_type"]

    assert chance((2.999, "spo2", 70)) < chance() / 5
    assert chance((3.001, "spo2", 70)) == chance()


def test_gases_in_kilopascals_or_with_gaps_are_judged_alike(model):
    pressure = pl.col("analyte").is_in(["po2", "pco2"])
    usual = tube("X", 0, VENOUS, **ARTERIAL)
    metric = usual.with_columns(
        value=pl.when(pressure).then(pl.col("value") / 7.5006).otherwise("value"),
        unit=pl.when(pressure).then(pl.lit("kPa")),
    )
    chances = [
        labvigil.screen(gas, model=model)["sample_type"][0]
        for gas in (usual, metric, usual.filter(pl.col("analyte") != "po2"))
    ]
    assert chances[1] == pytest.approx(chances[0], rel=0.01)
    assert chances[2] == pytest.approx(chances[0], rel=0.3)


def test_with_no_venous_gas_and_no_units_in_training_physiology_still_finds_one(past):
    pressure = pl.col("analyte").is_in(["po2", "pco2"])
    gases = past.results.filter(specimen_type="arterial").with_columns(
        value=pl.when(pressure).then(pl.col("value") / 7.5).otherwise("value"), unit=None
    )
    trained = labvigil.train(gases.unique(["patient_id", "analyte"], keep="first", maintain_order=True))
    results = table(
        tube("V", 0, VENOUS | {"po2": 4.9, "pco2": 6.3}, **ARTERIAL),
        tube("A", 0, GAS | {"po2": 12.7, "pco2": 5.3}, "B", **ARTERIAL),
    )
    assert dict(labvigil.screen(results, model=trained).select("specimen_id", "cause").rows()) == {
        "V": "sample_type",
        "A": None,
    }


ANAEMIC = COUNT | {"hemoglobin": 6.9, "hematocrit": 20.7, "rbc": 2.3}
TRANSFUSED = COUNT | {"hemoglobin": 10.5, "hematocrit": 31.5, "rbc": 3.55, "mcv": 88.7, "mch": 29.6, "rdw": 14.8}


def test_a_transfusion_explains_a_jump_in_haemoglobin_but_not_another_patients_blood(model):
    given = events((2.5, "transfusion", 1), (2.6, "transfusion", 1), (2.7, "transfusion", 1))
    unrecorded, recorded = (last_verdict(model, ANAEMIC, TRANSFUSED, context) for context in (None, given))
    assert recorded["wrong_blood"] < unrecorded["wrong_blood"] / 3
    assert recorded["status"] == "passed"
    assert last_verdict(model, ANAEMIC, OTHER_COUNT, given)["status"] == "flagged"


def test_an_unrecorded_transfusion_is_suggested(model):
    assert "would also fit transfusion, though none is recorded" in last_verdict(model, ANAEMIC, OTHER_COUNT)["reason"]
    assert "transfusion" not in last_verdict(model, ANAEMIC, OTHER_COUNT, events((2.5, "transfusion", 1)))["reason"]


def test_dialysis_explains_a_fall_in_urea_and_creatinine(model):
    before = OTHER_CHEMISTRY | {"urea_nitrogen": 95, "creatinine": 7.0}
    after = before | {"urea_nitrogen": 42, "creatinine": 3.7, "potassium": 4.1, "bicarbonate": 23, "anion_gap": 12}
    unrecorded, recorded = (
        last_verdict(model, before, after, context) for context in (None, events((2.8, "dialysis", 1)))
    )
    assert recorded["wrong_blood"] < unrecorded["wrong_blood"] / 2


def test_a_context_row_that_cannot_be_used_is_named(model):
    with pytest.raises(labvigil.InputError, match='kind in data row 1 is "transfuson"'):
        labvigil.screen(steady(COUNT), model=model, context=events((1, "transfuson", 1)))


def test_a_venous_gas_no_longer_worsens_the_days_sofa_score(command, tmp_path, model_path):
    table(tube("A", 0, GAS, **ARTERIAL), tube("V", 0.1, VENOUS, **ARTERIAL), tube("L", 2, GAS, **ARTERIAL)).write_csv(
        tmp_path / "gases.csv"
    )
    events((-0.1, "fio2", 0.4), (0.102, "spo2", 98)).write_csv(tmp_path / "context.csv")
    done = command("oxygenation", "gases.csv", "--context", "context.csv", "--model", model_path, "--out", "days.csv")
    assert "1 of 3 gases" in done.stdout
    days = pl.read_csv(tmp_path / "days.csv").select(
        "pf_ratio", "pf_ratio_without_suspects", "sofa", "sofa_without_suspects"
    )
    assert days.rows() == [(92.5, 237.5, 4, 2), (None, None, None, None)]


def test_flagged_errors_mostly_get_their_true_cause(findings):
    for error in ("wrong_blood", "contamination", "sample_type"):
        assert (findings.filter(error=error, status="flagged")["cause"] == error).mean() > 0.8


@pytest.mark.parametrize("typo", [{"sodium": 14.0}, {"sodium": 1400}, {"chloride": 1030}])
def test_a_value_that_no_fluid_could_cause_is_unexplained(model, typo):
    found = last_verdict(model, CHEMISTRY, CHEMISTRY | typo)
    assert found["fluid"] is None
    assert found["cause"] in ("unexplained", "implausible")


def test_one_patients_results_in_unstated_si_units_are_not_judged_as_conventional(model):
    run = labvigil.examine(steady(CHEMISTRY | {"glucose": 5.5, "creatinine": 75}), model=model).screening
    assert "flagged" not in run.findings["status"]
    assert sum("its unit seems to differ" in note for note in run.notes) == 2


def test_critical_limits_in_the_wrong_unit_are_refused():
    with pytest.raises(labvigil.InputError, match="must be in mg/dL"):
        load_settings({"analytes": {"glucose": {"critical": {"below": 2.5, "above": 25}}}})


def test_a_fluids_probability_and_reason_do_not_depend_on_the_batch(model, hospital, findings):
    doubtful = findings.filter(pl.col("contamination") > 0.001).sort("contamination").gather_every(25)
    for row in doubtful.iter_rows(named=True):
        own = (part.filter(patient_id=row["patient_id"]) for part in (hospital.results, hospital.context))
        alone = verdict(labvigil.screen(next(own), model=model, context=next(own)), row["specimen_id"])
        assert alone["contamination"] == pytest.approx(row["contamination"], rel=1e-3)
        assert alone["unreliable"] == row["unreliable"]
    assert doubtful.height > 3


@pytest.mark.parametrize(("analyte", "value"), [("potassium", 15), ("potassium", 45), ("sodium", 14), ("calcium", 94)])
@pytest.mark.parametrize("days", [0, 3])
def test_a_result_that_fits_no_story_is_flagged_all_the_same(model, analyte, value, days):
    results = table(*[steady(PANEL)] * bool(days), tube("X", 3, PANEL | {analyte: value}))
    assert verdict(labvigil.screen(results, model=model), "X")["status"] == "flagged"


def test_an_implausible_result_is_believed_once_it_is_repeated(model):
    found = labvigil.screen(table(tube("X", 0, {"potassium": 45}), tube("Y", 0.1, {"potassium": 44})), model=model)
    assert found["cause"].to_list() == ["implausible", None]
    assert found["reason"][0].endswith("Potassium high.")
