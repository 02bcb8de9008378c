"""From messages to verdicts, on both databases."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from cases import CHEMISTRY, COUNT, OTHER_CHEMISTRY, OTHER_COUNT, START, steady, table, tube
from desk import hl7, merge
from polars.testing import assert_frame_equal

import labvigil
from labvigil.api import admin
from labvigil.formats.messages.writing import context_messages, report
from labvigil.results.settings import Settings
from labvigil.results.table import conform
from labvigil.service import judging, records
from labvigil.service.store import schema
from labvigil.service.store.packing import packed
from labvigil.simulation.hospital import simulate_hospital

WRONG = tube("W", 3, OTHER_COUNT)


def exported(desk):
    return records.results_table(desk.database)


def as_json(results, **more):
    rows = results.with_columns(pl.col("collected_at").dt.to_string("%Y-%m-%dT%H:%M:%S")).rows(named=True)
    return {"results": [row | more for row in rows]}


def test_a_stream_in_parts_and_out_of_order_ends_with_the_batch_verdicts(desk, model, saved):
    hospital = simulate_hospital(500, seed=4, wrong_blood=30, contamination=15, sample_type=60)
    early = pl.int_range(pl.len()).over("specimen_id") < 5
    messages = [*hl7(hospital.results.filter(early)), *hl7(hospital.results.filter(~early))]
    messages += context_messages(hospital.context)
    np.random.default_rng(0).shuffle(messages)
    for part in np.array_split(messages, 7):
        desk.send_together(map(str, part))

    feed = saved("".join(messages), "feed.hl7")
    batch = labvigil.screen(feed, model=model).sort("specimen_id")
    live = records.verdicts_table(desk.database).sort("specimen_id")
    assert_frame_equal(live[batch.columns], batch, rel_tol=1e-6)
    assert batch["partner_specimen_id"].count()
    assert live["revision"].max() > 2
    assert_frame_equal(exported(desk), labvigil.convert(feed), check_row_order=False)

    flagged = live.filter(status="flagged")
    assert all(one.same for name in flagged["specimen_id"].head(8) for one in records.replay(desk.database, name))
    tubes = {row.specimen_id: row.case_id for row in desk.rows(schema.tubes)}
    assert {case.id for case in desk.cases if case.state == "open"} == {tubes[name] for name in flagged["specimen_id"]}
    counted = {row.what: row._mapping["count"] for row in desk.rows(schema.tallies)}
    assert counted.items() >= dict(live["status"].value_counts().rows()).items()


def test_a_resent_message_changes_nothing(desk):
    (message,) = hl7(WRONG)
    desk.send(*hl7(steady(COUNT)), message)
    later = message.replace("|LIS||||20260305070000|", "|LIS||||20260305091500|")
    renumbered = message.replace("|W|P|", "|W-2|P|")
    receipts = desk.send(message, later, renumbered)
    assert later != message != renumbered
    assert [receipt.repeated for receipt in receipts] == [True, True, False]
    assert (len(desk.revisions("W")), len(desk.cases), len(desk.rows(schema.specimens))) == (1, 1, 4)


def test_a_correction_revises_the_verdict_and_withdraws_the_case(desk):
    desk.switch()
    desk.send(*hl7(steady(COUNT)), *hl7(WRONG), *hl7(tube("W", 3, COUNT), "C"))
    first, second = desk.revisions("W")
    assert (first["status"], first["request"], second["status"], second["request"]) == (
        "flagged",
        "hold",
        "passed",
        "none",
    )
    assert (first["id"], 1, 2) == (second["id"], first["revision"], second["revision"])
    assert [(case.state, case.outcome) for case in desk.cases] == [("closed", "withdrawn")]


def test_both_tubes_of_a_wrong_draw_make_one_case(desk):
    desk.send(*hl7(table(steady(COUNT), steady(CHEMISTRY, name="C"), WRONG, tube("X", 3, OTHER_CHEMISTRY))))
    assert [desk.verdict(name)["status"] for name in "WX"] == ["flagged"] * 2
    assert len(desk.cases) == 1


def test_a_withdrawn_result_leaves_the_history_and_later_verdicts_follow(desk):
    desk.send(*hl7(table(tube("S0", 0, COUNT), WRONG)))
    assert desk.verdict("W")["status"] == "flagged"
    desk.send(*hl7(tube("S0", 0, COUNT), "W"))
    assert desk.verdict("W")["status"] == "not_checked"
    assert desk.verdict("S0")["reason"] == "It has no usable result: cancelled."


def test_a_cancelled_order_withdraws_its_results(desk):
    (message,) = hl7(WRONG)
    request = next(line for line in message.split("\r") if line.startswith("OBR"))
    desk.send(message, message.partition("OBR")[0] + request + "|||X\r")
    assert exported(desk).is_empty()


def test_a_merge_joins_histories_and_settings_undo_it(desk):
    labvigil.load(steady(COUNT, patient="TEMP"), database=desk.url)
    desk.send(*hl7(WRONG))
    assert desk.verdict("W")["status"] == "not_checked"
    desk.send(merge("TEMP", "A"), merge("TEMP", "A", "again"), merge("A", "A", "itself"))
    assert (desk.verdict("W")["status"], set(exported(desk)["patient_id"])) == ("flagged", {"A"})
    desk.use(unmerged_patients=["TEMP"])
    assert (desk.verdict("W")["status"], set(exported(desk)["patient_id"])) == ("not_checked", {"A", "TEMP"})
    assert not desk.revisions("S0")


def test_a_specimen_sent_under_both_ids_of_a_merge_is_one(desk):
    desk.send(*hl7(table(steady(COUNT), WRONG)), *hl7(tube("W", 3, OTHER_COUNT, "TEMP")), merge("TEMP", "A"))
    assert exported(desk)["specimen_id"].unique().sort().to_list() == ["S0", "S1", "S2", "W"]


def test_one_id_from_two_authorities_is_two_patients(desk):
    north = [message.replace("PID|1||A", "PID|1||A^^^NORTH") for message in hl7(steady(COUNT))]
    desk.send(*north, hl7(WRONG)[0].replace("PID|1||A", "PID|1||A^^^SOUTH"))
    verdict = desk.verdict("W")
    assert (verdict["status"], verdict["patient_id"], verdict["patient_authority"]) == ("not_checked", "A", "SOUTH")


def test_a_specimen_id_that_is_used_again_renames_nothing(desk):
    desk.send(*hl7(tube("S", 0, COUNT)), *hl7(tube("S", -400, OTHER_COUNT, "B")))
    assert dict(exported(desk).select("specimen_id", "patient_id").rows()) == {"S": "A", "S#2": "B"}
    verdicts = desk.revisions("S")
    assert {verdict["specimen_id"] for verdict in verdicts} == {"S"}
    assert len({verdict["id"] for verdict in verdicts}) == 2


def test_a_placeholder_patient_is_not_checked_and_shares_no_history(desk):
    desk.use(unidentified_patients=["A"])
    desk.send(*hl7(table(steady(COUNT), WRONG)))
    assert desk.verdict("W")["reason"] == "It has no usable result: no patient."


def test_a_second_test_of_one_name_is_kept_apart_across_messages(desk):
    first, second = (
        tube(name, day, {"glucose": 100}, test_code=code) for name, day, code in (("S", 0, "GLU"), ("T", 1, "POC"))
    )
    desk.send(*hl7(first), *hl7(second))
    assert exported(desk)["analyte"].to_list() == ["glucose", "glucose (POC)"]


def test_a_change_of_unit_is_converted_across_messages(desk):
    desk.send(
        *hl7(tube("S", 0, {"hemoglobin": 13.5}, unit="g/dL")), *hl7(tube("T", 1, {"hemoglobin": 135}, unit="g/L"))
    )
    assert exported(desk).select("value", "unit").rows() == [(13.5, "g/dL")] * 2


def test_an_extreme_result_without_a_unit_is_not_taken_for_another_unit(desk, hospital, model):
    labvigil.load(hospital.results.head(3000).drop("unit"), database=desk.url)
    desk.send(*hl7(tube("S", 0, CHEMISTRY | {"glucose": 1601})))
    assert "Not checked" not in desk.verdict("S").get("reason", "")
    (replayed,) = labvigil.replay("S", database=desk.url)
    assert replayed.same
    assert "glucose" in model.manifest.scope.doubted_units(replayed.history, Settings().catalogue)


def test_a_transfusion_that_is_charted_late_revises_the_verdict(desk):
    anaemic = {
        name: value * (0.5 if name in ("hemoglobin", "hematocrit", "rbc") else 1) for name, value in COUNT.items()
    }
    desk.send(*hl7(table(steady(anaemic), tube("T", 3, COUNT))))
    units = [{"patient_id": "A", "at": str(START + timedelta(hours=60 + n)), "kind": "transfusion"} for n in range(4)]
    desk.send({"context": units}, form="json")
    desk.send({"context": [unit | {"withdrawn": True} for unit in units]}, form="json")
    before, charted, withdrawn = (verdict["wrong_blood"] for verdict in desk.revisions("T"))
    assert charted < before == pytest.approx(withdrawn)


def test_json_corrects_a_specimen_that_came_from_an_export(desk):
    labvigil.load(steady(COUNT).with_columns(resulted_at=pl.col("collected_at")), database=desk.url)
    desk.send(as_json(tube("S2", 2, {"platelets": 260})), form="json")
    results = exported(desk).filter(specimen_id="S2")
    assert dict(results.select("analyte", "value").rows()) == COUNT | {"platelets": 260}
    assert desk.verdict("S2")["status"] == "passed"


def test_loading_again_adds_nothing_and_keeps_two_patients_under_one_id_apart(desk):
    export = table(steady(COUNT), steady(OTHER_COUNT, patient="B"))
    first, second = (labvigil.load(export, database=desk.url) for _ in range(2))
    assert (first.specimens, second.specimens, second.known) == (6, 0, 6)
    assert_frame_equal(exported(desk), labvigil.convert(export), check_row_order=False)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda message: "hello", "not an HL7 v2 message"),
        (lambda message: message.replace("PID|1||A", "PID|1||"), "no patient id. Give it in PID-3"),
        (lambda message: message.replace("|||20260305070000|", "|||20261305070000|"), "cannot be read"),
        (lambda message: message.replace("|420.0|", "|1,234|"), "decimal mark or a thousands separator"),
        (lambda message: message.replace("|W|PANEL", f"|{'W' * 201}|PANEL"), "over 200 characters"),
    ],
)
def test_an_unreadable_message_is_kept_with_its_reason_and_blocks_no_other(desk, spoil, reason):
    bad, (first, *others) = spoil(hl7(WRONG)[0]), hl7(steady(COUNT))
    for message in (first, bad, *others):
        desk.take(message)
    desk.settle()
    (kept,) = desk.rows(schema.messages, schema.messages.c.state == "refused")
    assert (kept.body.decode(), reason in kept.reason) == (bad, True)
    assert desk.verdict("S2")["status"] == "passed"


def test_times_with_an_offset_wait_for_the_sites_zone_and_are_then_read_again(desk):
    desk.send(*hl7(steady(COUNT)))
    (receipt,) = desk.send(*hl7(WRONG.with_columns(utc_offset=0)))
    assert "Set time_zone" in receipt.refusal
    desk.use(time_zone="Europe/Berlin")
    assert admin.read_again(database=desk.url) == 1
    desk.settle()
    assert (desk.verdict("W")["status"], desk.verdict("W")["collected_at"]) == ("flagged", "2026-03-05T08:00:00")


def test_a_verdict_that_the_lis_echoes_is_not_a_result(desk):
    desk.send(*hl7(table(steady(COUNT), WRONG)))
    desk.send(report("verdict", "1", START, ("", ""), desk.verdict("W"), (("A", ""), "W", WRONG["collected_at"][0])))
    assert len(desk.revisions("W")) == 1


def test_a_fault_in_the_checks_is_told_as_not_checked_and_logs_no_patient(desk, monkeypatch, caplog):
    screen = judging.screen_with

    def faulty(model, results, *others):
        if "Bobbins" in results["patient_id"]:
            raise ValueError(results["patient_id"][0])
        return screen(model, results, *others)

    monkeypatch.setattr(judging, "screen_with", faulty)
    desk.send_together(hl7(table(steady(COUNT), steady(COUNT, patient="Bobbins", name="B"))))
    assert (desk.verdict("S2")["status"], desk.verdict("B2")["status"]) == ("passed", "not_checked")
    assert "ValueError while checking" in caplog.text
    assert "Bobbins" not in caplog.text


def test_a_new_model_is_used_and_rolled_back_and_old_verdicts_still_replay(desk, model):
    from dataclasses import replace

    other = replace(model, checks={"sample_type": model.checks["sample_type"]})
    other = replace(
        other,
        manifest=model.manifest.model_copy(update={"checks": {"sample_type": model.manifest.checks["sample_type"]}}),
    )
    desk.send(*hl7(table(steady(COUNT), WRONG)))
    admin.use_model(other, database=desk.url)
    desk.send(*hl7(tube("N", 4, COUNT)))
    assert admin.roll_back(database=desk.url) == model.id
    desk.send(*hl7(tube("O", 5, COUNT)))
    assert [desk.verdict(name)["model_id"] for name in "WNO"] == [model.id, other.id, model.id]
    assert all(one.same for name in "WNO" for one in labvigil.replay(name, database=desk.url))
    with pytest.raises(labvigil.InputError, match="no earlier model"):
        admin.roll_back(database=desk.url)


def test_a_replay_uses_the_history_of_its_time_and_shows_a_verdict_that_was_tampered_with(desk):
    desk.send(*hl7(table(steady(COUNT), WRONG)), *hl7(tube("S2", 2, OTHER_COUNT), "C"))
    first, second = labvigil.replay("W", database=desk.url)
    assert (first.same, second.same, first.stored == second.stored) == (True, True, False)
    with desk.database.writing() as connection:
        connection.execute(schema.verdicts.update().values(finding=second.stored))
    assert not labvigil.replay("W", database=desk.url, revision=1)[0].same


def test_a_tube_of_one_result_is_in_the_same_draw_as_a_tube_of_several():
    for minute in range(120):
        one, several = (packed(conform(tube("X", minute / 1440, values))) for values in ({"hba1c": 5.5}, COUNT))
        assert one["hours"][0] == several["hours"][0]
