"""What is still to be told to the LIS. A row is added with what it reports, and goes only once it is acknowledged."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from labvigil.service.configuration import Configuration
from labvigil.service.store import VALUES, Record, Turn, among, now
from labvigil.service.store.schema import outbox, verdicts

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 3600  # seconds, before a message that the LIS refused is offered again
_DUE = outbox.select().where(outbox.c.try_at <= sa.bindparam("now")).order_by(outbox.c.id).limit(100)
_OWED = sa.select(outbox.c.subject).where(outbox.c.subject.in_(VALUES))
_REMOVE = outbox.delete().where(outbox.c.id.in_(VALUES))
# Once a revision has arrived, an earlier one that was refused must not follow it.
_DONE = outbox.delete().where(outbox.c.subject == sa.bindparam("of"), outbox.c.id <= sa.bindparam("number"))
_STAMP = verdicts.update().where(
    verdicts.c.public_id == sa.bindparam("of"), verdicts.c.revision == sa.bindparam("its_revision")
)


def post(turn: Turn, configuration: Configuration, kind: str, bodies: Sequence[dict[str, Any]]) -> None:
    """Each body has an `id` and a `revision`."""
    lis = configuration.settings.lis
    if lis.mllp or lis.webhook:
        shared = {"at": turn.at, "try_at": turn.at, "kind": kind, "refusals": 0}
        turn.add(outbox, [shared | {"subject": body["id"], "body": body} for body in bodies])


def drop(turn: Turn, unwanted: Callable[[str, dict[str, Any]], bool]) -> None:
    rows = turn.execute(sa.select(outbox.c.id, outbox.c.kind, outbox.c.body)).all()
    among(turn.connection, _REMOVE, [row.id for row in rows if unwanted(row.kind, row.body)])


def due(connection: sa.Connection) -> list[Record]:
    return list(connection.execute(_DUE, {"now": now()}))


def settle(connection: sa.Connection, answers: Sequence[tuple[Record, str | None]]) -> None:
    """For rows that were sent: the LIS's refusal, or None if it took the message."""
    at = now()
    if taken := [row for row, refusal in answers if refusal is None]:
        connection.execute(_DONE, [{"of": row.subject, "number": row.id} for row in taken])
        connection.execute(
            _STAMP, [{"of": r.subject, "its_revision": r.body["revision"], "delivered_at": at} for r in taken]
        )
    for row, refusal in answers:
        if refusal is not None:
            pause = timedelta(seconds=min(_FIRST_PAUSE * 2 ** min(row.refusals, 20), _LONGEST_PAUSE))
            again = {"refusals": row.refusals + 1, "try_at": at + pause, "answer": refusal.replace("\0", "")[:200]}
            connection.execute(outbox.update().where(outbox.c.id == row.id).values(again))


def still_owed(connection: sa.Connection, ids: Iterable[str]) -> set[str]:
    """Those of these verdicts of which the LIS has yet to take a revision."""
    return {row.subject for row in among(connection, _OWED, set(ids))}
