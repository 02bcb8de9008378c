import polars as pl
import pytest
from cases import CHEMISTRY, COUNT, OTHER_CHEMISTRY, OTHER_COUNT, steady, table, tube, verdict

import labvigil


def test_a_steady_patient_passes_and_a_first_lone_tube_is_not_checked(model):
    found = labvigil.screen(steady(COUNT), model=model)
    assert found["status"].to_list() == ["not_checked", "passed", "passed"]
    assert found["reason"][0].startswith("No earlier results")
    assert found["model_id"].to_list() == [model.id] * 3


def test_one_swapped_tube_is_flagged_and_its_fellow_is_not(model):
    results = table(steady(COUNT), steady(CHEMISTRY, 4, name="C"), tube("X", 3, OTHER_COUNT))
    run = labvigil.examine(results, model=model).screening
    assert run.findings.filter(status="flagged").select("specimen_id", "cause", "likelier_culprit").rows() == [
        ("X", "wrong_blood", "this")
    ]
    assert run.details["part"].is_sorted(descending=True)
    assert run.details["part"].sum() == pytest.approx(1)
    mcv = run.details.row(by_predicate=pl.col("analyte") == "mcv", named=True)
    assert mcv["value"] < mcv["low"] < 90 < mcv["high"]


def test_a_whole_swapped_draw_is_flagged_in_every_tube_even_one_that_says_little(model):
    clotting = {"inr": 1.1, "ptt": 31}
    history = steady(COUNT), steady(CHEMISTRY, name="C"), steady(clotting, 4, name="K")
    # Like no fluid, and without the acidosis that would let it pass for this patient's kidneys failing.
    other = OTHER_CHEMISTRY | {
        "sodium": 139.0,
        "chloride": 101.0,
        "bicarbonate": 31.0,
        "anion_gap": 7.0,
        "calcium": 10.2,
    }
    found = labvigil.screen(table(*history, tube("X", 3, OTHER_COUNT), tube("Y", 3, other)), model=model)
    assert set(found.filter(status="flagged")["specimen_id"]) == {"X", "Y", "K3"}
    assert verdict(found, "K3")["reason"].startswith("The whole draw")


def test_a_first_visit_is_checked_by_its_other_tubes(model):
    def chance(hba1c):
        draw = table(
            tube("C", 0, CHEMISTRY | {"glucose": 85}, ward="outpatients"),
            tube("H", 0, {"hba1c": hba1c}, ward="outpatients"),
        )
        return verdict(labvigil.screen(draw, model=model), "H")["wrong_blood"]

    assert chance(9.5) > 5 * chance(5.2)


def test_the_correct_tube_after_a_wrong_one_passes_and_points_back(model):
    found = labvigil.screen(table(steady(COUNT), tube("X", 3, OTHER_COUNT), tube("N", 4, COUNT)), model=model)
    after = verdict(found, "N")
    assert (after["status"], after["likelier_culprit"], after["earlier_specimen_id"]) == ("passed", "earlier", "X")


def test_with_one_earlier_tube_either_could_be_wrong(model):
    second = verdict(labvigil.screen(table(steady(COUNT, 1), tube("X", 1, OTHER_COUNT)), model=model), "X")
    assert (second["status"], second["likelier_culprit"]) == ("flagged", "either")
    assert "S0, could be the wrong one" in second["reason"]


def exchanged(**columns):
    return table(
        steady(COUNT),
        tube("X", 3, OTHER_COUNT),
        steady(OTHER_COUNT, patient="B", name="T", **columns),
        tube("Y", 3.01, COUNT, "B", **columns),
    )


def test_the_partner_is_named_but_does_not_enter_the_probability(model):
    both, alone = (
        verdict(labvigil.screen(r, model=model), "X") for r in (exchanged(), exchanged().filter(patient_id="A"))
    )
    assert (both["partner_specimen_id"], alone["partner_specimen_id"]) == ("Y", None)
    assert both["wrong_blood"] == pytest.approx(alone["wrong_blood"])


def test_a_patient_on_another_ward_is_no_partner(model):
    assert not labvigil.screen(exchanged(ward="surgical"), model=model)["partner_specimen_id"].count()


@pytest.mark.parametrize(
    ("change", "why"),
    [(pl.lit(None).alias("ward"), "no wards"), (pl.col("collected_at").dt.offset_by("150y"), "shifted")],
)
def test_without_wards_or_real_dates_the_search_is_said_to_be_impossible(model, change, why):
    run = labvigil.examine(exchanged().with_columns(change), model=model).screening
    assert not run.findings["partner_specimen_id"].count()
    assert any("partners was not possible" in note and why in note for note in run.notes)


def test_most_two_way_swaps_name_the_true_partner_and_few_a_false_one(findings):
    true = pl.col("partner_specimen_id").eq_missing(pl.col("partner_specimen_id_true"))
    assert findings.filter(status="flagged").drop_nulls("partner_specimen_id_true").select(true.mean()).item() > 0.7
    assert findings.drop_nulls("partner_specimen_id").select(true.mean()).item() > 0.85


def test_a_specimen_that_fits_nobody_is_not_called_a_swap(model):
    odd = verdict(
        labvigil.screen(
            table(steady(COUNT), tube("X", 3, OTHER_COUNT | {"mchc": 48, "mcv": 150, "rbc": 9})), model=model
        ),
        "X",
    )
    assert odd["cause"] == "unexplained"
    assert odd["reason"].startswith("Does not fit this patient")


def test_one_odd_result_in_a_draw_of_its_own_is_not_called_a_swap(model):
    found = verdict(labvigil.screen(table(steady(CHEMISTRY), tube("X", 3, {"creatinine": 6.0})), model=model), "X")
    assert found["cause"] in ("unexplained", None)
    assert found["wrong_blood"] < 0.2


def test_a_suspect_critical_result_is_phoned(model):
    found = labvigil.screen(table(steady(CHEMISTRY), tube("X", 3, OTHER_CHEMISTRY | {"potassium": 6.4})), model=model)
    assert verdict(found, "X")["critical"] == "Potassium 6.4"
    assert verdict(found, "X")["action"].startswith("Phone now as unconfirmed, and redraw")


def test_a_bound_that_allows_the_expected_value_is_no_evidence(model):
    def chance(comparator):
        last = tube("X", 3, CHEMISTRY | {"creatinine": 2.5}).with_columns(
            comparator=pl.when(analyte="creatinine").then(pl.lit(comparator, pl.String))
        )
        return verdict(labvigil.screen(table(steady(CHEMISTRY), last), model=model), "X")["wrong_blood"]

    assert chance("<") < chance(None) / 10


def test_a_newborn_is_not_checked_under_an_adult_model(model):
    found = labvigil.screen(steady(COUNT, age=0.01), model=model)
    assert found.select("status", "reason").unique().rows() == [
        ("not_checked", "The model was not trained on newborns.")
    ]


def test_other_units_at_screening_are_converted_and_shown_as_they_came(model):
    usual = table(steady(CHEMISTRY), tube("X", 3, OTHER_CHEMISTRY))
    creatinine = pl.col("analyte") == "creatinine"
    si = usual.with_columns(
        value=pl.when(creatinine).then(pl.col("value") * 88.4).otherwise("value"),
        unit=pl.when(creatinine).then(pl.lit("µmol/L")),
    )
    run = labvigil.examine(si, model=model).screening
    assert run.findings["wrong_blood"][1:].to_list() == pytest.approx(
        labvigil.screen(usual, model=model)["wrong_blood"][1:].to_list(), rel=0.01
    )
    shown = run.details.row(by_predicate=creatinine, named=True)
    assert shown["unit"] == "µmol/L"
    assert shown["low"] < 0.9 * 88.4 < shown["high"]


def test_a_unit_that_cannot_be_converted_is_not_checked(model):
    run = labvigil.examine(steady({"creatinine": 80}, unit="furlongs"), model=model).screening
    assert set(run.findings["status"]) == {"not_checked"}
    assert "creatinine was not checked: its unit, furlongs" in run.notes[0]


def test_an_unstated_unit_that_plainly_differs_is_not_checked(model, hospital):
    creatinine = pl.col("analyte") == "creatinine"
    si = hospital.results.head(20_000).with_columns(
        value=pl.when(creatinine).then(pl.col("value") * 88.4).otherwise("value"), unit=None
    )
    run = labvigil.examine(si, model=model).screening
    assert "its unit seems to differ" in run.notes[0]
    assert "creatinine" not in run.details["analyte"]


def test_settings_change_the_budget_and_the_prevalence_without_retraining(model, hospital, findings):
    settings = {"budget": {"wrong_blood": 30}, "prevalence": {"wrong_blood": 10}}
    found = labvigil.screen(hospital.results, model=model, context=hospital.context, settings=settings)
    assert (found["status"] == "flagged").sum() > (findings["status"] == "flagged").sum() + 100
    assert (found["wrong_blood"] / findings["wrong_blood"]).median() == pytest.approx(10, rel=0.02)


def test_a_pass_names_the_results_that_it_does_not_cover(model):
    results = table(tube("A", 0, CHEMISTRY), tube("B", 1, CHEMISTRY | {"Digoxin": 9}))
    assert labvigil.screen(results, model=model).select("status", "reason").row(1) == (
        "passed",
        "Not checked: Digoxin.",
    )
