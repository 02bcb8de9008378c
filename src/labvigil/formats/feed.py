"""A stream of messages to results, a few specimens at a time, by the rules that a file of them is read by."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from pydantic import BaseModel

from labvigil.formats import _vocabulary as words
from labvigil.formats._entries import read_entries
from labvigil.formats._naming import Test, named, names_of, read_codes, tests_in
from labvigil.formats._one_unit import in_one_unit
from labvigil.formats._sheets import Sheet
from labvigil.formats._specimens import (
    MIXED_CLOCKS,
    REPEATED,
    REPLACED,
    SAME_SPECIMEN_HOURS,
    describe,
    identify,
    settle,
)
from labvigil.formats.messages._events import events_table
from labvigil.formats.messages._rows import Row
from labvigil.formats.messages._tables import as_cells, rows_table
from labvigil.formats.messages.live import Form
from labvigil.results.catalogue import Catalogue
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.table import conform

__all__ = ["SAME_SPECIMEN_HOURS", "Settled", "Test", "Usage", "events_table", "read_codes", "settled"]
_COMMA = re.compile(r"\d,\d")
_TESTS = (
    "specimen_id",
    "given_id",
    "patient_id",
    "collected_at",
    "utc_offset",
    "ward",
    "test_code",
    "analyte",
    "final",
    "left_out",
)


class Usage(BaseModel):
    """What a file shows at once, and a stream only over time. The first to come stands, so nothing stored changes."""

    names: dict[str, dict[str, dict[str, str]]] = {}  # by family of senders, analyte and test: the name that it goes by
    codes: dict[str, str] = {}  # the same names, by the senders' codes
    units: dict[str, list[str]] = {}  # by analyte
    offsets: bool | None = None  # whether times state their offset from UTC

    def copied(self) -> Usage:
        """To add to, leaving this one as it is."""
        names = {family: {name: dict(tests) for name, tests in own.items()} for family, own in self.names.items()}
        units = {analyte: list(found) for analyte, found in self.units.items()}
        return self.model_copy(update={"names": names, "codes": dict(self.codes), "units": units})

    def on_its_clock(self, table: pl.DataFrame, zoned: bool) -> pl.DataFrame:
        """Results or context, in step with the stream's times. If `zoned`, they were read with the site's zone."""
        if self.offsets is False and zoned:
            return table.with_columns(pl.lit(None, pl.Int32).alias(c) for c in table.columns if c.endswith("_offset"))
        offsets = table["utc_offset"]
        for stated in [True] * bool(offsets.count()) + [False] * offsets.has_nulls():
            if self.offsets not in (None, stated):
                raise InputError(MIXED_CLOCKS)
            self.offsets = stated
        return table

    def in_its_units(self, results: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
        """An export's results. One without a unit is left out where its test has several."""
        entries = in_one_unit(results.with_columns(left_out=pl.lit(None, pl.String)), catalogue, self.units)
        return conform(entries.filter(pl.col("left_out").is_null()))


@dataclass(frozen=True)
class Settled:
    results: pl.DataFrame
    tests: (
        pl.DataFrame
    )  # the entry that stands for each test; not `numbered` if left out before specimens were told apart


def settled(
    rows: Sequence[tuple[Form, Row]], loaded: pl.DataFrame, usage: Usage, codes: dict[str, Test], settings: Settings
) -> Settled:
    """From all that was ever sent of some specimens, in order, and what an export gave of them. Adds to `usage`."""
    # JSON names its tests as an export does. A comma in one sender's numbers says nothing of another's.
    sheets = defaultdict[tuple[str, bool], list[int]](list)
    commas = {row.specimen_id for _, row in rows if _COMMA.search(row.value)}
    for place, (form, row) in enumerate(rows):
        sheets["json" if form == "json" else "messages", row.specimen_id in commas].append(place)
    parts = [_from_export(loaded)] if loaded.height else []
    for (family, _), places in sheets.items():
        own = [rows[place][1] for place in places]
        sheet = Sheet("The message", as_cells(rows_table(own)), spreadsheet=True, messages=family)
        entries = usage.on_its_clock(read_entries(sheet, settings)[0], bool(settings.time_zone))
        entries = named(entries, names_of(tests_in(entries), codes, settings, usage.names.setdefault(family, {}))[0])
        coded = entries["test_code", "analyte", "describes", "left_out"].iter_rows()
        usage.codes |= {code: name for code, name, *other in coded if code and not any(other)}
        final = pl.Series("final", [words.is_final(row.status) for row in own])
        parts.append(entries.hstack([final, pl.Series("arrival", places, pl.Int64)]))
    entries = parts[0] if len(parts) == 1 else pl.concat(parts, how="diagonal_relaxed").sort("arrival")
    entries = entries.with_columns(given_id="specimen_id")
    usable = pl.col("left_out").is_null()
    kept = describe(identify(entries.filter(usable) if entries["left_out"].count() else entries)[0], settings)
    test = ["specimen", "analyte"]
    if 0 < kept["resulted_at"].null_count() < kept.height:  # one without a time of its own is later than the last
        kept = kept.with_columns(pl.col("resulted_at", "resulted_offset").forward_fill().over(test))
    kept = in_one_unit(settle(kept.with_columns(pl.col("final").any().over(test))), settings.catalogue, usage.units)
    standing = kept
    if kept["left_out"].count():
        standing = kept.filter(pl.col("describes").is_null(), usable | ~pl.col("left_out").is_in([REPEATED, REPLACED]))
        kept = kept.filter(usable)
    tests = standing.select(*_TESTS, numbered=True)
    if entries["left_out"].count():
        tests = pl.concat([tests, entries.filter(~usable).select(*_TESTS, numbered=False)])
    return Settled(conform(kept).sort("specimen_id", "analyte"), tests)


def _from_export(results: pl.DataFrame) -> pl.DataFrame:
    return results.with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in ("text", "comment", "type_text", "describes", "left_out")),
        resulted_offset="utc_offset",
        withdrawn=False,
        standing=pl.lit(0, pl.Int8),
        final=True,
        arrival=pl.int_range(-pl.len().cast(pl.Int64), 0),
    )
