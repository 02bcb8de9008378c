"""Stored messages to the patients' histories. A specimen is worked out afresh from all that was ever said of it."""

import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from hashlib import blake2b
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa

from labvigil.formats.feed import Settled, Usage, events_table, settled
from labvigil.formats.messages import Message, Patient, Row
from labvigil.formats.messages.live import understood
from labvigil.service import patients
from labvigil.service.charting import chart, rechart
from labvigil.service.configuration import Configuration
from labvigil.service.specimen_ids import with_own_ids
from labvigil.service.store import VALUES, Record, Turn, among, schema
from labvigil.service.store.histories import Specimen, replace, specimens_by
from labvigil.service.store.packing import digest, packed, stored_hours, unpacked
from labvigil.service.store.schema import parts

_EXPORT = "export"
_BLANK = dict.fromkeys(Row._fields, "")
_PARTS = parts.select().where(parts.c.given_id.in_(VALUES)).order_by(parts.c.id)
_THEIR_PARTS = sa.select(parts.c.given_id).where(parts.c.patient_id.in_(VALUES))
_CANCEL = parts.update().where(parts.c.order_key.in_(VALUES)).values(cancelled=True).returning(parts.c.given_id)


def file_messages(turn: Turn, stored: Sequence[Record], configuration: Configuration, usage: Usage) -> None:
    """Raises `InputError` if one of the rows of `schema.messages` cannot be read."""
    settings, touched = configuration.settings, set[str]()
    read = [understood(message.form, message.body, settings) for message in stored]
    whole = Message.joined(read)
    ids, new = patients.register(turn, whole, settings), list[dict[str, Any]]()
    for message, content in zip(stored, read, strict=True):
        new += _parts_of(message, content, ids)
        if content.cancelled:
            turn.add(parts, new)
            touched |= {part["given_id"] for part in new}
            touched |= {row.given_id for row in among(turn.connection, _CANCEL, map(_short, content.cancelled))}
            new = []
    turn.add(parts, new)
    touched |= {part["given_id"] for part in new}
    if whole.merges:
        touched |= regrouped(turn, patients.merge(turn, [(ids[a], ids[b]) for a, b in whole.merges], settings))
    if whole.events:
        events = events_table([e._replace(patient_id=ids[Patient(*e[:2])]) for e in whole.events], settings)
        chart(turn, usage.on_its_clock(events, bool(settings.time_zone)))
    resettle(turn, touched, configuration, usage)


def _short(order: str) -> str:
    return blake2b(order.encode(), digest_size=12).hexdigest()


def _encoded(content: object) -> bytes:
    return zlib.compress(json.dumps(content).encode(), 1)


def _parts_of(message: Record, content: Message, ids: dict[Patient, str]) -> list[dict[str, Any]]:
    groups = defaultdict[tuple[str, str, str], list[dict[str, str]]](list)
    for row in content.rows:
        cells = {name: cell for name, cell in row._asdict().items() if cell and name not in ("order", "patient_name")}
        groups[row.specimen_id, ids[Patient(*row[:2])], row.order].append(cells)
    shared = {"form": message.form, "message": message.id, "cancelled": False}
    return [
        shared
        | {
            "given_id": given,
            "patient_id": patient,
            "order_key": _short(order) if order else None,
            "content": _encoded(rows),
        }
        for (given, patient, order), rows in groups.items()
    ]


def regrouped(turn: Turn, ids: set[str]) -> set[str]:
    """Move the context of patients whose merges have changed. Returns the given ids of their specimens."""
    rechart(turn, ids)
    theirs = (*among(turn.connection, _THEIR_PARTS, ids), *specimens_by(turn.connection, "patient_id", ids))
    return {row.given_id for row in theirs}


def resettle(turn: Turn, given_ids: set[str], configuration: Configuration, usage: Usage) -> None:
    if not given_ids:
        return
    standing = specimens_by(turn.connection, "given_id", given_ids)
    said = among(turn.connection, _PARTS, given_ids)
    if exported := _as_parts(standing, said):
        turn.add(parts, exported)
        said = among(turn.connection, _PARTS, given_ids)
    goes_by, rows, loaded = patients.going_by(turn.connection, (part.patient_id for part in said)), [], []
    for part in said:
        content, who = json.loads(zlib.decompress(part.content)), goes_by.get(part.patient_id, part.patient_id)
        if part.form == _EXPORT:
            own = {"specimen_id": part.given_id, "patient_id": who}
            loaded.append(
                SimpleNamespace(**content | own | {"collected_at": datetime.fromisoformat(content["collected_at"])})
            )
        else:
            own = {"patient_id": who} | ({"status": "X"} if part.cancelled else {})
            rows += [(part.form, Row(**_BLANK | cells | own)) for cells in content]
    new = _specimens(settled(rows, unpacked(loaded), usage, configuration.codes, configuration.settings))
    sent = {(row.specimen_id, row.patient_id) for _, row in rows}
    kept, changed = set(), []
    for specimen, old in with_own_ids(turn.connection, new, standing, merged=True):
        specimen |= {"error": old and old.error, "stored_at": turn.at}
        if (specimen["given_id"], specimen["patient_id"]) not in sent:
            specimen["tests"] = None
        if old and _is_unchanged(specimen, old):
            kept.add(old.id)
        else:
            changed.append(specimen)
    replace(turn, schema.specimens, [old for old in standing if old.id not in kept], changed)


def _as_parts(standing: list[Specimen], said: list[Record]) -> list[dict[str, Any]]:
    """An export's specimens get parts only once something more is said of them, which for most is never."""
    done = {part.given_id for part in said if part.form == _EXPORT}
    return [
        {"given_id": one.given_id, "patient_id": one.patient_id, "form": _EXPORT, "cancelled": False}
        | {
            "content": _encoded(
                {n: one._mapping[n] for n in ("utc_offset", "ward", "results")}
                | {"collected_at": one.collected_at.isoformat()}
            )
        }
        for one in standing
        if one.tests is None and one.given_id not in done
    ]


def _specimens(outcome: Settled) -> list[dict[str, Any]]:
    """Also those without a usable result, since the LIS waits to hear that they were not checked."""
    found: dict[Any, dict[str, Any]] = {
        row["specimen_id"]: row | {"tests": []} for row in packed(outcome.results).iter_rows(named=True)
    }
    owners = dict[tuple[str, str], Any]()
    for test in outcome.tests.with_columns(hours=stored_hours(outcome.tests)).iter_rows(named=True):
        owner = test["given_id"], test["patient_id"]
        # Entries that were left out from the start come last, and under the id as it was given.
        name = test["specimen_id"] if test["numbered"] else owners.get(owner, owner)
        owners[owner] = name
        shared = {key: test[key] for key in ("given_id", "patient_id", "collected_at", "utc_offset", "hours", "ward")}
        specimen = found.setdefault(name, shared | {"results": "", "tests": []})
        specimen["given_id"] = test["given_id"]
        entry = [test["test_code"] or test["analyte"], test["analyte"], test["final"], test["left_out"]]
        specimen["tests"] += [entry] * (entry not in specimen["tests"])
    return list(found.values())


def _is_unchanged(specimen: dict[str, Any], old: Specimen) -> bool:
    same = all(specimen[name] == old._mapping[name] for name in ("patient_id", "collected_at", "ward", "tests"))
    return same and digest(specimen["results"]) == digest(old.results)
