"""HL7 v2 messages, FHIR resources and plain JSON to rows, which are then read as any export is."""

from labvigil.formats.messages._identities import distinct_ids, survivors
from labvigil.formats.messages._inbox import Inbox
from labvigil.formats.messages._rows import Event, Merge, Message, Patient, Row

__all__ = ["Event", "Inbox", "Merge", "Message", "Patient", "Row", "distinct_ids", "survivors"]
