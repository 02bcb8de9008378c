"""A table with one column per analyte, to one row per result."""

import re
from collections.abc import Mapping

import polars as pl

from labvigil.formats import _vocabulary as words
from labvigil.formats._cells import as_text
from labvigil.formats._columns import is_bookkeeping, split_unit
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.settings import Role, Settings
from labvigil.results.units import parse_unit


def unpivoted(cells: pl.DataFrame, roles: Mapping[Role, str], settings: Settings) -> tuple[list[str], pl.DataFrame]:
    """The columns that hold tests, and their filled cells with the `row` of each."""
    others = [column for column in cells.columns if column not in roles.values()]
    unit_columns = {name_key(m[1]): c for c in others if (m := re.fullmatch(r"(?i)(.+?)[\W_]+(units?|uom)\W*", c))}
    first = {column: str(cells[column][0] or "").strip("()[]") for column in others}
    undated = not re.search(r"\d", str(cells[roles["collected_at"]][0] or ""))
    units_row = undated and any(parse_unit(unit) and not unit.isdigit() for unit in first.values())
    named, used, parts = {name_key(test) for test in settings.tests}, [], []
    for column in others:
        (test, unit), values = split_unit(column), as_text(cells[column])
        known = settings.catalogue.find(test) or words.descriptor(test) or name_key(test) in named
        if known or (_mostly_numbers(values) and not is_bookkeeping(column)):
            beside = unit_columns.get(name_key(test))
            unit = unit or (first[column] or None if units_row else None)
            part = values.to_frame("value").with_columns(
                analyte=pl.lit(test), unit=as_text(cells[beside]) if beside else pl.lit(unit, pl.String)
            )
            parts.append(part.with_row_index("row")[int(units_row) :].drop_nulls("value"))
            used += [column, beside or column]
    if not parts:
        raise InputError(f"no column holds results. The columns are: {', '.join(cells.columns[:30])}.")
    absent = (pl.lit(None, pl.String).alias(role) for role in ("test_code", "loinc", "number", "comparator"))
    return used, pl.concat(parts).sort("row", maintain_order=True).with_columns(absent)


def _mostly_numbers(text: pl.Series) -> bool:
    times = text.str.contains(r"^\d+[-/:.]\d+[-/:.]\d|^\d\d?:\d\d").any()
    return not times and 2 * text.str.contains(r"^[<>≤≥=\s]*[-+−]?[\d.,]+\s*\S*$").sum() > text.count()
