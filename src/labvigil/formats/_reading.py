"""Exports to one results table."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from operator import add

import polars as pl

from labvigil.formats import _stages as stages
from labvigil.formats import _vocabulary as words
from labvigil.formats._columns import lacks
from labvigil.formats._entries import results_in_a_row
from labvigil.formats._ledger import Reading, SheetRead, mostly_discarded
from labvigil.formats._naming import TEST, Test, names_of, read_codes
from labvigil.formats._one_unit import NO_UNIT, Units
from labvigil.formats._sheets import Sheet, Source, read_blocks
from labvigil.formats._slices import sliced
from labvigil.formats._specimens import MIXED_CLOCKS, NON_NUMERIC
from labvigil.formats.messages import Inbox
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.parts import Parts
from labvigil.results.settings import Settings
from labvigil.results.shelf import cuts_of, discard
from labvigil.results.wording import listed
from labvigil.results.workspace import Workspace


def read_results(
    sources: Sequence[Source], codes: Source | None, settings: Settings, workspace: Workspace | None = None
) -> Reading:
    """Read long or wide tables, from files or data frames, and files of HL7 v2 or FHIR.

    Only messages can give an empty table, since a file of them may rightly hold no results.
    """
    if not sources:
        raise InputError("No input was given.")
    tests, workspace = read_codes(codes, settings) if codes is not None else {}, workspace or Workspace()
    entered, sheets, context, merged, notes = _entered(sources, settings, workspace)
    names, remarks = _names(pl.concat(one.tests for one in entered), tests, settings)
    notes += remarks

    pieces = [one.piece for one in entered]
    work = partial(stages.settle_specimens, workspace.shelf, settings, names)
    settled = workspace.map_parts("Telling specimens apart", work, pieces, cuts_of(pieces, workspace.part))
    discard(pieces)
    del entered
    if len(set[bool]().union(*(one.offsets for one in settled))) > 1:
        raise InputError(MIXED_CLOCKS)

    pieces = [one.piece for one in settled]
    cuts = cuts_of(pieces, workspace.part)
    units = Units.chosen(
        pl.concat(one.units for one in settled).group_by("analyte", "unit").sum(),
        settings.catalogue,
        lambda analytes: pl.concat(
            workspace.map_parts("Comparing units", partial(stages.levels, analytes), pieces, cuts)
        ),
        {},
    )
    finish = partial(stages.finish, workspace.shelf, settings, units)
    finished = workspace.map_parts("Gathering patients", finish, pieces, cuts)
    discard(pieces)

    fates = pl.concat([*(one.fates for one in settled), *(one.fates for one in finished)])
    known = [name for name in fates["analyte"].drop_nulls().unique() if name in settings.catalogue]
    notes += _shared_ids(sum(one.renamed for one in settled)) + units.notes
    notes += mostly_discarded(fates, [NON_NUMERIC, NO_UNIT], known) + _unknown_types(fates)
    notes += _like_ids(sum(one.like_ids for one in finished)) + _idle_settings(names, settings)
    reading = Reading(
        Parts(workspace, [one.piece for one in finished], cuts),
        reduce(add, (one.census for one in finished)),
        sheets,
        fates.drop_nulls("left_out").group_by(reason="left_out", test="analyte").agg(count=pl.sum("len")),
        list(dict.fromkeys(notes)),
        merged,
        context,
    )
    return reading if any(not sheet.columns for sheet in sheets) else reading.not_empty()


def _entered(
    sources: Sequence[Source], settings: Settings, workspace: Workspace
) -> tuple[list[stages.Entered], list[SheetRead], pl.DataFrame, dict[str, str], list[str]]:
    """Each slice's entries and each sheet's account; and the context, merges and notes of any messages."""
    inbox, notes = Inbox(settings, workspace), list[str]()

    def tables() -> Iterator[Sheet]:
        for source in sources:
            for block in read_blocks(source, lambda header: lacks(header, settings), settings.encoding, inbox):
                if block.cells.width:
                    yield block
                else:
                    notes.append(f"{block.name} was not read: it has no patient and collection-time columns.")

    with closing(inbox):
        slices = sliced(tables(), workspace, lambda sheet: results_in_a_row(sheet, settings))
        messages, context, merged, remarks = inbox.emptied()
    slices += [replace(one, number=~one.number) for one in sliced(messages, workspace, lambda _: 1)]
    moves = pl.DataFrame(list(merged.items()), {"old": pl.String, "new": pl.String}, orient="row")
    entered = workspace.map("Reading", partial(stages.enter, workspace.shelf, settings, moves), slices)
    by_sheet = groupby(zip(slices, entered, strict=True), lambda pair: pair[0].number)
    return (
        entered,
        [_account([one.account for _, one in pairs]) for _, pairs in by_sheet],
        context,
        merged,
        notes + remarks,
    )


def _account(slices: list[SheetRead]) -> SheetRead:
    unused = dict.fromkeys(*one.unused for one in slices)
    return replace(slices[0], entries=sum(one.entries for one in slices), unused=list(unused))


def _names(tests: pl.DataFrame, codes: dict[str, Test], settings: Settings) -> tuple[pl.DataFrame, list[str]]:
    """Each sheet's tests are named by themselves."""
    tables, notes = [], []
    for own in tests.partition_by("feed") or [tests]:
        names, remarks = names_of(own.group_by(TEST).agg(pl.sum("len")), codes, settings)
        tables.append(names.with_columns(feed=pl.lit(own["feed"].first(), pl.Int32)))
        notes += remarks
    return pl.concat(tables), notes


def _shared_ids(count: int) -> list[str]:
    return [
        f"{count:,} specimens share their id with another patient's, or with one of another time. "
        "They are kept apart, with #2, #3 and so on after the id."
    ] * bool(count)


def _unknown_types(fates: pl.DataFrame) -> list[str]:
    types = sorted(fates.filter(left_out=words.UNKNOWN_TYPE)["type_text"].drop_nulls().unique())
    advice = 'If they are blood, list them in settings: blood_types = ["..."].'
    return [f"These specimen types were not recognised: {listed(types)}. {advice}"] if types else []


def _like_ids(count: int) -> list[str]:
    return [
        f"{count:,} patient ids differ from another only in case or leading zeros, and were kept as different "
        "patients. If a spreadsheet changed some, export again with that column as text."
    ] * bool(count)


def _idle_settings(names: pl.DataFrame, settings: Settings) -> list[str]:
    """A misspelt name would otherwise do nothing, in silence."""
    if not settings.tests and not settings.analytes:
        return []
    found = {name_key(name) for c in ("analyte", "test_name", "code") for name in names[c].drop_nulls().unique()}
    idle = [name for name in (*settings.tests, *settings.analytes) if name_key(name) not in found]
    return [f"Settings name tests or analytes that are not in this input: {listed(idle)}."] if idle else []
