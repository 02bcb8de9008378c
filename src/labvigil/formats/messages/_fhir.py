"""The meaning of FHIR R4 resources: an Observation's results, with what its report and specimen add."""

from collections.abc import Iterator
from typing import Any

from labvigil.formats._vocabulary import VITAL_SIGN, not_a_blood_test
from labvigil.formats.messages._events import context_kind, is_denied
from labvigil.formats.messages._json import MOST_NESTING, items, text
from labvigil.formats.messages._resources import Resource, Resources
from labvigil.formats.messages._rows import CONDITIONS, NOT_A_TEST, SPECIMEN_CODES, Event, Merge, Message, Patient, Row

_LOINC, _CATEGORIES = "http://loinc.org", "/observation-category"
_OF_THE_TEST = {"id", "identifier", "code", "valueQuantity", "valueString", "referenceRange", "interpretation", "text"}
_VOID = ("cancelled", "entered-in-error")


class Fhir:
    """Of a patient's ids, that of `authority` is preferred."""

    def __init__(self, known: Resources, authority: str | None) -> None:
        known.link()
        self._known, self._authority = known, authority
        self._patients: dict[int, Patient] = {}
        self._last: tuple[object, dict[str, str]] = None, {}

    def read(self, numbers: range) -> Iterator[Message]:
        return map(self._message, self._known.among(numbers))

    def _message(self, resource: Resource) -> Message:
        message = Message([], [], [], [])
        if resource.type == "Patient":
            message.merges.extend(self._merges(resource))
        elif resource.type == "Procedure":
            message.events.extend(self._treatments(resource))
        elif resource.type == "Observation":
            for row, kind in self._rows(resource):
                message.rows.append(row._replace(left_out=VITAL_SIGN) if kind else row)
                if kind and not is_denied(kind, row.value):
                    void = row.status in _VOID
                    message.events.append(Event(row.patient_id, row.authority, row.collected_at, kind, row.value, void))
        return message

    def _treatments(self, procedure: Resource) -> Iterator[Event]:
        own = procedure.content
        kind, status = context_kind(_codes(own), _words(own, "code")), text(own, "status")
        if kind and status in ("in-progress", "completed", "stopped", "entered-in-error"):
            patient, _ = self._patient(procedure, own.get("subject"))
            at = text(own, "performedDateTime") or text(own, "performedPeriod", "start")
            yield Event(*patient, at, kind, withdrawn=status in _VOID)

    def _merges(self, person: Resource) -> Iterator[Merge]:
        for link in items(person.content, "link"):
            if (kind := text(link, "type")) in ("replaced-by", "replaces"):
                for reference in items(link, "other"):
                    pair = self._identity(person), self._patient(person, reference)[0]
                    yield Merge(*(pair if kind == "replaced-by" else pair[::-1]))

    def _rows(self, observation: Resource) -> Iterator[tuple[Row, str | None]]:
        """One for the Observation, and one for each of its components; with its kind, if it is context."""
        line, own = [observation], observation.content
        while len(line) < MOST_NESTING and (parent := self._known.parent_of(line[-1])):
            line.append(parent)
        # A tube's results mostly come one after another, and differ in nothing else.
        about = {key: item for key, item in own.items() if key not in _OF_THE_TEST}
        place = observation.bundle, observation.holder != observation.number and observation.holder
        if (likeness := (about, place, [one.number for one in line[1:]])) != self._last[0]:
            self._last = likeness, self._shared(line)
        category, components = _other_category(own), items(own, "component")
        for part in (own, *components):
            test = _test(part)
            heading = part is own and not test["value"] and (components or "hasMember" in own)
            kind = context_kind(_codes(part), test["analyte"], vital=category == VITAL_SIGN)
            yield Row(**self._last[1], **test, left_out=category or NOT_A_TEST * bool(heading)), kind

    def _shared(self, line: list[Resource]) -> dict[str, str]:
        """The fields that are not about the test, from an Observation and the panels and report above it."""
        own = line[0].content

        def inherited(*paths: tuple[str, ...]) -> str:
            return next((found for one in line for path in paths if (found := text(one.content, *path))), "")

        def reference(key: str) -> tuple[Resource, Any]:
            """A report with several specimens does not say which is this result's."""
            return next(((one, found[0]) for one in line if len(found := items(one.content, key)) == 1), (line[0], {}))

        (patient, person), tube = self._patient(*reference("subject")), reference("specimen")
        specimen, encounter = (self._content(*link) for link in (tube, reference("encounter")))
        report = line[-1].content if line[-1].type == "DiagnosticReport" else {}
        ids = [
            text(specimen, *path, "value")
            for path in (["identifier"], ["container", "identifier"], ["accessionIdentifier"])
        ]
        ids += [
            text(tube[1], "identifier", "value"),
            _id(tube[1]),
            text(report, "identifier", "value"),
            text(report, "id"),
        ]
        collected = text(specimen, "collection", "collectedDateTime") or text(
            specimen, "collection", "collectedPeriod", "start"
        )
        material = text(specimen, "type", "coding", "code")
        statuses = [text(one.content, "status") for one in line]
        notes = [*items(own, "note", "text"), *items(specimen, "note", "text"), _words(specimen, "condition")]
        notes += [CONDITIONS.get(text(coding, "code")) for coding in items(specimen, "condition", "coding")]
        return {
            "patient_id": patient.id,
            "authority": patient.authority,
            "specimen_id": next(filter(None, ids), ""),
            "collected_at": collected
            or inherited(("effectiveDateTime",), ("effectiveInstant",), ("effectivePeriod", "start")),
            "status": next((status for status in statuses if status in _VOID), statuses[0]),
            "resulted_at": inherited(("issued",), ("meta", "lastUpdated")),
            "ward": text(encounter, "location", "location", "display"),
            "analyser": text(own, "device", "display") or "".join(map(_id, items(own, "device"))),
            "sex": text(person, "gender"),
            "patient_name": ", ".join(filter(None, (text(person, "name", part) for part in ("family", "given"))))
            or text(person, "name", "text"),
            "born_on": text(person, "birthDate"),
            "specimen_type": _words(specimen, "type") or SPECIMEN_CODES.get(material, material),
            "comment": ". ".join(note for note in notes if note and isinstance(note, str)),
        }

    def _content(self, resource: Resource, reference: Any) -> dict[str, Any]:
        return found.content if (found := self._known.followed(resource, reference)) else {}

    def _patient(self, resource: Resource, reference: Any) -> tuple[Patient, dict[str, Any]]:
        if person := self._known.followed(resource, reference):
            return (self._identity(person), person.content) if person.type == "Patient" else (Patient(""), {})
        if number := text(reference, "identifier", "value"):
            return Patient(number, text(reference, "identifier", "system")), {}
        url = text(reference, "reference")
        server, named, _ = url.rpartition("Patient/")
        return Patient(_id(reference) if named or url.startswith("urn:") else "", server), {}

    def _identity(self, person: Resource) -> Patient:
        """By the medical record number, as exports and HL7 have it; failing that, by the resource's id."""
        if person.number not in self._patients:
            ids = items(person.content, "identifier")
            usable = [one for one in ids if text(one, "system") == self._authority]
            usable += [one for one in ids if "MR" in items(one, "type", "coding", "code")]
            usable += ids if len(ids) == 1 else []
            numbers = (Patient(text(one, "value"), text(one, "system")) for one in usable if text(one, "value"))
            # The id of a contained patient means nothing outside its container.
            own = text(person.content, "id") if person.holder == person.number else ""
            self._patients[person.number] = next(numbers, Patient(own))
        return self._patients[person.number]


def _id(reference: Any) -> str:
    url = text(reference, "reference").partition("/_history/")[0]
    return "" if url.startswith("#") else url.removeprefix("urn:uuid:").rpartition("/")[2]


def _words(item: Any, key: str) -> str:
    return text(item, key, "text") or text(item, key, "coding", "display")


def _codes(item: Any) -> list[str]:
    return [text(coding, "code") for coding in items(item, "code", "coding")]


def _other_category(observation: dict[str, Any]) -> str:
    """The reason to leave it out, if it has a category and that is not the laboratory."""
    codings = items(observation, "category", "coding")
    codes = {text(coding, "code") for coding in codings if text(coding, "system").endswith(_CATEGORIES)}
    return "" if not codes or "laboratory" in codes else VITAL_SIGN if "vital-signs" in codes else NOT_A_TEST


def _test(part: Any) -> dict[str, str]:
    codings = items(part, "code", "coding")
    formal: Any = next((coding for coding in codings if text(coding, "system") == _LOINC), {})
    # A short name such as "Glucose" may not say that it is urine.
    name = text(formal, "display") if not_a_blood_test(text(formal, "display")) else _words(part, "code")
    number = text(part, "valueQuantity", "value") or text(part, "valueInteger")
    words = text(part, "valueString") or _words(part, "valueCodeableConcept") or _words(part, "dataAbsentReason")
    return {
        "test_code": text(part, "code", "coding", "code"),
        "loinc": text(formal, "code"),
        "analyte": name,
        "value": text(part, "valueQuantity", "comparator") + number if number else words,
        "unit": text(part, "valueQuantity", "code") or text(part, "valueQuantity", "unit"),
    }
