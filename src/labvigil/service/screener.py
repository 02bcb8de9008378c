"""Stored messages to stored verdicts, in two stages. Each takes all that waits for it, and so speeds up under load."""

from itertools import accumulate

import polars as pl
import sqlalchemy as sa

from labvigil.service import cases
from labvigil.service.configuration import Configurations
from labvigil.service.examiner import Examined
from labvigil.service.filing import file_messages
from labvigil.service.intake import FILED, REFUSED, WAITING, reason_of
from labvigil.service.revisions import record, restate
from labvigil.service.store import VALUES, Database, UnavailableError, among
from labvigil.service.store.histories import specimens_by
from labvigil.service.store.schema import due, messages

_MOST_MESSAGES, _MOST_BYTES = 250, 2**21  # at once
_WAITING = (
    sa.select(messages.c.id, sa.func.length(messages.c.body).label("size"))
    .where(messages.c.state == WAITING)
    .order_by(messages.c.id)
    .limit(_MOST_MESSAGES)
)
_STILL_WAITING = messages.c.id.in_(VALUES) & (messages.c.state == WAITING)
_TAKE = messages.update().where(_STILL_WAITING).values(state=FILED, turn=sa.bindparam("number")).returning(messages)
_DONE = due.delete().where(due.c.id.in_(VALUES))


def file_waiting(database: Database, known: Configurations) -> bool:
    """Whether any message was waiting."""
    with database.reading() as connection:
        waiting = connection.execute(_WAITING).all()
    sizes = accumulate((message.size for message in waiting), initial=0)
    if waiting:
        _file(database, known, [one.id for one, size in zip(waiting, sizes, strict=False) if size < _MOST_BYTES])
    return bool(waiting)


def _file(database: Database, known: Configurations, numbers: list[int]) -> None:
    """A message that cannot be read is found by halving, and refused alone."""
    try:
        with database.turn() as turn:
            stored = sorted(among(turn.connection, _TAKE, numbers, number=turn.number), key=lambda row: row.id)
            usage = known.changeable(turn)
            file_messages(turn, stored, known.numbered(turn.connection, turn.configuration), usage)
            known.keep(turn, usage)
    except UnavailableError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if len(numbers) > 1:
            _file(database, known, numbers[: len(numbers) // 2])
            _file(database, known, numbers[len(numbers) // 2 :])
            return
        refusing = messages.update().where(_STILL_WAITING).values(state=REFUSED, reason=reason_of(error))
        with database.writing() as connection:
            among(connection, refusing, numbers)


def store_verdicts(database: Database, known: Configurations, examined: Examined | None) -> bool:
    """Whether there were any."""
    if not examined:
        return False
    with database.turn() as turn:
        configuration = known.numbered(turn.connection, turn.configuration)
        record(turn, configuration, examined.judged)
        if examined.known_wrong:
            restate(turn, configuration, examined.known_wrong)
        if gone := examined.gone:
            cases.withdraw(turn, gone - {one.specimen_id for one in specimens_by(turn.connection, "specimen_id", gone)})
        among(turn.connection, _DONE, examined.due)
    return True
