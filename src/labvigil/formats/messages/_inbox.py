"""The messages and resources of one run. Merges and references cross files, so all are gathered first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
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
from labvigil.results.shelf import Shelf
from labvigil.results.table import CONTEXT, conform
from labvigil.results.wording import counted
from labvigil.results.workspace import Held, Workspace

_WHO = ["patient_id", "authority"]
_RESOURCES_AT_ONCE = 200_000
_LENGTH_OF_A_RESULT = 80  # characters of HL7


@dataclass(frozen=True)
class _Block:
    """Some messages, read."""

    rows: Held
    patients: set[Patient]
    rest: Message  # without the rows

    @classmethod
    def of(cls, messages: Iterable[Message], shelf: Shelf) -> _Block:
        rest = Message([], [], [], [])

        def rows() -> Iterator[Row]:
            for message in messages:
                rest.events.extend(message.events)
                rest.merges.extend(message.merges)
                rest.cancelled.extend(message.cancelled)
                yield from message.rows

        table = rows_table(rows()).with_columns(pl.col(_WHO).fill_null(""))
        return cls(Held(shelf.put(table).content), {Patient(*who) for who in table[_WHO].unique().rows()}, rest)


def _from_hl7(shelf: Shelf, authority: str | None, unread: Held) -> _Block:
    return _Block.of((read_message(message, authority) for message in unread.load()["message"]), shelf)


class Inbox:
    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self._settings, self._workspace, self._known = settings, workspace, Resources(workspace)
        self._files: list[tuple[str, str, list[Held]]] = []
        self._resources: list[tuple[str, range, int]] = []
        self._hl7: list[tuple[str, list[tuple[int, Held]]]] = []  # each block with its count of messages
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
        blocks = []
        for text in texts:
            block = pl.DataFrame({"message": list(messages_in(text))}, {"message": pl.String})
            blocks.append((block.height, self._workspace.hold(block, len(text) // _LENGTH_OF_A_RESULT)))
        self._hl7.append((name, blocks))

    def _kept(self, block: _Block) -> Held:
        self._patients |= block.patients
        self._events += block.rest.events
        self._merges += block.rest.merges
        self._cancelled += block.rest.cancelled
        return block.rows

    def _read_hl7(self) -> None:
        workspace, unread = self._workspace, [held for _, blocks in self._hl7 for _, held in blocks]
        work = partial(_from_hl7, workspace.shelf, self._settings.patient_authority)
        read = iter(workspace.share_out("Reading messages", work, unread))
        for name, blocks in self._hl7:
            what = counted(sum(count for count, _ in blocks), "HL7 v2 message")
            self._files.append((name, what, [self._kept(next(read)) for _ in blocks]))
        self._hl7.clear()

    def _read_fhir(self) -> None:
        fhir, shelf = Fhir(self._known, self._settings.patient_authority), self._workspace.shelf
        for name, numbers, observations in self._resources:
            starts = range(0, max(len(numbers), 1), _RESOURCES_AT_ONCE)
            blocks = (_Block.of(fhir.read(numbers[start : start + _RESOURCES_AT_ONCE]), shelf) for start in starts)
            self._files.append((name, counted(observations, "FHIR observation"), list(map(self._kept, blocks))))

    def emptied(self) -> tuple[Iterator[Sheet], pl.DataFrame, dict[str, str], list[str]]:
        """A sheet for each file; the context; the id that each merged patient now goes by; and notes for the user."""
        self._read_hl7()
        self._read_fhir()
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
