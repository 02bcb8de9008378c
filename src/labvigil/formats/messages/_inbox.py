"""The messages and resources of one run. Merges and references cross files, so all are gathered first."""

from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl

from labvigil.formats._sheets import Kind, Sheet
from labvigil.formats.messages._events import events_table
from labvigil.formats.messages._fhir import Fhir
from labvigil.formats.messages._hl7 import read_message
from labvigil.formats.messages._identities import distinct_ids, survivors
from labvigil.formats.messages._json import is_fhir
from labvigil.formats.messages._resources import Resources
from labvigil.formats.messages._rows import Event, Merge, Message, Patient, Row
from labvigil.formats.messages._segments import is_hl7, messages_in
from labvigil.formats.messages._tables import as_cells, rows_table
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT, conform
from labvigil.results.wording import counted
from labvigil.results.workspace import Held, Workspace

_WHO = ["patient_id", "authority"]
_RESOURCES_AT_ONCE = 200_000


class Inbox:
    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self._settings, self._workspace, self._known = settings, workspace, Resources(workspace)
        self._files: list[tuple[str, str, list[Held]]] = []
        self._resources: list[tuple[str, range, int]] = []
        self._patients = set[Patient]()
        self._events: list[Event] = []
        self._merges: list[Merge] = []
        self._cancelled: list[str] = []

    def close(self) -> None:
        self._known.close()

    def kind_of(self, start: str) -> Kind | None:
        return "hl7" if is_hl7(start) else "fhir" if is_fhir(start) else None

    def take(self, name: str, kind: Kind, texts: Iterable[str]) -> None:
        if kind == "fhir":
            self._resources.append((name, *self._known.add(name, texts)))
            return
        count, blocks = 0, []
        for text in texts:
            count += len(messages := list(messages_in(text)))
            blocks.append(self._held(read_message(message, self._settings.patient_authority) for message in messages))
        self._files.append((name, counted(count, "HL7 v2 message"), blocks))

    def _held(self, messages: Iterable[Message]) -> Held:
        table = rows_table(self._rows(messages)).with_columns(pl.col(_WHO).fill_null(""))
        self._patients.update(Patient(*who) for who in table.select(_WHO).unique().rows())
        return self._workspace.hold(table, table.height)

    def _rows(self, messages: Iterable[Message]) -> Iterator[Row]:
        for rows, events, merges, cancelled in messages:
            self._events += events
            self._merges += merges
            self._cancelled += cancelled
            yield from rows

    def emptied(self) -> tuple[Iterator[Sheet], pl.DataFrame, dict[str, str], list[str]]:
        """A sheet for each file; the context; the id that each merged patient now goes by; and notes for the user."""
        fhir = Fhir(self._known, self._settings.patient_authority)
        for name, numbers, observations in self._resources:
            starts = range(0, max(len(numbers), 1), _RESOURCES_AT_ONCE)
            blocks = [self._held(fhir.read(numbers[start : start + _RESOURCES_AT_ONCE])) for start in starts]
            self._files.append((name, counted(observations, "FHIR observation"), blocks))
        seen = [*self._patients, *(Patient(*event[:2]) for event in self._events), *chain(*self._merges)]
        ids = distinct_ids(seen, self._settings)
        merged = survivors(((ids[old], ids[new]) for old, new in self._merges), self._settings)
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
        return self._sheets(ids), context, merged, notes

    def _sheets(self, ids: dict[Patient, str]) -> Iterator[Sheet]:
        rows = [(*who, own) for who, own in ids.items()]
        named = pl.DataFrame(rows, dict.fromkeys([*_WHO, "own"], pl.String), orient="row")
        status = pl.when(pl.col("order").is_in(self._cancelled)).then(pl.lit("X")).otherwise("status")
        for name, what, blocks in self._files:
            before = 0
            while blocks:
                table = blocks.pop(0).load()
                if table.height or not (before or blocks):
                    table = table.join(named, on=_WHO, maintain_order="left")
                    cells = as_cells(
                        table.with_columns(patient_id=pl.col("own").replace("", None), status=status).drop("own")
                    )
                    yield Sheet(name, cells, spreadsheet=True, messages=what, before=before)
                before += table.height

    def _context(self, ids: dict[Patient, str]) -> pl.DataFrame:
        if not self._events:
            return CONTEXT.to_frame()
        events = [event._replace(patient_id=ids[Patient(*event[:2])]) for event in self._events]
        latest = events_table(events, self._settings).unique(
            ["patient_id", "at", "utc_offset", "kind"], keep="last", maintain_order=True
        )
        return conform(latest.filter(~pl.col("withdrawn")), CONTEXT)
