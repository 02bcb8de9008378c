"""The messages and resources of one run. Merges and references cross files, so all are gathered first."""

from collections.abc import Iterable, Iterator

import polars as pl

from labvigil.formats._sheets import Sheet
from labvigil.formats.messages._events import events_table
from labvigil.formats.messages._fhir import Fhir
from labvigil.formats.messages._hl7 import read_message
from labvigil.formats.messages._identities import distinct_ids, survivors
from labvigil.formats.messages._resources import Resource, Resources, is_fhir
from labvigil.formats.messages._rows import Event, Merge, Message, Patient, Row
from labvigil.formats.messages._segments import is_hl7, messages_in
from labvigil.formats.messages._tables import as_cells, rows_table
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT, conform
from labvigil.results.wording import counted

_WHO = ["patient_id", "authority"]


class Inbox:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._known = settings, Resources()
        self._tables: list[tuple[str, str, pl.DataFrame]] = []
        self._resources: list[tuple[str, list[Resource]]] = []
        self._events: list[Event] = []
        self._merges: list[Merge] = []
        self._cancelled: list[str] = []

    def take(self, name: str, text: str) -> bool:
        """Keep a file's content, if it is HL7 v2 or FHIR."""
        if is_hl7(text):
            messages = list(messages_in(text))
            rows = self._rows(read_message(message, self._settings.patient_authority) for message in messages)
            self._tables.append((name, counted(len(messages), "HL7 v2 message"), rows_table(rows)))
        elif is_fhir(text):
            self._resources.append((name, self._known.add(name, text)))
        else:
            return False
        return True

    def _rows(self, messages: Iterable[Message]) -> Iterator[Row]:
        for rows, events, merges, cancelled in messages:
            self._events += events
            self._merges += merges
            self._cancelled += cancelled
            yield from rows

    def emptied(self) -> tuple[list[Sheet], pl.DataFrame, dict[str, str], list[str]]:
        """A sheet for each file; the context; the id that each merged patient now goes by; and notes for the user."""
        everything = [resource for _, resources in self._resources for resource in resources]
        fhir, tables = Fhir(self._known, everything, self._settings.patient_authority), list(self._tables)
        for name, resources in self._resources:
            observations = counted(sum(resource.type == "Observation" for resource in resources), "FHIR observation")
            tables.append((name, observations, rows_table(self._rows(map(fhir.read, resources)))))
        seen = [Patient(*who) for *_, table in tables for who in table.select(_WHO).unique().rows()]
        seen += [Patient(*event[:2]) for event in self._events] + [one for merge in self._merges for one in merge]
        ids = distinct_ids(seen, self._settings)
        merged = survivors(((ids[old], ids[new]) for old, new in self._merges), self._settings)
        named = pl.DataFrame(
            [(*who, own) for who, own in ids.items()], dict.fromkeys([*_WHO, "own"], pl.String), orient="row"
        )
        status = pl.when(pl.col("order").is_in(self._cancelled)).then(pl.lit("X")).otherwise("status")
        sheets = []
        for name, what, table in tables:
            table = table.join(named, on=_WHO, maintain_order="left").with_columns(patient_id="own", status=status)
            sheets.append(Sheet(name, as_cells(table.drop("own")), spreadsheet=True, messages=what))
        notes = []
        if apart := sum(own != who.id for who, own in ids.items()):
            notes.append(
                f"{counted(apart, 'patient')} kept apart by the authority that gave out the id, which follows it in "
                "brackets. patient_authority in settings names the one whose ids the exports use."
            )
        if merged:
            notes.append(f"Merges joined the history of {counted(len(merged), 'patient id')} to another's.")
        context = self._context({who: merged.get(own, own) for who, own in ids.items()})
        if context.height:
            notes.append(f"The messages gave {counted(context.height, 'row')} of context.")
        return sheets, context, merged, notes

    def _context(self, ids: dict[Patient, str]) -> pl.DataFrame:
        if not self._events:
            return CONTEXT.to_frame()
        events = [event._replace(patient_id=ids[Patient(*event[:2])]) for event in self._events]
        latest = events_table(events, self._settings).unique(
            ["patient_id", "at", "utc_offset", "kind"], keep="last", maintain_order=True
        )
        return conform(latest.filter(~pl.col("withdrawn")), CONTEXT)
