"""FHIR R4 bundles, single resources and bulk exports."""

import json
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labvigil

AT = "2026-03-14T08:00:00+01:00"
MRN = {"type": {"coding": [{"code": "MR"}]}, "system": "urn:hospital", "value": "007"}
PATIENT = {"resourceType": "Patient", "id": "p", "identifier": [{"value": "x"}, MRN], "gender": "male"}


def link(target):
    return {"reference": target}


def code(loinc, display, **more):
    return {"coding": [{"system": "http://loinc.org", "code": loinc, "display": display}], **more}


def observation(value=4.2, **changes):
    usual = {"resourceType": "Observation", "id": "k", "status": "final", "subject": link("Patient/p")}
    usual |= {"code": code("2823-3", "Potassium [Moles/volume] in Serum or Plasma"), "effectiveDateTime": AT}
    usual |= {"valueQuantity": {"value": value, "code": "mmol/L"}}
    return {key: item for key, item in (usual | changes).items() if item is not None}


def bundle(*resources):
    return {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in resources]}


@pytest.fixture
def read(saved):
    def reading(*files):
        texts = ["\n".join(map(json.dumps, f)) if isinstance(f, list) else json.dumps(f, indent=1) for f in files]
        return labvigil.read([saved(text, f"{n}.json") for n, text in enumerate(texts)], may_be_empty=True)

    return reading


def reasons(reading):
    return {reason: count for reason, count, _ in reading.reasons}


def test_a_bundle_and_a_bulk_export_give_the_same_result_under_the_record_number(read):
    for reading in (read(bundle(PATIENT, observation())), read([observation()], [PATIENT])):
        shown = reading.results.select("patient_id", "sex", "collected_at", "utc_offset", "analyte", "value")
        assert shown.rows() == [("007", "M", datetime(2026, 3, 14, 8), 60, "potassium", 4.2)]
    assert read(observation()).results["patient_id"].to_list() == ["p"]


def test_a_comparator_makes_a_bound(read):
    results = read(observation(valueQuantity={"value": 1.5, "comparator": "<", "unit": "mmol/L"})).results
    assert results.select("comparator", "value", "unit").rows() == [("<", 1.5, "mmol/L")]


def test_time_and_specimen_come_from_the_panel_s_specimen_or_the_report(read):
    bare = observation(effectiveDateTime=None, subject=None)
    report = {"resourceType": "DiagnosticReport", "id": "r", "subject": link("Patient/p"), "effectiveDateTime": AT}
    results = read(bundle(bare, report | {"result": [link("Observation/k")]})).results
    assert results.select("patient_id", "specimen_id", "collected_at").row(0) == ("p", "r", datetime(2026, 3, 14, 8))
    tube = {"resourceType": "Specimen", "id": "s", "identifier": [{"value": "T1"}], "type": {"text": "Arterial blood"}}
    tube |= {"collection": {"collectedDateTime": "2026-03-14T07:00:00+01:00"}}
    panel = observation(id="panel", valueQuantity=None, hasMember=[link("Observation/k")], specimen=link("#s"))
    reading = read(bundle(bare, panel | {"contained": [tube]}))
    assert reading.results.select("specimen_id", "collected_at", "specimen_type").rows() == [
        ("T1", datetime(2026, 3, 14, 7), "arterial")
    ]
    assert reasons(reading) == {"not a laboratory test": 1}


def test_a_reference_stays_inside_its_own_bundle(read):
    other = PATIENT | {"identifier": [MRN | {"value": "008"}]}
    results = read(bundle(PATIENT, observation(4)), bundle(other, observation(5))).results
    assert results.select("patient_id", "value").rows() == [("007", 4), ("008", 5)]


@pytest.mark.parametrize(("status", "left"), [("corrected", [5]), ("entered-in-error", []), ("cancelled", [])])
def test_a_later_version_replaces_or_withdraws(read, status, left):
    assert read([observation(5, status=status), observation(4)]).results["value"].to_list() == left


def test_vital_signs_and_urine_are_not_blood_but_components_are_results(read):
    vital = [
        {"coding": [{"system": "http://terminology.hl7.org/CodeSystem/observation-category", "code": "vital-signs"}]}
    ]
    urine = observation(code=code("2350-7", "Glucose [Mass/volume] in Urine", text="Glucose"))
    sodium = {"code": code("2951-2", "Sodium"), "valueQuantity": {"value": 140}}
    reading = read([observation(category=vital), urine, observation(valueQuantity=None, component=[sodium])])
    assert reading.results.select("analyte", "value").rows() == [("sodium", 140)]
    assert reasons(reading) == {"vital sign or ventilator setting": 1, "not blood": 1, "not a laboratory test": 1}


def test_a_replaced_patient_joins_the_other_and_a_group_is_no_patient(read):
    old = {"resourceType": "Patient", "id": "old", "link": [{"type": "replaced-by", "other": link("Patient/p")}]}
    reading = read([PATIENT, old, observation(subject=link("Patient/old")), observation(subject=link("Group/p"))])
    assert (reading.results["patient_id"].to_list(), reasons(reading)) == (["007"], {"no patient": 1})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps(observation()) + '\n{"resourceType": "Obs', "line 2 is not valid JSON"),
        ('{"rows": []}', "not FHIR"),
        ('{"a":' * 100_000, "nested more deeply"),
        ('{"resourceType": "Bundle", "entry": [{"resource": ' * 9 + "{}" + "}]}" * 9, "nested more than 8"),
    ],
    ids=range(4),
)
def test_other_json_is_refused_with_its_cause(saved, text, said):
    with pytest.raises(labvigil.InputError, match=said):
        labvigil.read(saved(text, "in.json"))


_KEYS = st.sampled_from([*observation(), "coding", "reference", "value", "text", "component", "hasMember", "contained"])
_LEAVES = st.sampled_from([None, True, 1, "", "Observation/k", "#", AT])
_JSON = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3))


@given(st.dictionaries(_KEYS, _JSON, max_size=4))
def test_fields_of_the_wrong_shape_are_counted_or_refused_in_words(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "odd.json"
    path.write_text(json.dumps(observation(**changes)))
    with suppress(labvigil.InputError):
        reading = labvigil.read(path, may_be_empty=True)
        assert reading.results.height + reading.left_out["count"].sum() == reading.sheets[0].entries


def test_an_oximeter_and_a_procedure_become_context_but_a_gas_s_saturation_is_a_result(read):
    saturation = {"code": code("2708-6", "Oxygen saturation in Arterial blood"), "valueQuantity": {"value": 96}}
    vital = {"system": "http://terminology.hl7.org/CodeSystem/observation-category", "code": "vital-signs"}
    dialysis = {"resourceType": "Procedure", "subject": link("Patient/p"), "performedPeriod": {"start": AT}}
    dialysis["code"] = {"coding": [{"code": "302497006"}]}
    done = read(
        bundle(
            PATIENT,
            observation(**saturation),
            observation(id="v", category=[{"coding": [vital]}], **saturation),
            dialysis | {"status": "completed"},
            dialysis | {"status": "not-done", "performedPeriod": {"start": "2026-03-12T08:00:00+01:00"}},
        )
    )
    assert done.results["analyte"].to_list() == ["so2"]
    assert sorted(done.context.select("kind", "patient_id", "value").rows()) == [
        ("dialysis", "007", None),
        ("spo2", "007", 96),
    ]


@pytest.mark.parametrize("kind", ["observation", "OBSERVATION", "Observation ", None])
def test_a_misspelt_type_is_refused_rather_than_passed_over(kind, saved):
    bundle = {"resourceType": "Bundle", "entry": [{"resource": {"resourceType": kind, "id": "1"}}]}
    with pytest.raises(labvigil.InputError, match="not a resourceType"):
        labvigil.convert(saved(json.dumps(bundle), "bundle.json"))
