"""The product's own JSON form of a message: the two tables' columns, for senders that have neither HL7 nor FHIR."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, ValidationError

from labvigil.formats.messages._rows import Event, Merge, Message, Patient, Row
from labvigil.results.errors import InputError

_Id = Annotated[str, Field(min_length=1)]
_Time = Annotated[
    str, Field(pattern=r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d", description="ISO 8601", examples=["2026-03-14T08:30:00"])
]
_MOST_PROBLEMS = 3


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )


class Result(_Part):
    patient_id: _Id
    specimen_id: str | None = None
    collected_at: _Time
    analyte: _Id
    value: StrictFloat | str | None = Field(description='A number, or text as reported, such as "<0.01".')
    unit: str | None = None
    comparator: Literal["<", "<=", ">", ">="] | None = None
    status: Literal["preliminary", "final", "corrected", "withdrawn"] | None = None
    resulted_at: _Time | None = None
    test_code: str | None = None
    loinc: str | None = None
    ward: str | None = None
    analyser: str | None = None
    sex: str | None = None
    age: Annotated[float, Field(ge=0)] | None = Field(None, description="In years.")
    born_on: date | None = None
    specimen_type: str | None = None
    comment: str | None = None
    patient_name: str | None = None


class ContextRow(_Part):
    patient_id: _Id
    at: _Time
    kind: Literal["transfusion", "dialysis", "spo2", "arterial_map", "fio2"]
    value: float | None = None
    withdrawn: bool = False


class PatientMerge(_Part):
    old_patient_id: _Id
    new_patient_id: _Id


class Submission(_Part):
    results: list[Result] = []
    context: list[ContextRow] = []
    merges: list[PatientMerge] = []


def read_submission(text: str) -> Message:
    try:
        given = Submission.model_validate_json(text)
    except ValidationError as error:
        raise InputError(" ".join(map(_in_words, error.errors()[:_MOST_PROBLEMS]))) from None
    return Message(
        [_row(result) for result in given.results],
        [Event(row.patient_id, "", row.at, row.kind, _text(row.value), row.withdrawn) for row in given.context],
        [Merge(Patient(merge.old_patient_id), Patient(merge.new_patient_id)) for merge in given.merges],
        [],
    )


def _in_words(problem: Mapping[str, Any]) -> str:
    wanted = "Write the time as 2026-03-14T08:30" if problem["type"] == "string_pattern_mismatch" else problem["msg"]
    return f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {wanted}."


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _row(result: Result) -> Row:
    fields = {name: _text(getattr(result, name, None)) for name in Row._fields}
    return Row(**fields | {"value": _text(result.comparator) + fields["value"]})
