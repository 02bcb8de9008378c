"""The meaning of an HL7 v2 message: the results of an ORU or OUL, the merges of an ADT, and the context in any."""

import re
from dataclasses import dataclass, field

from labvigil.formats._vocabulary import VITAL_SIGN, is_withdrawn
from labvigil.formats.messages._events import context_kind, is_denied, may_be_red_cells
from labvigil.formats.messages._rows import (
    CONDITIONS,
    NOT_A_TEST,
    OWN_CODES,
    SPECIMEN_CODES,
    Event,
    Merge,
    Message,
    Patient,
    Row,
)
from labvigil.formats.messages._segments import Segment, segments_of

CUT_SHORT = "message cut short"
_MERGES = {"A18", "A30", "A34", "A36", "A40", "A47"}
_SPECIMEN_FIRST = {"R21", "R22", "R23"}  # OUL messages, in which the orders follow their specimen
_CONTROLS = {"B", "C", "E", "F", "O", "Q", "V"}  # roles in HL7 table 0369: control, calibration and proficiency
_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d(?:\.\d+)?)?([-+]\d{4})?")
_ABSENT = Segment({"segment_name": ""}, {})


@dataclass
class _Visit:
    person: Segment
    ward: str = ""


@dataclass
class _Order:
    visit: _Visit
    request: Segment = _ABSENT
    specimens: list[Segment] = field(default_factory=list)
    container: Segment = _ABSENT
    notes: list[str] = field(default_factory=list)
    results: list[tuple[Segment, list[str]]] = field(default_factory=list)  # each with its notes


def read_message(message: str, authority: str | None) -> Message:
    """A row for every OBX, whether or not it is usable. Of a patient's ids, that of `authority` is preferred."""
    header, *segments = segments_of(message)
    sent = _time(header.text(7), "")
    zone = "".join(re.findall(r"[-+]\d{4}$", sent))
    orders = _orders(header, segments)
    rows = [row for order in orders for row in _rows(order, sent, zone, authority)]
    observations, events = (result for order in orders for result, _ in order.results), []
    if segments and segments[-1].name == "OBX" and not segments[-1].text(11) and message[-1] not in "\r\n\x1c":
        rows[-1] = rows[-1]._replace(left_out=CUT_SHORT)  # "14" may be all that is left of "140"
    for place, (row, result) in enumerate(zip(rows, observations, strict=True)):
        if row.left_out != CUT_SHORT and (kind := context_kind((row.test_code, row.loinc), row.analyte)):
            rows[place] = row._replace(left_out=VITAL_SIGN)
            if not is_denied(kind, row.value):
                at = _time(result.text(14), zone) or row.collected_at
                events.append(Event(row.patient_id, row.authority, at, kind, row.value, is_withdrawn(row.status)))
    if header.text(9) not in ("ORU", "OUL"):
        rows = [row._replace(left_out=NOT_A_TEST) for row in rows]
        events += _transfusions(segments, zone, authority)
    event = header.text(9, 2) or next((segment.text(1) for segment in segments if segment.name == "EVN"), "")
    cancelled = [_order_key(order, authority) for order in orders if order.request.text(25) == "X"]
    return Message(rows, events, _merges(segments, authority) if event in _MERGES else [], cancelled)


def _orders(header: Segment, segments: list[Segment]) -> list[_Order]:
    specimen_first = header.text(9) == "OUL" and header.text(9, 2) in _SPECIMEN_FIRST
    orders, notes = [_Order(_Visit(_ABSENT))], list[str]()
    for segment in segments:
        order = orders[-1]
        match segment.name:
            case "PID":
                orders.append(_Order(_Visit(segment)))
                notes = []  # a note on the patient is not about a specimen
            case "PV1":
                order.visit.ward = segment.text(3)
            case "SPM" if specimen_first:
                orders.append(_Order(order.visit, specimens=[segment]))
            case "SPM":
                order.specimens.append(segment)
            case "SAC" if specimen_first:
                orders.append(_Order(order.visit, specimens=order.specimens, container=segment))
            case "OBR":
                shared = (order.specimens, order.container) if specimen_first else ([], _ABSENT)
                orders.append(_Order(order.visit, segment, *shared, notes := []))
            case "OBX":
                order.results.append((segment, notes := []))
            case "NTE":
                notes += [segment.text(3, repeat=repeat) for repeat in segment.repeats(3)]
    return [order for order in orders if order.results or order.request.text(25) == "X"]


def _order_key(order: _Order, authority: str | None) -> str:
    """Several orders may share a number, and a number may be used again for another patient."""
    request = order.request
    number = request.text(3) or request.text(2) or request.text(7)
    return repr((_patient(order.visit.person, 3, authority), number, request.text(4)))


def _rows(order: _Order, sent: str, zone: str, authority: str | None) -> list[Row]:
    person, request, container, rows = order.visit.person, order.request, order.container, []
    patient = _patient(person, 3, authority) or _patient(person, 2, authority) or Patient("")
    reported, born = _time(request.text(22), zone) or sent, _time(person.text(7)[:8], "")
    requested_id, requested_at = request.text(3) or request.text(2), _time(request.text(7), zone)
    tubes = [_Tube.of(specimen, zone) for specimen in order.specimens]
    key, source = _order_key(order, authority), request.text(15, 1, 2) or request.text(15)
    name = ", ".join(filter(None, (person.text(5), person.text(5, 2))))
    for result, notes in order.results:
        named = result.text(33, 2) or result.text(33)
        tube = next((tube for tube in tubes if named and tube.id == named), None) or _Tube.shared_by(tubes)
        codes = {result.text(3, place + 2).upper(): result.text(3, place) for place in (4, 1)}
        rows.append(
            Row(
                *patient,
                specimen_id=tube.id or container.text(3) or container.text(2) or requested_id or named,
                collected_at=tube.collected_at or requested_at or _time(result.text(14), zone),
                test_code=result.text(3) or result.text(3, 4),
                loinc=codes.get("LN") or codes.get("LOINC", ""),
                analyte=result.text(3, 2) or result.text(3, 5) or result.text(3),
                value=_value(result),
                unit=result.text(6) or result.text(6, 2),
                status=result.text(11),
                order=key,
                resulted_at=reported,
                ward=order.visit.ward,
                analyser=result.text(18),
                sex=person.text(8),
                born_on=born,
                specimen_type=tube.type or source,
                comment=". ".join(filter(None, [*order.notes, *notes, tube.condition])),
                left_out=VITAL_SIGN if "MDC" in codes else NOT_A_TEST * _is_no_result(result),
                patient_name=name,
            )
        )
    return rows


@dataclass(frozen=True)
class _Tube:
    id: str = ""
    collected_at: str = ""
    type: str = ""
    condition: str = ""

    @classmethod
    def of(cls, specimen: Segment, zone: str) -> _Tube:
        code = specimen.text(4)
        kind = specimen.text(4, 2) or specimen.text(4, 5) or SPECIMEN_CODES.get(code, code)
        states = ((specimen.text(24, repeat=n), specimen.text(24, 2, repeat=n)) for n in specimen.repeats(24))
        return cls(
            specimen.text(2, 2) or specimen.text(2) or specimen.text(30),
            _time(specimen.text(17), zone),
            "control" if specimen.text(11) in _CONTROLS else kind,
            ". ".join(CONDITIONS.get(state, words) for state, words in states),
        )

    @classmethod
    def shared_by(cls, tubes: list[_Tube]) -> _Tube:
        """What is known of a result that could be from any of its order's specimens."""
        if len(tubes) < 2:
            return tubes[0] if tubes else _NO_TUBE
        known = zip(*(vars(tube).values() for tube in tubes), strict=True)
        return cls(*(values[0] if len(set(values)) == 1 else "" for values in known))


_NO_TUBE = _Tube()


def _is_no_result(result: Segment) -> bool:
    """The answer to a question that was asked with the order, or part of a verdict."""
    return result.text(11) == "O" or result.text(29) == "QST" or result.text(3).startswith(OWN_CODES)


def _value(result: Segment) -> str:
    """Text that reads as a number only if the result is one."""
    kind, first = result.text(2), result.text(5)
    if kind in ("ED", "RP"):
        return ""
    if len(result.repeats(5)) > 1:
        return "several values"
    if kind == "SN":
        return "".join([first, *(result.text(5, component) for component in (2, 3, 4))])
    if kind in ("NM", "ST"):
        return first
    words = result.text(5, 2) or first
    return f"typed {kind}" if re.match(r"[-+<>=≤≥.\s]*\d(?!\+)", words) else words  # such as a date or a code


def _time(text: str, zone: str) -> str:
    """
    >>> _time("2026031408", "-0500"), _time("20260314083015.5+0100", "-0500")
    ('2026-03-14 08:00:00-0500', '2026-03-14 08:30:15.5+0100')
    """
    if not (found := _TIME.fullmatch(text.replace(" ", ""))):
        return text
    year, month, day, hour, minute, second, _ = found.groups("00")
    return f"{year}-{month}-{day} {hour}:{minute}:{second}{found[7] or zone}"


def _patient(segment: Segment, place: int, authority: str | None) -> Patient | None:
    def rank(repeat: int) -> tuple[bool, bool]:
        return ids[repeat].authority != authority, segment.text(place, 5, repeat=repeat) not in ("MR", "MRN")

    ids = {
        repeat: Patient(number, segment.text(place, 4, 1, repeat) or segment.text(place, 4, 2, repeat))
        for repeat in segment.repeats(place)
        if (number := segment.text(place, repeat=repeat))
    }
    return ids[min(ids, key=rank)] if ids else None


def _transfusions(segments: list[Segment], zone: str, authority: str | None) -> list[Event]:
    """The units that a BTS message reports as transfused, with or without a reaction."""
    events, patient = [], None
    for unit in segments:
        if unit.name == "PID":
            patient = _patient(unit, 3, authority)
        elif unit.name == "BTX" and patient and unit.text(11) in ("TX", "TR"):
            at, commercial = _time(unit.text(16) or unit.text(13), zone), unit.text(5)
            if may_be_red_cells(unit.text(3, 2) or unit.text(3)) and not commercial:
                events.append(Event(*patient, at, "transfusion", withdrawn=is_withdrawn(unit.text(12))))
    return events


def _merges(segments: list[Segment], authority: str | None) -> list[Merge]:
    merges, new = [], None
    for segment in segments:
        if segment.name == "PID":
            new = _patient(segment, 3, authority)
        elif segment.name == "MRG" and new and (old := _patient(segment, 1, new.authority)):
            merges.append(Merge(Patient(old.id, old.authority or new.authority), new))
    return merges
