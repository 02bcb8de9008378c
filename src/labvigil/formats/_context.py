"""The optional table of transfusions, dialysis and vital signs."""

from collections.abc import Sequence

import polars as pl

from labvigil.formats._cells import as_text, mapped
from labvigil.formats._columns import roles_of
from labvigil.formats._numbers import parse_numbers
from labvigil.formats._sheets import Sheet, Source, read_sheets
from labvigil.formats._times import parse_times
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT, CONTEXT_KINDS, conform

_KINDS = {name_key(kind): kind for kind in CONTEXT_KINDS}


def read_context(source: Source, settings: Settings) -> pl.DataFrame:
    """The context table. A row that cannot be used stops the reading, since it may be a transfusion."""

    def lacks(header: Sequence[str]) -> str | None:
        found = {"patient_id", "at", "kind"} <= _columns(header).keys()
        return None if found else "a context table needs the columns patient_id, at and kind, and may have value."

    sheets = [sheet for sheet in read_sheets(source, lacks, settings.encoding) if sheet.cells.width]
    return pl.concat(_events(sheet, settings) for sheet in sheets).unique().sort(CONTEXT.names())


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
    cells = sheet.cells.filter(pl.any_horizontal(as_text(sheet.cells[c]).is_not_null() for c in columns.values()))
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
    for name, what in {"patient_id": "a patient", "at": "a time", "kind": f"one of {', '.join(CONTEXT_KINDS)}"}.items():
        if len(bad := events[name].is_null().arg_true()):
            raise InputError(
                f"{sheet.name}: {columns[name]} in data row {bad[0] + 1} is "
                f'"{cells[columns[name]][bad[0]] or ""}", but should be {what}.'
            )
    return conform(events, CONTEXT)
