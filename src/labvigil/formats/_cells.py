"""Cells to text. Exports repeat few values many times, so each is worked on once."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import polars as pl

FORMULA_STARTS = r"[=+\-@\t\r]"  # a spreadsheet would run text that starts so; an apostrophe prevents it
_FEW = 200  # cells, for which a query costs more to plan than a loop does to run
_NULL = pl.Series([None], dtype=pl.String)


def as_text(cells: pl.Series) -> pl.Series:
    """Trimmed text, null where empty. Ids that were stored as numbers lose their `.0`."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cells.cast(pl.String)
    if not any(matches(text, r"^[\s']|\s$|^$|[^ -~]")):
        return text
    text = text.str.normalize("NFC").str.replace_all("[\u200b\ufeff]", "").str.strip_chars()
    return text.str.replace(f"^'({FORMULA_STARTS})", "$1").replace("", None)


def matches(text: pl.Series, pattern: str) -> set[bool]:
    """Whether the cells match: true if any does, and false if any does not. Nulls do neither."""
    if len(text) <= _FEW:
        return {bool(re.search(pattern, cell)) for cell in set(text.to_list()) if cell is not None}
    return set(text.unique().str.contains(pattern).drop_nulls().unique())


def nulls(count: int) -> pl.Series:
    return _NULL.new_from_index(0, count)


def each_distinct(cells: pl.Series, parse: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """The rows that `parse` gives for the cells, from one call on the distinct ones."""
    distinct = cells.drop_nulls().unique(maintain_order=True)
    place = cells.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None, return_dtype=pl.Int64)
    return parse(distinct).select(pl.all().gather(place))


def mapped(cells: pl.Series, meaning: Callable[[str], Any], dtype: Any = pl.String) -> pl.Series:
    """`meaning` of each cell, for columns with few distinct values."""
    if len(cells) <= _FEW:
        meaning = cache(meaning)
        return pl.Series(cells.name, [None if text is None else meaning(text) for text in cells.to_list()], dtype)
    meanings: Mapping[str, Any] = {text: meaning(text) for text in cells.drop_nulls().unique()}
    return cells.replace_strict(meanings, default=None, return_dtype=dtype).cast(dtype)
