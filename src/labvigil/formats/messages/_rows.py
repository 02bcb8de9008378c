"""What HL7 and FHIR have in common: results and context as text, and patients who turn out to be one."""

from collections.abc import Iterable
from typing import NamedTuple

NOT_A_TEST = "not a laboratory test"
OWN_CODES = "LABVIGIL"  # starts the codes of a verdict, which an LIS may well send back among the results
CONDITIONS = {"HEM": "haemolysed", "ICT": "icteric", "LIP": "lipaemic"}  # of a specimen, by their codes
# SNOMED CT, for specimen types that come without words.
SPECIMEN_CODES = {
    "119297000": "blood",
    "258580003": "whole blood",
    "119364003": "serum",
    "119361006": "plasma",
    "122552005": "arterial blood",
    "122555007": "venous blood",
    "122554006": "capillary blood",
    "122575003": "urine",
}


class Patient(NamedTuple):
    id: str
    authority: str = ""  # which gave out the id


class Merge(NamedTuple):
    old: Patient
    new: Patient


class Row(NamedTuple):
    """One result. The fields are named after the roles of an export's columns, and are empty where unknown."""

    patient_id: str
    authority: str
    specimen_id: str
    collected_at: str
    test_code: str
    loinc: str
    analyte: str
    value: str
    unit: str
    status: str
    resulted_at: str
    ward: str
    analyser: str
    sex: str
    born_on: str
    specimen_type: str
    comment: str
    left_out: str
    order: str = ""  # by which a later message can cancel it
    patient_name: str = ""
    age: str = ""


class Event(NamedTuple):
    """A row of the context table, as text."""

    patient_id: str
    authority: str
    at: str
    kind: str
    value: str = ""
    withdrawn: bool = False


class Message(NamedTuple):
    rows: list[Row]
    events: list[Event]
    merges: list[Merge]
    cancelled: list[str]  # orders

    @classmethod
    def joined(cls, messages: Iterable[Message]) -> Message:
        return cls(*([*part for part in parts] for parts in zip(cls([], [], [], []), *messages, strict=True)))
