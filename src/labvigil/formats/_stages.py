"""The three passes from slices of sheets to results. Each works on one part, and counts what the next must know."""

from dataclasses import dataclass

import polars as pl

from labvigil.formats._entries import read_entries
from labvigil.formats._ledger import Census, SheetRead
from labvigil.formats._naming import named, tests_in
from labvigil.formats._one_unit import Units, levels_in, units_in
from labvigil.formats._slices import Slice
from labvigil.formats._specimens import describe, given_id, identify, settle, without_repeat
from labvigil.results.parts import ORDER
from labvigil.results.settings import Settings
from labvigil.results.shelf import BY_PATIENT, Piece, Shelf, bucket, loaded, plain_id
from labvigil.results.table import RESULTS, conform, hours

MESSAGES = -1  # files of messages are one feed, in which two tests of one name must stay apart
_USABLE = pl.col("left_out").is_null()


@dataclass(frozen=True)
class Entered:
    piece: Piece
    account: SheetRead
    tests: pl.DataFrame  # by `feed`


def enter(shelf: Shelf, settings: Settings, merged: pl.DataFrame, cells: Slice) -> Entered:
    sheet = cells.sheet()
    (entries, account), feed = (
        read_entries(sheet, settings),
        pl.lit(MESSAGES if sheet.messages else cells.number, pl.Int32),
    )
    entries = entries.with_columns(pl.col("patient_id").replace(merged["old"], merged["new"]), feed=feed)
    ids = given_id() if entries["specimen_id"].has_nulls() else pl.col("specimen_id")
    by_specimen = bucket(without_repeat(ids))  # with any id that one of them could be given
    return Entered(shelf.put(entries, by_specimen), account, tests_in(entries).with_columns(feed=feed))


@dataclass(frozen=True)
class Settled:
    piece: Piece
    fates: pl.DataFrame  # of the entries that were left out
    units: pl.DataFrame
    renamed: int
    offsets: set[bool]  # whether times state theirs


def settle_specimens(shelf: Shelf, settings: Settings, names: pl.DataFrame, part: pl.LazyFrame) -> Settled:
    entries = named(loaded(part), names, "feed")
    kept, renamed = identify(entries.filter(_USABLE))
    kept = settle(describe(kept, settings))
    fates = pl.concat(_fates(table.filter(~_USABLE)) for table in (entries, kept))
    results, offsets = kept.filter(_USABLE), set(kept["utc_offset"].is_null().unique())
    return Settled(shelf.put(conform(results), BY_PATIENT), fates, units_in(results), renamed, offsets)


def levels(analytes: list[str], part: pl.LazyFrame) -> pl.DataFrame:
    return levels_in(_as_entries(part.select("patient_id", "analyte", "unit", "value")), analytes)


@dataclass(frozen=True)
class Finished:
    piece: Piece
    fates: pl.DataFrame
    census: Census
    like_ids: int


def finish(shelf: Shelf, settings: Settings, units: Units, part: pl.LazyFrame) -> Finished:
    entries = units.applied(_as_entries(part), settings.catalogue)
    results = entries.filter(_USABLE).sort(hours(), *ORDER[1:])[RESULTS.names()]
    like_ids = results.select(pl.col("patient_id").unique()).select(plain_id().is_duplicated().sum()).item()
    return Finished(shelf.put(results), _fates(entries), Census.of(results), like_ids)


def _as_entries(results: pl.LazyFrame) -> pl.DataFrame:
    return loaded(results).with_columns(left_out=pl.lit(None, pl.String), type_text=pl.lit(None, pl.String))


def _fates(entries: pl.DataFrame) -> pl.DataFrame:
    return entries.group_by("left_out", "analyte", "type_text").agg(pl.len().cast(pl.Int64))
