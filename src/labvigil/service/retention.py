"""Deleting what has been kept for longer than settings ask. The audit trail and the monthly tallies stay."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from labvigil.service.cases import UNSETTLED
from labvigil.service.intake import WAITING
from labvigil.service.store import VALUES, Record, Turn, among
from labvigil.service.store import schema as s

_AT_ONCE = 1000  # rows


def purge(turn: Turn, before: datetime) -> tuple[list[str], bool]:
    """Some of what was last stored `before`: the specimens that went, and whether there may be more.

    A specimen goes with every version, part and verdict of it. One in an open case, or not yet told to the LIS, stays.
    """
    other = s.specimens.alias()
    in_use = sa.exists().where(
        other.c.given_id == s.specimens.c.given_id,
        (other.c.stored_at >= before)
        | sa.exists().where(s.tubes.c.specimen_id == other.c.specimen_id, s.tubes.c.case_id.in_(_cases_in_use(before)))
        | sa.exists().where(
            s.verdicts.c.specimen_id == other.c.specimen_id, s.verdicts.c.public_id.in_(sa.select(s.outbox.c.subject))
        ),
    )
    given = _oldest(turn, s.specimens.c.given_id, s.specimens.c.stored_at < before, ~in_use)
    gone = _delete(turn, s.specimens.c.given_id, given, s.specimens.c.specimen_id, s.specimens.c.patient_id)
    ids = sorted({row.specimen_id for row in gone})
    patients = {row.patient_id for row in (*gone, *_delete(turn, s.parts.c.given_id, given, s.parts.c.patient_id))}
    _delete(turn, s.verdicts.c.specimen_id, ids)
    emptied = {row.case_id for row in _delete(turn, s.tubes.c.specimen_id, ids, s.tubes.c.case_id)}
    _delete(turn, s.decisions.c.case_id, emptied)
    among(
        turn.connection,
        s.cases.update().where(s.cases.c.id.in_(VALUES) | s.cases.c.joined_to.in_(VALUES)).values(summary={}),
        emptied,
    )

    events = _oldest(turn, s.context.c.id, s.context.c.stored_at < before)
    patients |= {row.patient_id for row in _delete(turn, s.context.c.id, events, s.context.c.patient_id)}
    _forget(turn, patients)

    messages = _oldest(turn, s.messages.c.id, s.messages.c.received_at < before, s.messages.c.state != WAITING)
    _delete(turn, s.messages.c.id, messages)
    turn.execute(s.alarms.delete().where(s.alarms.c.acknowledged_at < before))
    return ids, _AT_ONCE in map(len, (given, events, messages))


def _forget(turn: Turn, patients: set[str]) -> None:
    """Of those who have nothing left, only ids that were merged stay, since the LIS may use the old one again."""

    def absent(*columns: sa.Column[Any]) -> list[Any]:
        return [~sa.exists().where(column == s.patients.c.id) for column in columns]

    gone = s.patients.c.id.in_(VALUES), *absent(s.specimens.c.patient_id, s.parts.c.patient_id, s.context.c.patient_id)
    among(turn.connection, s.patients.delete().where(*gone, *absent(s.merges.c.old, s.merges.c.new)), patients)
    among(turn.connection, s.patients.update().where(*gone).values(name=None, born_on=None), patients)


def _cases_in_use(before: datetime) -> sa.Select[Any]:
    return sa.select(s.cases.c.id).where(s.cases.c.state.in_(UNSETTLED) | (s.cases.c.closed_at >= before))


def _oldest(
    turn: Turn, column: sa.Column[Any], age: sa.ColumnElement[bool], *others: sa.ColumnElement[bool]
) -> list[Any]:
    return list(turn.execute(sa.select(column).where(age, *others).limit(_AT_ONCE)).scalars())


def _delete(turn: Turn, key: sa.Column[Any], values: Any, *told: sa.Column[Any]) -> list[Record]:
    deleting = key.table.delete().where(key.in_(VALUES))
    return among(turn.connection, deleting.returning(*told) if told else deleting, values)
