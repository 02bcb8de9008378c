"""How the service stands, in counts and ages. None of it is patient data."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from labvigil.service.cases import UNSETTLED
from labvigil.service.intake import REFUSED, WAITING
from labvigil.service.store import now
from labvigil.service.store import schema as s

PULSE = "background"  # the note in which the background process says that it has done all of its jobs
LONGEST_WAIT, LONGEST_SILENCE = 30, 120  # seconds: of a message for its verdict, and of the background process


def _count(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Any:
    return sa.select(sa.func.count()).select_from(table).where(*conditions).scalar_subquery()


def _first(column: sa.Column[Any], *conditions: sa.ColumnElement[bool], last: bool = False) -> Any:
    order = column.table.c.id.desc() if last else column.table.c.id
    return sa.select(column).where(*conditions).order_by(order).limit(1).scalar_subquery()


_OPEN = s.cases.c.state.in_(UNSETTLED)
_COUNTS = {
    "messages_waiting": _count(s.messages, s.messages.c.state == WAITING),
    "messages_refused": _count(s.messages, s.messages.c.state == REFUSED),
    "outbox_waiting": _count(s.outbox),
    "outbox_refused": _count(s.outbox, s.outbox.c.refusals > 0),
    "cases_open": _count(s.cases, _OPEN),
    "holds_open": _count(s.cases, _OPEN, s.cases.c.request == "hold"),
    "holds_escalated": _count(s.cases, _OPEN, s.cases.c.escalated),
    "alarms_open": _count(s.alarms, s.alarms.c.acknowledged_at.is_(None)),
}
_MOMENTS = (
    _first(s.messages.c.received_at, last=True),
    _first(s.messages.c.received_at, s.messages.c.state == WAITING),
    _first(s.due.c.at),
    _first(s.outbox.c.at),
    sa.select(s.notes.c.at).where(s.notes.c.name == PULSE).scalar_subquery(),
)
_EVERYTHING = sa.select(*_MOMENTS, *_COUNTS.values())


@dataclass(frozen=True)
class Standing:
    """Ages are in seconds, and None where there is nothing to have an age."""

    counts: dict[str, int]
    last_message: float | None
    oldest_unchecked: float | None
    oldest_undelivered: float | None
    last_pulse: float | None


def standing(connection: sa.Connection) -> Standing:
    row, at = connection.execute(_EVERYTHING).one(), now()

    def age(moment: datetime | None) -> float | None:
        return None if moment is None else max((at - moment).total_seconds(), 0)

    last, waiting, due, undelivered, pulse = row[: len(_MOMENTS)]
    unchecked = min(filter(None, (waiting, due)), default=None)
    counts = dict(zip(_COUNTS, row[len(_MOMENTS) :], strict=True))
    return Standing(counts, age(last), age(unchecked), age(undelivered), age(pulse))


@dataclass(frozen=True)
class Health:
    unchecked: list[str]  # reasons why specimens are not being checked
    impaired: list[str]  # other things that need attention
    standing: Standing | None  # None if the database cannot be read

    @property
    def status(self) -> Literal["ok", "impaired", "not_checking"]:
        return "not_checking" if self.unchecked else "impaired" if self.impaired else "ok"
