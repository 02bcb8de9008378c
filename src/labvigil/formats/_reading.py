"""Exports to one results table."""

from collections.abc import Sequence

import polars as pl

from labvigil.formats import _vocabulary as words
from labvigil.formats._columns import lacks
from labvigil.formats._entries import read_entries
from labvigil.formats._ledger import Reading, mostly_discarded
from labvigil.formats._naming import name_analytes, read_codes
from labvigil.formats._one_unit import NO_UNIT, in_one_unit
from labvigil.formats._sheets import Sheet, Source, read_sheets
from labvigil.formats._specimens import NON_NUMERIC, describe, identify, settle
from labvigil.formats.messages import Inbox
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.table import conform, hours
from labvigil.results.wording import listed


def read_results(sources: Sequence[Source], codes: "Source | None", settings: Settings) -> Reading:
    """Read long or wide tables, from files or data frames, and files of HL7 v2 or FHIR.

    Only messages can give an empty table, since a file of them may rightly hold no results.
    """
    if not sources:
        raise InputError("No input was given.")
    tests = read_codes(codes, settings) if codes is not None else {}
    parts, sheets, notes, inbox = [], [], [], Inbox(settings)

    def enter(sheet: Sheet) -> None:
        if not sheet.cells.width:
            notes.append(f"{sheet.name} was not read: it has no patient and collection-time columns.")
            return
        entries, account = read_entries(sheet, settings)
        parts.append(entries)
        sheets.append(account)

    for source in sources:
        for sheet in read_sheets(source, lambda header: lacks(header, settings), settings.encoding, inbox.take):
            enter(sheet)
    tables = len(parts)
    messages, context, merged, remarks = inbox.emptied()
    for sheet in messages:
        enter(sheet)
    # Files of messages are one feed, in which two tests of one name must stay apart.
    named = [name_analytes(part, tests, settings) for part in parts[:tables]]
    named += [name_analytes(pl.concat(parts[tables:]), tests, settings)] if messages else []
    notes += [note for _, some in named for note in some] + remarks
    entries = pl.concat((part for part, _ in named), rechunk=True).with_columns(pl.col("patient_id").replace(merged))
    usable = pl.col("left_out").is_null()
    kept, remarks = identify(entries.filter(usable))
    kept, unit_remarks = in_one_unit(settle(describe(kept, settings)), settings.catalogue)
    fates = pl.concat(part.select("left_out", "analyte", "type_text") for part in (entries.filter(~usable), kept))
    known = [name for name in fates["analyte"].drop_nulls().unique() if name in settings.catalogue]
    notes += remarks + unit_remarks + mostly_discarded(fates, [NON_NUMERIC, NO_UNIT], known)
    left_out = fates.filter(~usable).group_by(reason="left_out", test="analyte").len("count")
    results = conform(kept.filter(usable).sort(hours(), "specimen", "analyte"))
    notes += _unknown_types(fates) + _like_ids(results) + _idle_settings(entries, settings)
    reading = Reading(results, sheets, left_out, list(dict.fromkeys(notes)), merged, context)
    return reading if messages else reading.not_empty()


def _unknown_types(fates: pl.DataFrame) -> list[str]:
    types = sorted(fates.filter(left_out=words.UNKNOWN_TYPE)["type_text"].drop_nulls().unique())
    advice = 'If they are blood, list them in settings: blood_types = ["..."].'
    return [f"These specimen types were not recognised: {listed(types)}. {advice}"] if types else []


def _like_ids(results: pl.DataFrame) -> list[str]:
    plain = results["patient_id"].unique().str.to_lowercase().str.strip_chars_start("0")
    if not (count := plain.is_duplicated().sum()):
        return []
    return [
        f"{count:,} patient ids differ from another only in case or leading zeros, and were kept as different "
        "patients. If a spreadsheet changed some, export again with that column as text."
    ]


def _idle_settings(entries: pl.DataFrame, settings: Settings) -> list[str]:
    """A misspelt name would otherwise do nothing, in silence."""
    if not settings.tests and not settings.analytes:
        return []
    found = {name_key(name) for c in ("analyte", "test_name", "test_code") for name in entries[c].drop_nulls().unique()}
    idle = [name for name in (*settings.tests, *settings.analytes) if name_key(name) not in found]
    return [f"Settings name tests or analytes that are not in this input: {listed(idle)}."] if idle else []
