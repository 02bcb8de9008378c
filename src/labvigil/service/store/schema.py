"""The tables. A change here needs a migration; a test holds the two together.

Whatever bears on a verdict changes in numbered turns, one at a time. A specimen or a context row is never updated:
it stands from the turn `since` and before the turn `until`, so that any verdict's inputs can be read again.
Times of the service's own doings are UTC. `hours` is a collection time, as `packing.stored_hours` gives it.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()
_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def _table(name: str, key: dict[str, Any] | None, required: dict[str, Any], optional: dict[str, Any]) -> Table:
    """Without a `key`, rows are numbered, and no number is used twice."""
    return Table(
        name,
        metadata,
        *(Column(column, kind, primary_key=True) for column, kind in (key or {"id": _NUMBER}).items()),
        *(Column(column, kind, nullable=False) for column, kind in required.items()),
        *(Column(column, kind) for column, kind in optional.items()),
        sqlite_autoincrement=key is None,
    )


def _index(table: Table, *columns: str, unique: bool = False, where: str | None = None) -> None:
    only = None if where is None else text(where)
    name = "_".join([table.name, "by", *columns])
    Index(name, *(table.c[c] for c in columns), unique=unique, sqlite_where=only, postgresql_where=only)


# One row, which every turn locks.
clock = _table("clock", None, {"turn": _NUMBER, "usage_turn": _NUMBER}, {"configuration": _NUMBER})
notes = _table("notes", {"name": Text}, {"turn": _NUMBER, "at": DateTime}, {"data": LargeBinary})
models = _table("models", {"id": Text}, {"file": LargeBinary, "added_at": DateTime}, {})
configurations = _table(
    "configurations",
    None,
    {"at": DateTime, "models": JSON, "settings": JSON, "codes": JSON, "budgets": JSON, "live": JSON},
    {},
)

messages = _table(
    "messages",
    None,
    {"received_at": DateTime, "form": Text, "sender": Text, "fingerprint": Text, "state": Text, "body": LargeBinary},
    {"reason": Text, "turn": _NUMBER},
)
_index(messages, "fingerprint", unique=True)
_index(messages, "state", "id")
_index(messages, "received_at")

# What one message or export said of one specimen, under the ids that it gave.
parts = _table(
    "parts",
    None,
    {"given_id": Text, "patient_id": Text, "form": Text, "cancelled": Boolean, "content": LargeBinary},
    {"message": _NUMBER, "order_key": Text},
)
for _column in ("given_id", "patient_id", "message", "order_key"):
    _index(parts, _column)

patients = _table(
    "patients", {"id": Text}, {"given_id": Text, "authority": Text}, {"name": Text, "born_on": Text, "goes_by": Text}
)
merges = _table("merges", None, {"old": Text, "new": Text}, {})
_index(merges, "old")
_index(merges, "new")

specimens = _table(
    "specimens",
    None,
    {"specimen_id": Text, "given_id": Text, "patient_id": Text, "collected_at": DateTime, "hours": Double}
    | {"results": Text, "stored_at": DateTime, "since": _NUMBER},
    {"utc_offset": Integer, "ward": Text, "tests": JSON(none_as_null=True), "error": Text, "until": _NUMBER},
)
for _columns in (["specimen_id"], ["given_id"], ["patient_id"], ["ward", "hours"], ["since"], ["stored_at"]):
    _index(specimens, *_columns)
_index(specimens, "until", where="until IS NOT NULL")

context = _table(
    "context",
    None,
    {"patient_id": Text, "given_patient_id": Text, "at": DateTime, "hours": Double, "kind": Text}
    | {"stored_at": DateTime, "since": _NUMBER},
    {"utc_offset": Integer, "value": Double, "until": _NUMBER},
)
_index(context, "patient_id", "kind", "hours")
_index(context, "stored_at")

# Patients whose specimens, from a collection time on, are still to be judged again.
due = _table("due", None, {"patient_id": Text, "hours": Double, "turn": _NUMBER, "at": DateTime}, {})
verdicts = _table(
    "verdicts",
    None,
    {"specimen_id": Text, "revision": Integer, "public_id": Text, "at": DateTime, "status": Text}
    | {"version": _NUMBER, "inputs": JSON, "finding": JSON, "details": JSON, "body": JSON},
    {"delivered_at": DateTime},
)
_index(verdicts, "specimen_id", "revision", unique=True)
_index(verdicts, "public_id")
tallies = _table("tallies", {"month": Text, "what": Text}, {"count": _NUMBER}, {})
outbox = _table(
    "outbox",
    None,
    {"at": DateTime, "kind": Text, "subject": Text, "body": JSON, "refusals": Integer, "try_at": DateTime},
    {"answer": Text},
)
_index(outbox, "subject")

cases = _table(
    "cases",
    None,
    {"state": Text, "version": Integer, "opened_at": DateTime, "waiting_since": DateTime, "escalated": Boolean}
    | {"month": Text, "urgent": Boolean, "risk": Double, "cause": Text, "request": Text, "summary": JSON},
    {"ward": Text, "outcome": Text, "closed_at": DateTime, "minutes_open": Double, "joined_to": _NUMBER},
)
_index(cases, "state", "urgent", "escalated", "risk")
_index(cases, "month")
# A specimen belongs to one case at most.
tubes = _table(
    "tubes",
    {"specimen_id": Text},
    {"case_id": _NUMBER, "patient_id": Text, "hours": Double, "flagged": Boolean},
    {"ward": Text, "outcome": Text, "reviewed": Text},
)
for _columns in (["case_id"], ["patient_id", "hours"], ["ward", "hours"]):
    _index(tubes, *_columns)
decisions = _table(
    "decisions",
    None,
    {"case_id": _NUMBER, "at": DateTime, "who": Text, "what": Text, "specimens": JSON},
    {"reason": Text, "phoned": Text, "note": Text},
)
_index(decisions, "case_id")

streams = _table(
    "streams", {"analyser": Text, "analyte": Text}, {"signal": Double, "last_at": DateTime, "points": JSON}, {}
)
alarms = _table(
    "alarms",
    None,
    {"key": Text, "analyser": Text, "analyte": Text, "at": DateTime, "body": JSON, "reruns": JSON},
    {"acknowledged_at": DateTime, "acknowledged_by": Text, "acknowledged_turn": _NUMBER, "note": Text},
)
_index(alarms, "key", unique=True)

users = _table("users", {"name": Text}, {"role": Text, "added_at": DateTime}, {"password": Text})
logins = _table("logins", {"digest": Text}, {"name": Text, "kind": Text, "at": DateTime, "expires_at": DateTime}, {})
attempts = _table("attempts", None, {"name": Text, "address": Text, "at": DateTime}, {})
tokens = _table("tokens", {"name": Text}, {"digest": Text, "added_at": DateTime}, {})
# Triggers refuse to change or delete its rows.
audit = _table("audit", None, {"at": DateTime, "who": Text, "action": Text, "detail": Text}, {})
