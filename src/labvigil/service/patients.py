"""Who is who, over the life of a stream: the same id from two authorities, and merges."""

from collections.abc import Iterable

import sqlalchemy as sa

from labvigil.formats.messages import Message, Patient, distinct_ids, survivors
from labvigil.results.settings import Settings
from labvigil.service.store import VALUES, Record, Turn, among
from labvigil.service.store.schema import merges, patients

_NAMED = patients.select().where(patients.c.id.in_(VALUES))
_CHANGE = patients.update().where(patients.c.id == sa.bindparam("patient"))
_MERGED = merges.select().where(merges.c.old.in_(VALUES) | merges.c.new.in_(VALUES))


def patients_by_id(connection: sa.Connection, ids: Iterable[str]) -> dict[str, Record]:
    """A patient who is known only from an export has no row."""
    return {row.id: row for row in among(connection, _NAMED, set(ids))}


def going_by(connection: sa.Connection, ids: Iterable[str]) -> dict[str, str]:
    """For those of the ids that a merge has retired, the one that is now used."""
    return {name: row.goes_by for name, row in patients_by_id(connection, ids).items() if row.goes_by}


def register(turn: Turn, message: Message, settings: Settings) -> dict[Patient, str]:
    """Each patient's own id, before merges."""
    seen = [Patient(*row[:2]) for row in message.rows] + [Patient(*event[:2]) for event in message.events]
    seen = list(dict.fromkeys([*seen, *(patient for merge in message.merges for patient in merge)]))
    known = patients_by_id(turn.connection, (patient.id for patient in seen))
    first = {patient.id: patient.authority for patient in reversed(seen) if patient.authority}
    ids = distinct_ids(seen, settings, first | {name: row.authority for name, row in known.items() if row.authority})
    known |= patients_by_id(turn.connection, set(ids.values()) - {patient.id for patient in seen})
    rows = {name: {key: row._mapping[key] for key in _DESCRIBED} for name, row in known.items()}
    for patient in seen:
        row = rows.setdefault(ids[patient], dict.fromkeys(_DESCRIBED) | {"given_id": patient.id})
        row["authority"] = row["authority"] or patient.authority
    for result in message.rows:
        row = rows[ids[Patient(*result[:2])]]
        row |= {"name": result.patient_name or row["name"], "born_on": result.born_on[:10] or row["born_on"]}
    turn.add(patients, [row | {"id": name} for name, row in rows.items() if name not in known])
    for name, old in known.items():
        if any(old._mapping[key] != value for key, value in rows[name].items()):
            turn.execute(_CHANGE, rows[name] | {"patient": name})
    return ids


_DESCRIBED = ("given_id", "authority", "name", "born_on")


def merge(turn: Turn, pairs: list[tuple[str, str]], settings: Settings) -> set[str]:
    """Record merges, old id first. Returns every id whose history may now be another."""
    turn.add(merges, [{"old": old, "new": new} for old, new in pairs])
    return regroup(turn, {name for pair in pairs for name in pair}, settings)


def regroup(turn: Turn, ids: set[str], settings: Settings) -> set[str]:
    """Work out again what the ids, and all that were ever merged with them, go by. Returns them, if any changed."""
    linked, edge, group = dict[int, tuple[str, str]](), set(ids), set(ids)
    while edge:
        linked |= {row.id: (row.old, row.new) for row in among(turn.connection, _MERGED, edge)}
        edge = {name for pair in linked.values() for name in pair} - group
        group |= edge
    before, after = going_by(turn.connection, group), survivors((linked[n] for n in sorted(linked)), settings)
    changed = [name for name in group if before.get(name) != after.get(name)]
    for name in changed:
        turn.execute(_CHANGE, {"patient": name, "goes_by": after.get(name)})
    return group if changed else set()
