"""Cases follow the verdicts: one for a draw, and one for the two halves of a swap."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from labvigil.model import PROBABILITIES
from labvigil.results.table import BY_RULE
from labvigil.service.store import VALUES, Record, Turn, among
from labvigil.service.store.histories import Specimen, latest_verdicts, specimens_by
from labvigil.service.store.packing import analytes_in
from labvigil.service.store.schema import cases, decisions, tubes

OPEN, AWAITING, REDRAWN, CLOSED, JOINED = "open", "awaiting_redraw", "redrawn", "closed", "joined"
UNSETTLED = (OPEN, AWAITING, REDRAWN)
WITHDRAWN = "withdrawn"  # the outcome of a case none of whose verdicts is a flag any longer
SERVICE = "Labvigil"  # who took a decision that no person did
_URGENCY = ("none", "review", "notify", "hold")
_TUBES = tubes.select().where(tubes.c.specimen_id.in_(VALUES))
_AWAITED = (
    sa.select(tubes)
    .join(cases, cases.c.id == tubes.c.case_id)
    .where(tubes.c.patient_id.in_(VALUES), cases.c.state == AWAITING)
)


def tubes_by_id(connection: sa.Connection, specimen_ids: Iterable[str]) -> dict[str, Record]:
    return {row.specimen_id: row for row in among(connection, _TUBES, specimen_ids)}


def tubes_of(connection: sa.Connection, case: int) -> list[Record]:
    return list(connection.execute(tubes.select().where(tubes.c.case_id == case).order_by(tubes.c.specimen_id)))


def case_numbered(connection: sa.Connection, case: int) -> Record | None:
    return connection.execute(cases.select().where(cases.c.id == case)).first()


def follow(turn: Turn, changes: Sequence[tuple[Specimen, dict[str, Any]]], known: Mapping[str, Record]) -> None:
    """`changes` are new revisions, already stored, and `known` the tubes among them that have a case."""
    touched = list[str]()
    for specimen, verdict in changes:
        flagged = verdict["status"] == "flagged"
        if "outcome" in verdict or not (flagged or specimen.specimen_id in known):
            continue
        attach(turn, _case_for(turn, specimen), specimen, flagged=flagged, outcome=None, reviewed=None)
        touched.append(specimen.specimen_id)
        for partner in specimens_by(turn.connection, "specimen_id", filter(None, [verdict.get("partner_specimen_id")])):
            _pair(turn, _case_for(turn, specimen), partner)
    for case in {tube.case_id for tube in tubes_by_id(turn.connection, touched).values()}:
        refresh(turn, case)
    _note_redraws(turn, [specimen for specimen, verdict in changes if verdict["revision"] == 1])


def withdraw(turn: Turn, specimen_ids: Iterable[str]) -> None:
    """For specimens that are no more, as when a merge shows two to be one."""
    for tube in tubes_by_id(turn.connection, specimen_ids).values():
        turn.execute(tubes.delete().where(tubes.c.specimen_id == tube.specimen_id))
        refresh(turn, tube.case_id)


def change(turn: Turn, case: int, **values: Any) -> None:
    """A reviewer's form names the version that it showed, and is refused once that has passed."""
    turn.execute(cases.update().where(cases.c.id == case).values(version=cases.c.version + 1, **values))


def note(turn: Turn, case: int, who: str, what: str, specimens: Sequence[str] = (), **words: str | None) -> None:
    turn.add(decisions, [{"case_id": case, "at": turn.at, "who": who, "what": what, "specimens": specimens} | words])


def waiting_in(state: str, turn: Turn) -> dict[str, Any]:
    ended = dict.fromkeys(("outcome", "closed_at", "minutes_open"))
    return {"state": state, "waiting_since": turn.at, "escalated": False, **ended}


def closed_as(outcome: str, case: Record, turn: Turn) -> dict[str, Any]:
    minutes = (turn.at - case.opened_at).total_seconds() / 60
    return {"state": CLOSED, "outcome": outcome, "closed_at": turn.at, "minutes_open": minutes, "escalated": False}


def attach(turn: Turn, case: int, specimen: Specimen, **values: Any) -> None:
    values |= {"patient_id": specimen.patient_id, "hours": specimen.hours, "ward": specimen.ward}
    if not turn.execute(tubes.update().where(tubes.c.specimen_id == specimen.specimen_id).values(values)).rowcount:
        turn.add(tubes, [{"specimen_id": specimen.specimen_id, "case_id": case, "flagged": False} | values])


def _existing(turn: Turn, specimen: Specimen) -> int | None:
    own = tubes.c.specimen_id == specimen.specimen_id
    same_draw = (tubes.c.patient_id == specimen.patient_id) & (tubes.c.hours == specimen.hours)
    return turn.execute(sa.select(tubes.c.case_id).where(own | same_draw).order_by(own.desc())).scalar()


def _case_for(turn: Turn, specimen: Specimen) -> int:
    if found := _existing(turn, specimen):
        return found
    new = {"version": 0, "opened_at": turn.at, "month": f"{specimen.collected_at:%Y-%m}", **waiting_in(OPEN, turn)}
    unsummarised = {"urgent": False, "risk": 0, "cause": "", "request": "none", "summary": {}}
    return turn.execute(cases.insert().values(new | unsummarised).returning(cases.c.id)).scalar_one()


def _pair(turn: Turn, case: int, partner: Specimen) -> None:
    """The later of two open cases joins the earlier. One that a reviewer has closed is left alone."""
    other = _existing(turn, partner) or case
    first, second = sorted((case, other))
    if first != second:
        pair = turn.execute(sa.select(cases.c.state, cases.c.outcome).where(cases.c.id.in_([first, second])))
        if any(one.state == CLOSED and one.outcome != WITHDRAWN for one in pair):
            return
        for table in (tubes, decisions):
            turn.execute(table.update().where(table.c.case_id == second).values(case_id=first))
        change(turn, second, state=JOINED, joined_to=first, escalated=False)
    attach(turn, first, partner)


def refresh(turn: Turn, number: int) -> None:
    """Bring a case's line in the queue, and whether it is open at all, into step with its tubes' verdicts."""
    case, own = case_numbered(turn.connection, number), tubes_of(turn.connection, number)
    assert case
    suspects = {tube.specimen_id: tube for tube in own if tube.flagged}
    if all(tube.outcome for tube in suspects.values()):
        if case.state in UNSETTLED:
            change(turn, number, **closed_as(WITHDRAWN, case, turn))
            note(turn, number, SERVICE, WITHDRAWN)
        return
    verdicts = latest_verdicts(turn.connection, suspects)
    lead = max(verdicts.values(), key=lambda row: ("critical" in row.finding, _risk(row.finding), row.specimen_id))
    partners = sorted({row.finding.get("partner_specimen_id") for row in verdicts.values()} - {None})
    summary = {key: lead.body.get(key) for key in ("specimen_id", "collected_at", "reason", "action", "shadow")} | {
        "patient_id": suspects[lead.specimen_id].patient_id,
        "critical": ", ".join(
            row.finding["critical"] for _, row in sorted(verdicts.items()) if "critical" in row.finding
        ),
        "patients": sorted({t.patient_id for t in own if t.flagged or t.specimen_id in partners}),
        "results": {name: row.inputs["results"] for name, row in verdicts.items()},
    }
    requests = [row.body["request"] for row in verdicts.values() if row.body["request"] in _URGENCY]
    line = {
        "summary": summary,
        "urgent": bool(summary["critical"]),
        "cause": lead.finding["cause"],
        "ward": suspects[lead.specimen_id].ward,
        "request": max(requests, key=_URGENCY.index, default="none"),
    }
    turn.execute(cases.update().where(cases.c.id == number).values(risk=_risk(lead.finding)))
    if case.state == CLOSED:
        line |= waiting_in(OPEN, turn)
        note(turn, number, SERVICE, "reopened")
    if line["request"] != "hold":
        line["escalated"] = False
    if any(case._mapping[key] != value for key, value in line.items()):
        change(turn, number, **line)


def _risk(finding: dict[str, Any]) -> float:
    """An interference that the laboratory itself reported is certain, and an implausible result nearly so."""
    return 1.0 if finding.get("cause") in BY_RULE else max(finding.get(check, 0.0) for check in PROBABILITIES)


def is_redraw(later: Specimen, suspect: Specimen) -> bool:
    """A later tube that repeats at least half of the suspect's tests."""
    tests = analytes_in(suspect.results)
    return later.hours > suspect.hours and 2 * len(tests & analytes_in(later.results)) >= max(len(tests), 1)


def _note_redraws(turn: Turn, arrived: list[Specimen]) -> None:
    awaited = {tube.specimen_id: tube for tube in among(turn.connection, _AWAITED, {s.patient_id for s in arrived})}
    redrawn = {
        awaited[suspect.specimen_id].case_id: later.specimen_id
        for suspect in specimens_by(turn.connection, "specimen_id", awaited)
        for later in arrived
        if later.patient_id == suspect.patient_id and is_redraw(later, suspect)
    }
    for case, specimen_id in redrawn.items():
        change(turn, case, **waiting_in(REDRAWN, turn))
        note(turn, case, SERVICE, REDRAWN, [specimen_id])
