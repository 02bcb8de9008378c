"""The optional table of transfusions, dialysis and vital signs."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from labvigil.formats._cells import as_text, mapped
from labvigil.formats._columns import roles_of
from labvigil.formats._numbers import parse_numbers
from labvigil.formats._sheets import Sheet, Source, read_blocks
from labvigil.formats._slices import Slice, sliced
from labvigil.formats._times import parse_times
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.shelf import BY_PATIENT, Piece, Shelf, loaded, whole
from labvigil.results.table import CONTEXT, CONTEXT_KINDS, conform
from labvigil.results.workspace import Workspace

_KINDS = {name_key(kind): kind for kind in CONTEXT_KINDS}


def read_context(source: Source, settings: Settings) -> pl.DataFrame:
    """The context table. A row that cannot be used stops the reading, since it may be a transfusion."""
    return (
        pl.concat(loaded(whole(piece)) for piece in shelve_context(source, settings, {}, Workspace()))
        .unique()
        .sort(CONTEXT.names())
    )


def shelve_context(source: Source, settings: Settings, merged: dict[str, str], workspace: Workspace) -> list[Piece]:
    """The same BY_PATIENT, under the ids that merges left. Rows may be repeated."""

    def lacks(header: Sequence[str]) -> str | None:
        found = {"patient_id", "at", "kind"} <= _columns(header).keys()
        return None if found else "a context table needs the columns patient_id, at and kind, and may have value."

    blocks = (block for block in read_blocks(source, lacks, settings.encoding) if block.cells.width)
    slices = sliced(blocks, workspace, lambda _: 0)  # it goes to disk only where the results have
    return workspace.map("Reading the context", partial(_shelved, workspace.shelf, settings, merged), slices)


def _shelved(shelf: Shelf, settings: Settings, merged: dict[str, str], cells: Slice) -> Piece:
    return shelf.put(_events(cells.sheet(), settings).with_columns(pl.col("patient_id").replace(merged)), BY_PATIENT)


def _columns(header: Sequence[str]) -> dict[str, str]:
    roles, keys = roles_of(header, {}), {name_key(name): name for name in header}
    found = {
        "patient_id": roles.get("patient_id"),
        "at": keys.get("at", roles.get("collected_at")),
        "kind": keys.get("kind"),
        "value": roles.get("value"),
    }
    return {name: column for name, column in found.items() if column}


def _events(sheet: Sheet, settings: Settings) -> pl.DataFrame:
    columns = _columns(sheet.cells.columns)
    cells, own = sheet.filled(pl.any_horizontal(as_text(sheet.cells[c]).is_not_null() for c in columns.values()))
    try:
        events = parse_times(cells[columns["at"]], settings.dates, settings.time_zone)[0].with_columns(
            patient_id=as_text(cells[columns["patient_id"]]),
            kind=mapped(as_text(cells[columns["kind"]]), lambda kind: _KINDS.get(name_key(kind))),
        )
        if "value" in columns:
            numbers = parse_numbers(cells[columns["value"]], mark=settings.decimal_mark, spreadsheet=sheet.spreadsheet)
            events = events.with_columns(numbers["value"])
    except InputError as error:
        raise InputError(f"{sheet.name}: {error}") from None
    cells, events = (table.slice(own.start, len(own)) for table in (cells, events))
    for name, what in {"patient_id": "a patient", "at": "a time", "kind": f"one of {', '.join(CONTEXT_KINDS)}"}.items():
        if len(bad := events[name].is_null().arg_true()):
            raise InputError(
                f"{sheet.name}: {columns[name]} in data row {sheet.before + bad[0] + 1} is "
                f'"{cells[columns[name]][bad[0]] or ""}", but should be {what}.'
            )
    return conform(events, CONTEXT)
