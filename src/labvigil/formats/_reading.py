"""Exports to one results table."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from labvigil.formats import _vocabulary as words
from labvigil.formats._columns import lacks
from labvigil.formats._entries import read_entries
from labvigil.formats._ledger import Reading, leave_out, mostly_discarded
from labvigil.formats._naming import name_analytes, read_codes
from labvigil.formats._sheets import Source, read_sheets
from labvigil.formats._specimens import NON_NUMERIC, describe, identify, settle
from labvigil.results.catalogue import Catalogue
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.table import conform, hours

_NO_UNIT = "no unit, where the test has several"


def read_results(sources: Sequence[Source], codes: "Source | None", settings: Settings) -> Reading:
    """Read long or wide tables, from files or data frames."""
    tests = read_codes(codes, settings) if codes is not None else {}
    parts, sheets, notes = [], [], []
    for source in sources:
        for sheet in read_sheets(source, lambda header: lacks(header, settings), settings.encoding):
            if not sheet.cells.width:
                notes.append(f"{sheet.name} was not read: it has no patient and collection-time columns.")
                continue
            entries, account = read_entries(sheet, settings)
            entries, remarks = name_analytes(entries, tests, settings)
            parts.append(entries)
            sheets.append(account)
            notes += remarks
    if not parts:
        raise InputError("No input was given.")
    entries = pl.concat(parts, rechunk=True)
    usable = pl.col("left_out").is_null()
    kept, remarks = identify(entries.filter(usable))
    kept, unit_remarks = _in_one_unit(settle(describe(kept, settings)), settings.catalogue)
    fates = pl.concat(part.select("left_out", "analyte") for part in (entries.filter(~usable), kept))
    known = [name for name in fates["analyte"].drop_nulls().unique() if name in settings.catalogue]
    notes += remarks + unit_remarks + mostly_discarded(fates, [NON_NUMERIC, _NO_UNIT], known)
    left_out = fates.filter(~usable).group_by(reason="left_out", test="analyte").len("count")
    if words.UNKNOWN_TYPE in left_out["reason"]:
        notes.append(
            'Some specimen types were not recognised. If they are blood, list them in settings: blood_types = ["..."].'
        )
    results = conform(kept.filter(usable).sort(hours(), "specimen", "analyte"))
    reading = Reading(results, sheets, left_out, list(dict.fromkeys(notes)))
    if results.is_empty():
        counts = "; ".join(f"{reason}: {count:,}" for reason, count, _ in reading.reasons) or "no cell holds one"
        raise InputError(" ".join([f"{sheets[0].name}: no result can be used ({counts}).", *reading.notes]))
    return reading


def _in_one_unit(entries: pl.DataFrame, catalogue: Catalogue) -> tuple[pl.DataFrame, list[str]]:
    """Each analyte in its commonest unit. Results that cannot be converted become an analyte of their own."""
    usable = pl.col("left_out").is_null()
    counts = entries.filter(usable).drop_nulls("unit").group_by("analyte", "unit").len()
    spellings = defaultdict(list)
    for analyte, unit, _ in sorted(counts.rows(), key=lambda row: (-row[2], row[1] != catalogue[row[0]].unit, row[1])):
        spellings[analyte].append(unit)
    units, several, notes = {analyte: found[0] for analyte, found in spellings.items()}, [], []
    for analyte, (usual, *others) in sorted(spellings.items()):
        for unit in others:
            if (conversion := catalogue.conversion(analyte, unit, usual)) != (1, 0):
                several.append(analyte)
                notes.append(
                    f"{analyte}: results in {unit} were converted to {usual}."
                    if conversion
                    else f"{analyte}: no factor is known from {unit} to {usual}, so they are never compared. "
                    "Give one in settings, under [analytes]."
                )
    entries = entries.with_columns(leave_out(pl.col("unit").is_null() & pl.col("analyte").is_in(several), _NO_UNIT))
    converted = catalogue.converted(entries, units)
    apart = usable & pl.col("value").is_null()
    return converted.with_columns(
        analyte=pl.when(apart).then(pl.format("{} [{}]", "analyte", "unit")).otherwise("analyte"),
        value=pl.coalesce("value", entries["value"]),
    ), notes
