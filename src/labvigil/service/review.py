"""A reviewer's decisions on a case. Each names the version that they saw, so that none overwrites another."""

from collections.abc import Sequence

import sqlalchemy as sa

from labvigil.results.errors import InputError
from labvigil.service import audit, cases
from labvigil.service.configuration import Configuration
from labvigil.service.revisions import restate
from labvigil.service.store import Record, Turn, schema
from labvigil.service.store.histories import Specimen, latest_verdicts, replace, specimens_by
from labvigil.service.store.packing import digest
from labvigil.service.verdict import CLEARED, ERRORS, OUTCOMES, TRUE_CHANGE


class ConflictError(InputError):
    """The case is no longer as the reviewer saw it."""


def candidates(connection: sa.Connection, case: int) -> tuple[list[Specimen], set[str]]:
    """The specimens that may be the wrong ones, and the ids of those that the verdicts point to.

    They are the case's tubes, the others of their draws, and an earlier tube that a verdict has doubts of.
    """
    tubes = cases.tubes_of(connection, case)
    flagged = {tube.specimen_id for tube in tubes if tube.flagged}
    findings = [row.finding for row in latest_verdicts(connection, flagged).values()]
    suspected = flagged | {finding["partner_specimen_id"] for finding in findings if "partner_specimen_id" in finding}
    named = {tube.specimen_id for tube in tubes if tube.outcome} | suspected
    named |= {f["earlier_specimen_id"] for f in findings if f.get("likelier_culprit") in ("earlier", "either")}
    own = specimens_by(connection, "specimen_id", named)
    draws = {(specimen.patient_id, specimen.hours) for specimen in own if specimen.specimen_id in suspected}
    theirs = specimens_by(connection, "patient_id", (specimen.patient_id for specimen in own))
    elsewhere = {
        t.specimen_id
        for t in cases.tubes_by_id(connection, [s.specimen_id for s in theirs]).values()
        if t.case_id != case
    }
    possible = [s for s in theirs if s.specimen_id in named or (s.patient_id, s.hours) in draws]
    return [s for s in possible if s.specimen_id not in elsewhere], suspected - elsewhere


def close(
    turn: Turn,
    configuration: Configuration,
    number: int,
    version: int,
    who: str,
    outcome: str,
    wrong: Sequence[str] = (),
    **words: str | None,
) -> None:
    """`wrong` are the specimens that a confirmed error is in. `words` are the `reason`, who was `phoned`, a `note`."""
    case = _as_seen(turn, number, version, cases.UNSETTLED)
    if outcome not in OUTCOMES:
        raise InputError("Choose what the case turned out to be.")
    if outcome == TRUE_CHANGE and not words.get("reason"):
        raise InputError("A true change needs its reason.")
    _check_phoned(turn, case, words)
    possible, _ = candidates(turn.connection, number)
    chosen = {s.specimen_id for s in possible if s.specimen_id in wrong} if outcome in ERRORS else set()
    if outcome in ERRORS and not chosen:
        raise InputError("Tick at least one specimen that is wrong.")
    own = {tube.specimen_id for tube in cases.tubes_of(turn.connection, number) if tube.flagged or tube.outcome}
    decided = [specimen for specimen in possible if specimen.specimen_id in own | chosen]
    for specimen in decided:
        its = outcome if specimen.specimen_id in chosen or outcome not in ERRORS else CLEARED
        cases.attach(turn, number, specimen, outcome=its, reviewed=digest(specimen.results))
    cases.change(turn, number, **cases.closed_as(outcome, case, turn))
    _mark_errors(turn, configuration, decided, dict.fromkeys(chosen, outcome))
    _log(turn, number, who, outcome, sorted(chosen), words)


def await_redraw(turn: Turn, number: int, version: int, who: str, **words: str | None) -> None:
    _check_phoned(turn, _as_seen(turn, number, version, cases.UNSETTLED), words)
    cases.change(turn, number, **cases.waiting_in(cases.AWAITING, turn))
    _log(turn, number, who, cases.AWAITING, [], words)


def reopen(turn: Turn, configuration: Configuration, number: int, version: int, who: str, **words: str | None) -> None:
    """Its specimens return to the patients' histories, and what was asked of the LIS is asked again."""
    if _as_seen(turn, number, version, [cases.CLOSED]).outcome == cases.WITHDRAWN:
        raise InputError("None of its specimens is flagged any longer, so there is nothing to review.")
    decided = [tube.specimen_id for tube in cases.tubes_of(turn.connection, number) if tube.outcome]
    turn.execute(schema.tubes.update().where(schema.tubes.c.case_id == number).values(outcome=None, reviewed=None))
    cases.change(turn, number, **cases.waiting_in(cases.OPEN, turn))
    _log(turn, number, who, "reopened", [], words)
    _mark_errors(turn, configuration, specimens_by(turn.connection, "specimen_id", decided), {})


def _as_seen(turn: Turn, number: int, version: int, states: Sequence[str]) -> Record:
    case = cases.case_numbered(turn.connection, number)
    if not case or case.version != version or case.state not in states:
        raise ConflictError("Nothing was saved: the case changed while you had it open. This is how it stands now.")
    return case


def _check_phoned(turn: Turn, case: Record, words: dict[str, str | None]) -> None:
    """A hold keeps a critical value from the LIS's own alerts. In shadow, those work as usual."""
    earlier = schema.decisions.select().where(
        schema.decisions.c.case_id == case.id, schema.decisions.c.phoned.is_not(None)
    )
    if case.urgent and case.request != "none" and not words.get("phoned") and not turn.execute(earlier).first():
        raise InputError("Nothing was saved: this case has a critical value. Say who was phoned, or why nobody was.")


def _mark_errors(turn: Turn, configuration: Configuration, decided: list[Specimen], errors: dict[str, str]) -> None:
    moved = [specimen for specimen in decided if specimen.error != errors.get(specimen.specimen_id)]
    replace(turn, schema.specimens, moved, [{**s._mapping, "error": errors.get(s.specimen_id)} for s in moved])
    restate(turn, configuration, specimens_by(turn.connection, "specimen_id", (s.specimen_id for s in decided)))


def _log(turn: Turn, number: int, who: str, what: str, specimens: list[str], words: dict[str, str | None]) -> None:
    cases.note(turn, number, who, what, specimens, **words)
    audit.record(turn.connection, who, "decided a case", f"case {number}: {what}")
