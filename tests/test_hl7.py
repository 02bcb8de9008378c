"""HL7 v2 files, as interface engines save them."""

import gzip
from contextlib import suppress
from datetime import datetime

import polars as pl
import pytest
from cases import as_hl7
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import labvigil
from labvigil.formats.messages._identities import survivors
from labvigil.results.settings import Settings
from labvigil.simulation.hospital import simulate_hospital


def message(*segments, kind="ORU^R01", sent="20260314090000"):
    return "\r".join([f"MSH|^~\\&|LIS|LAB|||{sent}||{kind}|1|P|2.5.1", *segments]) + "\r"


def patient(ids="P1^^^HOSP^MR"):
    return f"PID|1||{ids}||Doe^Jo||19800314|F"


def order(specimen="S1", at="202603140800"):
    return f"OBR|1||{specimen}|CHEM|||{at}"


def result(value="4.2", test="K^Potassium", kind="NM", unit="mmol/L", status="F", at=""):
    return f"OBX|1|{kind}|{test}||{value}|{unit}|||||{status}|||{at}"


def simple(*results, ids="P1^^^HOSP^MR", specimen="S1", at="202603140800", **header):
    return message(patient(ids), order(specimen, at), *(results or [result()]), **header)


def merge(old, new, event="A40"):
    return message(patient(f"{new}^^^HOSP^MR"), f"MRG|{old}^^^HOSP^MR", kind=f"ADT^{event}")


@pytest.fixture
def read(saved):
    def reading(*messages, **options):
        text = "".join(messages)
        done = labvigil.read(saved(text, "feed.hl7"), may_be_empty=True, **options)
        assert done.results.height + done.left_out["count"].sum() == text.count("OBX")
        return done

    return reading


def column(reading, name):
    return reading.results[name].to_list()


def reasons(reading):
    return {reason: count for reason, count, _ in reading.reasons}


def test_a_hospital_sent_as_messages_is_the_table_that_it_was(saved):
    results = labvigil.convert(simulate_hospital(300, seed=4).results)
    results = results.drop("age", "test_code", "interference", "resulted_at", "^.*_index$")
    again = labvigil.convert(saved(gzip.compress(as_hl7(results).encode()), "feed.gz"))
    assert_frame_equal(again.select(results.columns), results)


PLAIN = message(patient(), "PV1|1|I|Süd^4", order(), result("88", "CR^Creatinine", unit="µmol/L"), result())
FORMS = {
    "a byte-order mark": "\ufeff" + PLAIN,
    "line feeds": PLAIN.replace("\r", "\n"),
    "Windows line ends": PLAIN.replace("\r", "\r\n"),
    "mixed line ends": PLAIN.replace("\rOBX", "\nOBX"),
    "a batch": f"FHS|^~\\&|LIS\rBHS|^~\\&|LIS\r{PLAIN}BTS|1\rFTS|1\r",
    "three encoding characters": PLAIN.replace("^~\\&", "^~&"),
    "five encoding characters": PLAIN.replace("^~\\&", "^~\\&#"),
    "other delimiters": PLAIN.replace("|", "!").replace("^", "*"),
    "captured frames": f"\x0b{PLAIN}\x1c\r\n\0",
    "a line feed in a field": PLAIN.replace("Doe^Jo", "Doe^Jo\nANN"),
    "line feeds throughout": PLAIN.replace("\r", "\n").replace("Doe^Jo", "Doe\nsenior^Jo"),
    "escapes": PLAIN.replace("Süd", "S\\XFC\\d").replace("Potassium", "\\H\\Potassium\\N\\"),
    "Latin-1": PLAIN.encode("latin-1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_message_reads_alike(saved, form):
    results = labvigil.convert(saved(FORMS[form], "feed.txt"))
    assert results.select("patient_id", "ward", "sex", "analyte", "value", "unit").rows() == [
        ("P1", "Süd", "F", "creatinine", 88, "µmol/L"),
        ("P1", "Süd", "F", "potassium", 4.2, "mmol/L"),
    ]
    assert results["age"].round().to_list() == [46, 46]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("SN", ">^90", [(90, ">")]),
        ("SN", "^4.5", [(4.5, None)]),
        ("SN", "^100^-^200", []),
        ("SN", "^1^:^128", []),
        ("SN", "^2^+", []),
        ("NM", "<0.5", [(0.5, "<")]),
        ("NM", "05.100", [(5.1, None)]),
        ("NM", "1.250", [(1.25, None)]),
        ("NM", "60~120", []),
        ("NM", '""', []),
        ("ST", ">17", [(17, ">")]),
        ("DT", "20260314", []),
        ("CWE", "260385009^^SCT", []),
    ],
)
def test_only_one_number_is_a_result(read, kind, value, expected):
    assert read(simple(result(value, kind=kind))).results.select("value", "comparator").rows() == expected


@pytest.mark.parametrize(
    ("first", "then", "value", "left"),
    [("P", "F", "4.0", [4]), ("F", "C", "4.0", [4]), ("F", "D", "", []), ("F", "W", "5.0", []), ("F", "U", "", [5])],
)
def test_a_later_status_replaces_or_withdraws_whatever_the_order_in_the_file(read, first, then, value, left):
    messages = simple(result("5.0", status=first)), simple(result(value, status=then), sent="20260314100000")
    assert column(read(*messages), "value") == column(read(*messages[::-1]), "value") == left


def test_a_zero_that_could_not_be_obtained_is_no_result(read):
    assert reasons(read(simple(result("0.0", status="X")))) == {"cancelled": 1}


def test_a_withdrawal_without_its_unit_finds_the_percentage(read):
    withdrawal = simple(result("", "NE^Neutrophils", unit="", status="D"), sent="20260314100000")
    assert read(simple(result("60", "NE^Neutrophils", unit="%")), withdrawal).results.is_empty()


def test_a_time_without_an_offset_takes_the_header_s_or_the_site_s_and_is_never_utc(read):
    assert column(read(simple(sent="202603140900-0500")), "utc_offset") == [-300]
    assert column(read(simple(at="2026031408+0100", sent="202603140900-0500")), "utc_offset") == [60]
    assert column(read(simple(), settings={"time_zone": "Asia/Tokyo"}), "utc_offset") == [540]
    assert read(simple()).results.select("collected_at", "utc_offset").row(0) == (datetime(2026, 3, 14, 8), None)


def test_the_specimen_speaks_first_then_the_order_then_the_result(read):
    tube, late = "SPM|1|^T7&LAB||BLDA|||||||||||||202603140700", result(at="202603140900")
    feed = simple(late, tube), simple(late), simple(late, specimen="", at="")
    assert read(*feed).results.select("specimen_id", pl.col("collected_at").dt.hour(), "specimen_type").rows() == [
        ("T7", 7, "arterial"),
        ("S1", 8, None),
        ("P1@2026-03-14T09:00:00", 9, None),
    ]


def test_in_an_oul_the_orders_follow_their_specimen(read):
    serum, urine = ["SPM|1|T1||SER", order("O1"), result(), order("O2"), result("140", "NA")], ["SPM|2|T2||UR^Urine"]
    reading = read(message(patient(), *serum, *urine, order("O3"), result("30"), kind="OUL^R22"))
    assert reading.results.select("specimen_id", "value").rows() == [("T1", 4.2), ("T1", 140)]
    assert reasons(reading) == {"not blood": 1}


def test_a_note_describes_its_own_specimen_only(read):
    first, second = [order("S1"), result(), "NTE|1||Specimen hemolyzed"], [order("S2"), result()]
    assert column(read(message(patient(), "NTE|1||Lipemic", *first, *second)), "interference") == ["haemolysis", None]


def test_controls_and_answers_to_order_questions_are_not_a_patient_s_blood(read):
    feed = simple(result(), "SPM|1|T1||SER|||||||Q"), simple(result("3", "GA^Gravida", status="O"), specimen="S2")
    assert reasons(read(*feed)) == {"control run": 1, "not a laboratory test": 1}


def test_a_file_that_stops_inside_a_number_does_not_give_the_stump(read):
    whole = simple(result(), result("140", "NA"))
    reading = read(whole[: whole.index("140|mmol") + 2])
    assert (column(reading, "value"), reasons(reading)) == ([4.2], {"message cut short": 1})


def test_one_id_from_two_authorities_is_two_patients(read):
    feed = [simple(ids=ids, specimen=ids[:5]) for ids in ("7^^^A^MR", "7^^^B^MR", "999^^^US^SS~8^^^B^MR")]
    assert column(read(*feed), "patient_id") == ["7 (A)", "7 (B)", "8"]
    assert column(read(*feed, settings={"patient_authority": "A"}), "patient_id") == ["7", "7 (B)", "8 (B)"]


@pytest.mark.parametrize(
    ("merges", "expected"),
    [
        ([("B", "A", "A34")], "AAC"),
        ([("B", "A"), ("B", "A")], "AAC"),
        ([("B", "A"), ("A", "B")], "BBC"),
        ([("A", "A")], "ABC"),
        ([("B", "A"), ("A", "C", "A47"), ("B", "A")], "CCC"),
        ([("B", "A", "A08")], "ABC"),
    ],
)
def test_merges_join_histories_once(read, merges, expected):
    feed = [simple(ids=f"{name}^^^HOSP^MR", specimen=name) for name in "ABC"]
    assert "".join(column(read(*feed, *(merge(*one) for one in merges)), "patient_id")) == expected


@given(st.lists(st.tuples(*[st.sampled_from("ABCDE")] * 2), max_size=12))
def test_whatever_the_merges_each_pair_ends_under_one_id_that_is_not_retired(pairs):
    merged = survivors(pairs, Settings())
    assert all(merged.get(old, old) == merged.get(new, new) for old, new in pairs)
    assert not merged.keys() & set(merged.values())


def test_a_merge_reaches_an_export_and_can_be_undone(saved):
    files = [saved("MRN,Collected,K\nB,2026-03-01 08:00,4"), saved(merge("B", "A"), "adt.hl7")]
    assert labvigil.convert(files)["patient_id"].to_list() == ["A"]
    assert labvigil.convert(files, settings={"unmerged_patients": ["B"]})["patient_id"].to_list() == ["B"]


def test_a_placeholder_shares_no_history_even_once_merged(read):
    feed = simple(ids="TRAUMA^^^HOSP^MR"), simple(specimen="S2"), merge("TRAUMA", "P1")
    reading = read(*feed, settings={"unidentified_patients": ["TRAUMA"]})
    assert (column(reading, "specimen_id"), reasons(reading), reading.merged) == (["S2"], {"no patient": 1}, {})


def test_messages_without_results_convert_but_are_not_screened(saved, command):
    feed = saved(merge("B", "A"), "adt.hl7")
    assert command("convert", feed, "--out", "out.csv").returncode == 0
    with pytest.raises(labvigil.InputError, match="no result can be used"):
        labvigil.screen(feed)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(9, len(PLAIN)), st.integers(0, 9), st.text("|^~\\&\r\n.-9µ", max_size=3))))
def test_a_damaged_message_is_counted_or_refused_in_words(tmp_path_factory, damage):
    text, path = PLAIN, tmp_path_factory.getbasetemp() / "damaged.hl7"
    for place, length, inserted in damage:
        text = text[:place] + inserted + text[place + length :]
    path.write_bytes(text.encode())
    with suppress(labvigil.InputError):
        reading = labvigil.read(path, may_be_empty=True)
        assert reading.results.height + reading.left_out["count"].sum() == reading.sheets[0].entries


def test_a_merge_reaches_the_context_table(saved, model):
    context = pl.DataFrame({"patient_id": ["B"], "at": ["2026-03-13 08:00"], "kind": ["transfusion"]})
    for feed, unused in ((simple(), True), (simple() + merge("B", "P1"), False)):
        notes = labvigil.examine(saved(feed, "feed.hl7"), model=model, context=context).screening.notes
        assert any("1 went unused" in note for note in notes) == unused


def test_a_cancelled_order_or_a_correction_to_nothing_withdraws_what_was_sent(read):
    cancellation = message(patient(), order() + "|" * 18 + "X", sent="20260314100000")
    assert column(read(simple(), simple(specimen="S2"), cancellation), "specimen_id") == ["S2"]
    assert read(simple(), simple(result('""', status="C"), sent="20260314100000")).results.is_empty()


def test_one_loinc_code_is_one_test_and_a_gas_s_code_gives_its_type(read):
    tests = "K1^Kalium^L^2823-3^^LN", "2823-3^^LN", "2703-7^^LN", "2705-2^^LN"
    reading = read(*(simple(result(test=test, unit=""), specimen=f"S{n}") for n, test in enumerate(tests)))
    assert column(reading, "analyte") == ["potassium", "potassium", "po2", "po2"]
    assert column(reading, "specimen_type") == [None, None, "arterial", "venous"]


def test_vital_signs_and_transfusions_become_context_and_can_be_withdrawn(read):
    def unit(component, status, minute):
        return f"BTX|1|D1|{component}|||||1|||{status}|F|2026031407{minute}"

    oximeter = {"test": "150456^MDC_PULS_OXIM_SAT_O2^MDC", "unit": "%"}
    done = read(
        simple(result(), result("97", **oximeter, at="202603140750"), result("60", **oximeter, at="202603140755")),
        simple(result("60", **oximeter, status="W", at="202603140755"), result("No", "T^Transfusion", "ST")),
        message(
            patient(),
            *(unit("E1^Red cells", "TX", 10), unit("E2^Platelets", "TX", 20), unit("E1^Red cells", "WA", 30)),
            kind="BTS^O31",
        ),
    )
    assert column(done, "analyte") == ["potassium"]
    assert done.context.sort("at").select("patient_id", pl.col("at").dt.minute(), "kind", "value").rows() == [
        ("P1", 10, "transfusion", None),
        ("P1", 50, "spo2", 97),
    ]
