"""Rows to the cells of a sheet."""

from collections.abc import Iterable
from itertools import islice

import polars as pl

from labvigil.formats.messages._rows import Row

_SCHEMA = dict.fromkeys(Row._fields, pl.String)
_ROWS_AT_ONCE = 100_000


def rows_table(rows: Iterable[Row]) -> pl.DataFrame:
    """Null where unknown."""
    rows, parts = iter(rows), []
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        columns = [[cell or None for cell in column] for column in zip(*some, strict=True)]
        parts.append(pl.DataFrame(columns, _SCHEMA, orient="col"))
    return pl.concat(parts) if parts else pl.DataFrame(schema=_SCHEMA)


def as_cells(table: pl.DataFrame) -> pl.DataFrame:
    """With only the columns that have a role."""
    table = table[[name for name in table.columns if name not in ("authority", "order", "patient_name")]]
    if not table["value"].has_nulls():
        return table
    # A withdrawal may come without its unit, and "Neutrophils" in % is another analyte than the count.
    earlier = pl.col("unit").forward_fill().over("patient_id", "specimen_id", "test_code")
    return table.with_columns(unit=pl.when(pl.col("value").is_null()).then(earlier).otherwise("unit"))
