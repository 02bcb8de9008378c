"""Messages in: each is stored before it is answered, whether or not it can be read."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import exc

from labvigil.formats.messages.live import MOST_BYTES, Form, check_clock, check_past, fingerprint, understood
from labvigil.results.errors import InputError
from labvigil.service import audit
from labvigil.service.configuration import Configurations
from labvigil.service.faults import UNFORESEEN, log_fault
from labvigil.service.store import Database, Record, Turn, now
from labvigil.service.store.histories import clock_of
from labvigil.service.store.schema import messages

WAITING, FILED, REFUSED, DISMISSED = "waiting", "filed", "refused", "dismissed"
TOO_LONG = f"It is over {MOST_BYTES // 2**20} MiB long. Leave out embedded documents, or send it in parts."
_KNOWN = sa.select(messages.c.id, messages.c.reason).where(messages.c.fingerprint == sa.bindparam("fingerprint"))
_ADD = messages.insert().returning(messages.c.id)


@dataclass(frozen=True)
class Receipt:
    message: int
    refusal: str | None
    repeated: bool = False


def receive(
    database: Database, known: Configurations, form: Form, body: bytes, sender: str, *, too_long: bool = False
) -> Receipt:
    """Raises `UnavailableError` if it could not be stored."""
    key = {"fingerprint": fingerprint(form, body) + "+" * too_long}
    with database.reading() as connection:
        if earlier := connection.execute(_KNOWN, key).first():
            return Receipt(earlier.id, earlier.reason, repeated=True)
        clock = clock_of(connection)
        settings = known.numbered(connection, clock.configuration).settings
        offsets = known.usage(connection, clock.usage_turn).offsets
    refusal = TOO_LONG if too_long else None
    try:
        if not too_long:
            check_clock(message := understood(form, body, settings), settings, offsets)
            check_past(message, settings, now())
    except Exception as error:
        refusal = reason_of(error)
    row = {"received_at": now(), "form": form, "sender": sender, "body": body, "reason": refusal}
    try:
        with database.writing() as connection:
            number = connection.execute(_ADD, key | row | {"state": REFUSED if refusal else WAITING}).scalar_one()
    except exc.IntegrityError:  # it came on two connections at once
        return receive(database, known, form, body, sender, too_long=too_long)
    return Receipt(number, refusal)


def reason_of(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error).removeprefix("The message: ").replace("\0", "").encode(errors="replace").decode()
    log_fault("reading a message", error)
    return f"It could not be read. {UNFORESEEN}"


def refused(connection: sa.Connection, latest: int) -> list[Record]:
    columns = (messages.c[name] for name in ("id", "received_at", "form", "sender", "reason"))
    query = sa.select(*columns).where(messages.c.state == REFUSED).order_by(messages.c.id.desc()).limit(latest)
    return list(connection.execute(query))


def read_again(turn: Turn, who: str) -> int:
    """Queue the refused messages once more, as after a change of settings. Only the start of a long one was kept."""
    again = messages.update().where(messages.c.state == REFUSED, messages.c.reason != TOO_LONG)
    count = turn.execute(again.values(state=WAITING, reason=None)).rowcount
    audit.record(turn.connection, who, "had refused messages read again", str(count))
    return count


def dismiss(turn: Turn, who: str, up_to: int) -> None:
    """Take refused messages off the list. They are kept."""
    seen = messages.update().where(messages.c.state == REFUSED, messages.c.id <= up_to)
    audit.record(
        turn.connection, who, "dismissed refused messages", str(turn.execute(seen.values(state=DISMISSED)).rowcount)
    )
