"""Each analyte's results in one unit."""

import polars as pl

from labvigil.formats._ledger import leave_out
from labvigil.results.catalogue import Catalogue
from labvigil.results.wording import listed

NO_UNIT = "no unit, where the test has several"
_ANOTHER_SCALE, _FEWEST_FOR_A_SCALE = 3.0, 3  # a ratio of medians, and patients


def in_one_unit(
    entries: pl.DataFrame, catalogue: Catalogue, seen: dict[str, list[str]] | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """Each analyte in its commonest unit. Results that cannot be converted become an analyte of their own.

    `seen` has each analyte's units in earlier parts of a stream, of which the first stays in use. It is added to.
    """
    usable = pl.col("left_out").is_null()
    counts = entries.filter(usable).drop_nulls("unit").group_by("analyte", "unit").len()
    seen = {} if seen is None else seen
    for analyte, unit, _ in sorted(counts.rows(), key=lambda row: (-row[2], row[1] != catalogue[row[0]].unit, row[1])):
        if unit not in seen.setdefault(analyte, []):
            seen[analyte].append(unit)
    spellings = {analyte: seen[analyte] for analyte in entries["analyte"].unique() if analyte in seen}
    if not entries["unit"].has_nulls() and all(len(found) == 1 for found in spellings.values()):
        return entries, []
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
    alike, unlike = _without_unit(entries.filter(usable), [name for name in units if name not in several])
    if alike:
        notes.append(f"Some results have no unit, and were taken to be in their test's only one: {listed(alike)}.")
    unknown = pl.col("unit").is_null() & pl.col("analyte").is_in([*several, *unlike])
    entries = entries.with_columns(leave_out(unknown, NO_UNIT))
    apart = usable & pl.col("value").is_null()
    return catalogue.converted(entries, units).with_columns(
        analyte=pl.when(apart).then(pl.format("{} [{}]", "analyte", "unit")).otherwise("analyte"),
        value=pl.coalesce("value", entries["value"]),
    ), notes


def _without_unit(entries: pl.DataFrame, analytes: list[str]) -> tuple[list[str], list[str]]:
    """Of the analytes with one stated unit: those whose results without a unit are on its scale, and those not."""
    blank, size = pl.col("unit").is_null(), pl.col("value").abs()
    some = entries.filter(blank, pl.col("analyte").is_in(analytes))["analyte"].unique()
    if some.is_empty():
        return [], []
    ratio = size.filter(blank).median() / size.filter(~blank).median()
    unlike = (ratio.log().fill_nan(0).abs().exp() > _ANOTHER_SCALE) & (blank.sum() >= _FEWEST_FOR_A_SCALE)
    theirs = entries.filter(pl.col("analyte").is_in(some.implode()))
    # One very ill patient must not pass for another unit.
    tests = (
        theirs.group_by("analyte", "patient_id", "unit").agg(pl.median("value")).group_by("analyte").agg(unlike=unlike)
    )
    return sorted(tests.filter(~pl.col("unlike"))["analyte"]), sorted(tests.filter("unlike")["analyte"])
