"""A specimen's results as one text, so that a history is a few rows to fetch and one call to parse."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl

from labvigil.results.table import RESULTS

_FIELD, _RESULT = "\x1f", "\x1e"  # ASCII's unit and record separators
# The stored order, which must not change. Times are microseconds since 1970.
_PACKED = (
    *("analyte", "value", "unit", "comparator", "analyser", "sex", "age", "specimen_type", "test_code", "interference"),
    *("haemolysis_index", "icterus_index", "lipaemia_index", "resulted_at"),
)
_SHARED = ("specimen_id", "patient_id", "collected_at", "utc_offset", "ward")
_SCHEMA = {name: RESULTS[name] for name in _PACKED} | {"resulted_at": pl.Int64()}
_NONE = RESULTS.to_frame()
_LINE = pl.concat_str(
    [
        (
            pl.col(name).str.replace_many([_FIELD, _RESULT, "\0"], [" "])
            if kind == pl.String
            else pl.col(name).cast(kind)
        )
        .cast(pl.String)
        .fill_null("")
        for name, kind in _SCHEMA.items()
    ],
    separator=_FIELD,
)


def stored_hours(table: pl.DataFrame, column: str = "collected_at") -> pl.Series:
    """As `hours`, but alike to the last bit in any table. Polars divides one row otherwise than it does several."""
    since = pl.col(column).dt.epoch("ms") - 60_000 * pl.col("utc_offset").fill_null(0).cast(pl.Int64)
    return pl.Series(table.select(since).to_series().to_numpy() / 3_600_000)


def packed(results: pl.DataFrame) -> pl.DataFrame:
    """A row for each specimen, with what its results share, its `hours`, and its `results`."""
    lines = results.select(*_SHARED, hours=stored_hours(results), results=_LINE + _RESULT)
    return lines.group_by("specimen_id", maintain_order=True).agg(
        pl.first(*_SHARED[1:], "hours"), pl.col("results").str.join("")
    )


def unpacked(specimens: Sequence[Any]) -> pl.DataFrame:
    """The results table of rows of `schema.specimens`."""
    texts = [specimen.results for specimen in specimens]
    if not any(texts):
        return _NONE
    own = pl.read_csv(
        "".join(texts).encode(), has_header=False, separator=_FIELD, eol_char=_RESULT, quote_char=None, schema=_SCHEMA
    )
    shared = pl.DataFrame([pl.Series(n, [getattr(one, n) for one in specimens], RESULTS[n]) for n in _SHARED])
    each = shared[np.repeat(np.arange(len(texts)), [text.count(_RESULT) for text in texts])]
    return own.with_columns(*each, own["resulted_at"].cast(RESULTS["resulted_at"]))[RESULTS.names()].rechunk()


def digest(results: str) -> str:
    """The same for results that were only reported again, at another time."""
    return blake2b(re.sub(f"-?\\d*{_RESULT}", _RESULT, results).encode(), digest_size=8).hexdigest()


def analytes_in(results: str) -> set[str]:
    return {line.partition(_FIELD)[0] for line in results.split(_RESULT)[:-1]}


def may_lack_a_unit(results: str, or_named: set[str]) -> bool:
    """Whether any of the results states none, or has one of those names or codes."""
    lines = (line.split(_FIELD) for line in results.split(_RESULT)[:-1])
    return any(not fields[_PACKED.index("unit")] or not or_named.isdisjoint(fields) for fields in lines)
