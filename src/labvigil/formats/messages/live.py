"""One message as it arrives: what it says, or why it cannot be used."""

import hashlib
import re
from contextlib import closing
from datetime import datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from labvigil.formats import _vocabulary as words
from labvigil.formats._specimens import MIXED_CLOCKS, TIME_IN_AN_ID
from labvigil.formats.messages._fhir import Fhir
from labvigil.formats.messages._hl7 import read_message
from labvigil.formats.messages._resources import Resources
from labvigil.formats.messages._rows import Event, Message, Row
from labvigil.formats.messages._segments import is_hl7, messages_in
from labvigil.formats.messages.plain import read_submission
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings, decode
from labvigil.results.table import TREATMENTS
from labvigil.results.workspace import Workspace

Form = Literal["hl7", "fhir", "json"]
MOST_BYTES, MOST_ROWS, LONGEST_NAME = 16 * 2**20, 20_000, 200
_MOST_SEGMENTS = 5 * MOST_ROWS
_AHEAD = timedelta(days=7)
_YEARS = range(1800, 3000)
_NO_TIME = "A result has no collection time"
_WHERE = {
    "hl7": ("PID-3", "SPM-17, OBR-7 or OBX-14"),
    "fhir": ("subject", "the Specimen's collectedDateTime or effectiveDateTime"),
    "json": ("patient_id", "collected_at"),
}


def fingerprint(form: Form, body: bytes) -> str:
    """The same for a message that is sent again, for which an HL7 sender may set a new time in MSH-7."""
    if form == "hl7":
        body = re.sub(rb"^(\s*MSH(.)(?:.*?\2){5})[\d.+-]*", rb"\1", body[:1000]) + body[1000:]
    return hashlib.sha256(form.encode() + body.strip()).hexdigest()


def understood(form: Form, body: bytes, settings: Settings) -> Message:
    """The results of patients' specimens, each with a specimen id and times in ISO 8601; context; and merges."""
    rows, events, merges, cancelled = _parsed(form, decode(body, settings.encoding), settings.patient_authority)
    if len(rows) + len(events) + len(merges) > MOST_ROWS:
        raise InputError(f"It holds over {MOST_ROWS:,} results. Send them in several messages, or use labvigil load.")
    rows = [row for row in rows if not row.left_out and not _is_control(row, settings)]
    placed = [_placed(row, form, settings) for row in rows]
    message = Message(placed, [_timed(event) for event in events if event.patient_id], merges, cancelled)
    _check_text(message)
    return message


def check_clock(message: Message, settings: Settings, offsets: bool | None) -> None:
    """Without the site's zone, either all of a stream's times state their offset from UTC, or none does."""
    times = {row.collected_at for row in message.rows} | {event.at for event in message.events}
    stated = {bool(datetime.fromisoformat(time).tzinfo) for time in times} | {offsets} - {None}
    if len(stated) > 1 and not settings.time_zone:
        raise InputError(f"{MIXED_CLOCKS} Then restart the service, and run labvigil admin read-again.")


def check_past(message: Message, settings: Settings, now: datetime) -> None:
    """A mistyped year would stay the patient's latest result, and the analyser's, for years."""
    latest = max((row.collected_at for row in message.rows), default="")
    if latest[:10] > f"{now + _AHEAD:%Y-%m-%d}" and settings.real_dates is not False:
        raise InputError(
            f"A collection time, {latest}, is in the future. If dates are shifted, set real_dates = false."
        )


def _parsed(form: Form, text: str, authority: str | None) -> Message:
    if form == "json":
        return read_submission(text)
    if form == "fhir":
        with closing(Resources(Workspace())) as known:
            if not (numbers := known.add("The body", [text])[0]):
                raise InputError("It holds no Observation, Procedure or Patient.")
            return Message.joined(Fhir(known, authority).read(numbers))
    if text.count("\r") + text.count("\n") > _MOST_SEGMENTS:
        raise InputError(f"It has over {_MOST_SEGMENTS:,} segments. Send them in several messages.")
    if not is_hl7(text) or not (messages := list(messages_in(text + "\r"))):  # its frame shows that it is whole
        raise InputError("It is not an HL7 v2 message: it does not start with an MSH segment.")
    return Message.joined(read_message(message, authority) for message in messages)


def _is_control(row: Row, settings: Settings) -> bool:
    return row.patient_id in settings.control_patients or any(
        map(words.is_control, (row.patient_id, row.specimen_type))
    )


def _time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.year in _YEARS else None


def _standard(text: str) -> str:
    return time.isoformat() if (time := _time(text)) else ""


def _placed(row: Row, form: Form, settings: Settings) -> Row:
    if not row.patient_id:
        raise InputError(f"A result has no patient id. Give it in {_WHERE[form][0]}.")
    if not (collected := _time(row.collected_at)):
        fault = f'The collection time "{row.collected_at[:40]}" cannot be read' if row.collected_at else _NO_TIME
        raise InputError(f"{fault}. Give it in {_WHERE[form][1]}.")
    local = collected.astimezone(ZoneInfo(settings.time_zone)) if settings.time_zone and collected.tzinfo else collected
    return row._replace(
        specimen_id=row.specimen_id or f"{row.patient_id}@{local.strftime(TIME_IN_AN_ID)}",
        collected_at=collected.isoformat(),
        resulted_at=_standard(row.resulted_at),
        born_on=_standard(row.born_on),
    )


def _timed(event: Event) -> Event:
    if not (at := _standard(event.at)):
        what = event.kind if event.kind in TREATMENTS else "vital sign"
        raise InputError(f'The time of a {what}, "{event.at[:40]}", cannot be read.')
    return event._replace(at=at)


def _check_text(message: Message) -> None:
    names = [name for row in message.rows for name in (*row[:3], row.ward, row.analyser, row.patient_name)]
    names += [name for event in message.events for name in event[:2]]
    names += [name for merge in message.merges for patient in merge for name in patient]
    if any(len(name) > LONGEST_NAME for name in names):
        raise InputError(f"An id, or the name of a patient, ward or analyser, is over {LONGEST_NAME} characters long.")
    text = "".join(
        [*names, *(cell for row in message.rows for cell in row), *(event.value for event in message.events)]
    )
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError("Its text holds a NUL, or half of a UTF-16 character.")
