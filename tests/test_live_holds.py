"""What is asked of the LIS, and what reviewers' decisions do, on both databases."""

from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from cases import CHEMISTRY, COUNT, OTHER_CHEMISTRY, OTHER_COUNT, steady, table, tube
from desk import hl7

import labvigil
from labvigil.api import admin
from labvigil.formats.confirmed import read_confirmed
from labvigil.results.settings import Settings
from labvigil.service import review, switches
from labvigil.service.retention import purge
from labvigil.service.store import Database, now, schema

WRONG = tube("W", 3, OTHER_COUNT)


@pytest.fixture
def held(desk):
    labvigil.load(steady(COUNT), database=desk.url)
    desk.switch()
    desk.send(*hl7(WRONG))
    return desk


def test_a_new_installation_records_a_flag_and_asks_for_nothing(desk):
    desk.send(*hl7(table(steady(COUNT), WRONG)))
    verdict = desk.verdict("W")
    assert (verdict["status"], verdict["request"], verdict["shadow"], verdict["hold_tests"]) == (
        "flagged",
        "none",
        True,
        [],
    )
    assert (len(desk.cases), desk.outbox) == (1, [])


def test_when_live_every_verdict_is_sent_but_only_a_live_check_holds(desk):
    desk.switch(["contamination"])
    desk.send(*hl7(table(steady(COUNT, days=2), WRONG)))
    said = [(body["status"], body["request"], body["shadow"]) for body in desk.outbox]
    assert said == [("not_checked", "none", False), ("passed", "none", False), ("flagged", "none", True)]


def test_switching_off_lists_the_holds_and_sends_none_that_were_still_waiting(held):
    assert held.outbox[0]["hold_tests"] == sorted(OTHER_COUNT)
    assert admin.shadow("all", database=held.url) == []
    assert admin.holds(database=held.url).select("specimen_id", "delivered").rows() == [("W", False)]
    held.send(*hl7(tube("B", 3, COUNT, "B")))
    assert held.outbox == []
    held.close(held.cases[0], "true_change", reason="Transfusion")
    assert [(body["request"], body["outcome"]) for body in held.outbox] == [("none", "true_change")]
    assert admin.holds(database=held.url).is_empty()


def test_a_flag_on_a_final_result_says_that_it_is_already_released(held):
    held.send(*hl7(WRONG, "F"))
    verdict = held.verdict("W")
    assert (verdict["revision"], verdict["request"], verdict["hold_tests"]) == (2, "notify", [])
    assert verdict["action"].endswith("Already released: notify and correct.")
    assert [case.request for case in held.cases] == ["notify"]


@pytest.mark.parametrize(
    ("service", "request_", "tests"),
    [
        ({"never_hold_wards": ["Medical"]}, "review", set()),
        ({"never_hold_tests": ["Haemoglobin", "WBC"]}, "hold", set(COUNT) - {"hemoglobin", "wbc"}),
    ],
)
def test_some_wards_and_tests_are_never_held(desk, service, request_, tests):
    desk.use(service=service)
    desk.switch()
    desk.send(*hl7(table(steady(COUNT), WRONG)))
    assert (desk.verdict("W")["request"], set(desk.verdict("W")["hold_tests"])) == (request_, tests)


def test_a_critical_limit_in_settings_makes_a_flag_urgent(desk):
    desk.use(analytes={"platelets": {"critical": {"above": 400}}})
    desk.send(*hl7(table(steady(COUNT), WRONG).with_columns(unit=pl.when(analyte="platelets").then(pl.lit("10^9/L")))))
    assert desk.verdict("W")["action"].startswith("Phone now as unconfirmed")
    assert desk.cases[0].urgent


def test_a_confirmed_error_leaves_the_history_until_its_case_is_reopened(held, model, tmp_path):
    held.send(*hl7(tube("N", 4, COUNT)))
    with_it = held.verdict("N")["wrong_blood"]
    held.close(held.cases[0], "wrong_blood", ["W"], phoned="Dr Rao")
    without = labvigil.screen(table(steady(COUNT), tube("N", 4, COUNT)), model=model)["wrong_blood"][-1]
    assert held.verdict("N")["wrong_blood"] == pytest.approx(without, rel=0.01) != with_it
    assert {key: held.verdict("W")[key] for key in ("request", "outcome")} == {
        "request": "correct",
        "outcome": "wrong_blood",
    }
    assert held.verdict("W") in held.outbox

    results = labvigil.export(held.url, confirmed=tmp_path / "confirmed.csv")
    assert read_confirmed(tmp_path / "confirmed.csv", results, Settings()).specimens.rows() == [("W", "wrong_blood")]

    held.send(*hl7(tube("W", 3, {"mpv": 9})))
    assert (held.verdict("W")["request"], "mpv" in held.verdict("W")["tests"]) == ("correct", True)
    held.reopen(held.cases[0])
    assert (held.verdict("W")["request"], held.cases[0].state) == ("hold", "open")
    assert held.verdict("N")["wrong_blood"] == pytest.approx(with_it)
    assert all(one.same for one in labvigil.replay("W", database=held.url))


def test_a_cleared_tube_stays_cleared_until_its_own_results_change(held):
    held.close(held.cases[0], "true_change", reason="Transfusion")
    held.send(*hl7(tube("LATE", 2.5, COUNT)), *hl7(WRONG, "F"))
    assert (held.verdict("W")["request"], held.cases[0].state) == ("none", "closed")
    held.send(*hl7(tube("W", 3, OTHER_COUNT | {"platelets": 500}), "C"))
    assert (held.verdict("W")["request"], [case.state for case in held.cases]) == ("notify", ["open"])


def test_a_decision_on_a_case_that_has_changed_is_refused(held):
    (seen,) = held.cases
    held.close(seen, "unresolved")
    with pytest.raises(review.ConflictError):
        held.close(seen, "wrong_blood", ["W"], who="bob")
    assert held.cases[0].outcome == "unresolved"


@pytest.mark.parametrize(
    ("outcome", "wrong", "problem"), [("true_change", [], "reason"), ("wrong_blood", ["S0"], "Tick")]
)
def test_an_incomplete_decision_is_refused(held, outcome, wrong, problem):
    with pytest.raises(labvigil.InputError, match=problem):
        held.close(held.cases[0], outcome, wrong)


def test_a_case_waits_for_a_redraw_of_the_same_tests(held):
    with held.database.turn() as turn:
        review.await_redraw(turn, held.cases[0].id, held.cases[0].version, "ann")
    held.send(*hl7(tube("C", 3.02, CHEMISTRY)))
    assert held.cases[0].state == "awaiting_redraw"
    held.send(*hl7(tube("R", 3.04, COUNT)))
    assert [case.state for case in held.cases] == ["redrawn"]


def test_the_halves_of_a_swap_become_one_case_and_both_are_corrected(desk):
    mine, theirs = COUNT | CHEMISTRY, OTHER_COUNT | OTHER_CHEMISTRY
    labvigil.load(table(steady(mine), steady(theirs, patient="B", name="T")), database=desk.url)
    desk.switch()
    desk.send(*hl7(tube("W", 3, theirs)), *hl7(tube("X", 3.01, mine, "B")))
    (case,) = desk.cases
    assert (desk.verdict("W")["partner_specimen_id"], case.summary["patients"]) == ("X", ["A", "B"])
    desk.close(case, "wrong_blood", ["W", "X"])
    assert [desk.verdict(name)["request"] for name in "WX"] == ["correct"] * 2


def test_a_hold_escalates_once_when_it_has_waited(held):
    def escalated():
        with held.database.turn() as turn:
            switches.escalate(turn, held.known.current(turn.connection))
        return held.cases[0].escalated

    assert not escalated()
    held.use(service={"escalate_after_minutes": 1e-6})
    assert [bool(escalated()) for _ in range(2)] == [True, True]
    assert [row.kind for row in held.rows(schema.outbox)] == ["verdict", "escalation"]


def test_retention_takes_everything_of_a_patient_but_an_open_case(held):
    def purged():
        with held.database.turn() as turn:
            turn.execute(schema.outbox.delete())
            return purge(turn, now() + timedelta(seconds=1))[0]

    held.send(hl7(tube("B7001", 0, COUNT, "P7001"))[0].replace("PID|1||P7001||", "PID|1||P7001||Bobbins"))
    assert purged() == ["B7001", "S0", "S1", "S2"]
    assert labvigil.replay("W", database=held.url)[0].replayed is None
    held.close(held.cases[0], "wrong_blood", ["W"], note="Told Mrs Bobbins")
    assert purged() == ["W"]
    left = str([held.rows(one) for one in schema.metadata.tables.values() if one is not schema.models])
    assert not any(word in left for word in ("Bobbins", "7001", "'W'"))


def test_the_audit_trail_cannot_be_changed(held):
    for change in (schema.audit.delete(), schema.audit.update().values(who="nobody")):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"), held.database.writing() as connection:
            connection.execute(change)


def test_the_migrations_make_the_schema(desk):
    with desk.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_database_from_a_later_release_is_refused(desk):
    with desk.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'later'")
    with pytest.raises(labvigil.InputError, match="Upgrade Labvigil"):
        Database(desk.url)


def test_a_pass_covers_no_test_that_was_not_checked(desk):
    count = tube("U", 3, COUNT | {"zzz": 1.0}, unit="g/dL")
    units = pl.when(analyte="mcv").then(pl.lit("furlongs")).when(analyte="hemoglobin").then("unit")
    desk.send(*hl7(steady(COUNT)), *hl7(count.with_columns(unit=units)))
    said = desk.verdict("U")
    assert (said["status"], said["unchecked_tests"]) == ("passed", ["mcv", "zzz"])
    assert (set(said["tests"]), desk.verdict("S0")["tests"]) == (set(COUNT) - {"mcv"}, [])


def test_a_held_critical_value_is_not_closed_until_someone_is_phoned(desk):
    desk.switch()
    desk.send(*hl7(tube("K", 0, {"potassium": 45}, unit="mmol/L")))
    (case,) = desk.cases
    with pytest.raises(labvigil.InputError, match="who was phoned"):
        desk.close(case, "unresolved")
    desk.close(case, "unresolved", phoned="The ward")
    assert [said["request"] for said in desk.revisions("K")] == ["hold", "review"]


def test_a_specimen_from_the_future_is_refused(desk):
    assert "in the future" in desk.take(*hl7(tube("F", 200 * 365, COUNT))).refusal
