"""HL7 v2 to send: acknowledgements, reports, and a table's rows as an LIS would send them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from itertools import groupby
from secrets import token_hex
from typing import Any

import polars as pl

from labvigil.formats.messages._rows import OWN_CODES
from labvigil.formats.messages._segments import Segment, is_hl7, messages_in, segments_of
from labvigil.results.table import INTERFERENCES

Fields = Mapping[int, Any]  # by HL7's own numbers; a tuple is a field's components
_VERSION = "2.5.1"
_ESCAPES = {"|": "F", "^": "S", "~": "R", "\\": "E", "&": "T"}
_HEAD = 2**14  # characters, within which a header ends
_YEAR = timedelta(days=365.25)


def escaped(value: Any) -> str:
    r"""
    >>> print(escaped(("10^9/L", "one\rOBX|2")))
    10\S\9/L^one\X0D\OBX\F\2
    """
    if isinstance(value, tuple):
        return "^".join(map(escaped, value)).rstrip("^")
    if isinstance(value, datetime):
        return value.strftime("%Y%m%d%H%M%S%z")
    text = "" if value is None else str(value)
    return re.sub(r"[|^~\\&\x00-\x1f]", lambda mark: f"\\{_ESCAPES.get(mark[0]) or f'X{ord(mark[0]):02X}'}\\", text)


def segment(name: str, fields: Fields) -> str:
    start, first = ("MSH|^~\\&", 3) if name == "MSH" else (name, 1)
    return (
        "|".join([start, *(escaped(fields.get(place)) for place in range(first, max(fields) + 1))]).rstrip("|") + "\r"
    )


def _header(kind: tuple[str, ...], control_id: str, now: datetime, more: Fields) -> str:
    fields = {3: OWN_CODES, 7: now, 9: kind, 10: control_id, 11: "P", 12: _VERSION, 18: "UNICODE UTF-8"}
    return segment("MSH", {**fields, **more})


def _opening(body: bytes) -> dict[str, Segment]:
    text = body[:_HEAD].decode(errors="replace")
    message = next(messages_in(text), None) if is_hl7(text) else None
    return {part.name: part for part in reversed(segments_of(message or "MSH|^~\\&|"))}


def acknowledgement(body: bytes, now: datetime, refusal: str | None = None) -> str:
    """For a message that is now stored. A sender that asks for commit acknowledgements in MSH-15 gets one."""
    sent = _opening(body)["MSH"]
    code = ("C" if sent.text(15) in ("AL", "SU", "ER") else "A") + ("E" if refusal else "A")
    back = {5: sent.text(3), 6: sent.text(4), 11: sent.text(11) or "P", 12: sent.text(12) or _VERSION}
    reply = _header(("ACK", sent.text(9, 2), "ACK"), token_hex(8), now, back)
    reply += segment("MSA", {1: code, 2: sent.text(10), 3: (refusal or "")[:80]})
    return (
        reply + segment("ERR", {3: ("207", "Application error", "HL70357"), 4: "E", 8: refusal}) if refusal else reply
    )


def acknowledged(body: bytes) -> tuple[str, str, str]:
    """An acknowledgement's code, the control id that it answers, and its text. Empty if it is not one."""
    answer = _opening(body).get("MSA")
    return (answer.text(1), answer.text(2), answer.text(3)) if answer else ("", "", "")


def report(
    kind: str,
    control_id: str,
    now: datetime,
    receiver: tuple[str, str],
    items: Mapping[str, Any],
    specimen: tuple[tuple[str, ...], str, datetime] | None = None,
) -> str:
    """An ORU^R01 with an OBX for each item, or for each member of one that is a list.

    `specimen` is the patient's id with its authority, the specimen's id, and when it was collected.
    """
    patient, specimen_id, at = specimen or ((), control_id, now)
    parts = [_header(("ORU", "R01", "ORU_R01"), control_id, now, dict(enumerate(receiver, 5)))]
    if patient:
        parts.append(segment("PID", {1: 1, 3: (patient[0], "", "", patient[1])}))
    parts.append(segment("OBR", {1: 1, 3: specimen_id, 4: _code(kind), 7: at, 22: now, 25: "F"}))
    observations = [
        (name, place if isinstance(item, list) else None, value)
        for name, item in items.items()
        for place, value in enumerate(item if isinstance(item, list) else [item], 1)
        if value is not None
    ]
    for number, (name, place, value) in enumerate(observations, 1):
        numeric = isinstance(value, int | float) and not isinstance(value, bool)
        written = f"{value:.9f}".rstrip("0").rstrip(".") if numeric else {True: "Y", False: "N"}.get(value, value)
        parts.append(
            segment("OBX", {1: number, 2: "NM" if numeric else "ST", 3: _code(name), 4: place, 5: written, 11: "F"})
        )
    return "".join(parts)


def _code(name: str) -> tuple[str, str, str]:
    return f"{OWN_CODES}_{name.upper()}", name.replace("_", " ").capitalize(), "L"


def _moment(at: datetime, offset: int | None) -> datetime:
    return at if offset is None else at.replace(tzinfo=timezone(timedelta(minutes=offset)))


def result_messages(results: pl.DataFrame, status: str = "P") -> Iterator[str]:
    """An ORU^R01 for each run of one specimen's rows. An age becomes a date of birth."""
    for specimen_id, group in groupby(results.iter_rows(named=True), lambda row: row["specimen_id"]):
        rows = list(group)
        first = rows[0]
        at = _moment(first["collected_at"], first["utc_offset"])
        resulted = _moment(first["resulted_at"] or first["collected_at"], first["utc_offset"])
        born = None if first["age"] is None else (at - first["age"] * _YEAR).strftime("%Y%m%d")
        blank = {"test_code": None, "comparator": None, "unit": None}
        indices = [
            first | blank | {"analyte": f"{name} index", "value": index}
            for name in INTERFERENCES
            if (index := first[f"{name}_index"]) is not None
        ]
        yield "".join(
            [
                _header(("ORU", "R01", "ORU_R01"), specimen_id, resulted, {3: "LIS"}),
                segment("PID", {1: 1, 3: first["patient_id"], 7: born, 8: first["sex"]}),
                segment("PV1", {1: 1, 2: "U", 3: first["ward"]}),
                segment("OBR", {1: 1, 3: specimen_id, 4: "PANEL", 7: at, 15: first["specimen_type"], 22: resulted}),
                segment("NTE", {1: 1, 3: first["interference"]}) if first["interference"] else "",
                *_observations([*rows, *indices], status),
            ]
        )


def _observations(rows: Iterable[dict[str, Any]], status: str) -> Iterator[str]:
    for number, row in enumerate(rows, 1):
        value = {2: "SN", 5: (row["comparator"], row["value"])} if row["comparator"] else {2: "NM", 5: row["value"]}
        test = row["test_code"] or row["analyte"], row["analyte"]
        yield segment("OBX", {1: number, 3: test, 6: row["unit"], 11: status, 18: row["analyser"], **value})


def context_messages(context: pl.DataFrame) -> Iterator[str]:
    """An ORU^R01 for each run of one patient's rows."""
    for patient, group in groupby(context.iter_rows(named=True), lambda row: row["patient_id"]):
        rows = [row | {"at": _moment(row["at"], row["utc_offset"])} for row in group]
        parts = [
            _header(("ORU", "R01", "ORU_R01"), escaped(rows[0]["at"])[:14], rows[0]["at"], {3: "CHART"}),
            segment("PID", {1: 1, 3: patient}),
            segment("OBR", {1: 1, 4: "CHART"}),
        ]
        for number, row in enumerate(rows, 1):
            value = {2: "ST", 5: "given"} if row["value"] is None else {2: "NM", 5: row["value"]}
            parts.append(segment("OBX", {1: number, 3: row["kind"], 11: "F", 14: row["at"], **value}))
        yield "".join(parts)
