"""Each analyte's results in one unit."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from labvigil.formats._ledger import leave_out
from labvigil.results.catalogue import Catalogue
from labvigil.results.wording import listed

NO_UNIT = "no unit, where the test has several"
_ANOTHER_SCALE, _FEWEST_FOR_A_SCALE = 3.0, 3  # a ratio of medians, and patients
_MOST_FOR_A_SCALE = 2000  # patients of one part
_USABLE = pl.col("left_out").is_null()


def in_one_unit(entries: pl.DataFrame, catalogue: Catalogue, seen: dict[str, list[str]]) -> pl.DataFrame:
    """For a part of a stream. `seen` is as for `Units.chosen`."""
    return Units.chosen(units_in(entries), catalogue, lambda names: levels_in(entries, names), seen).applied(
        entries, catalogue
    )


def units_in(entries: pl.DataFrame) -> pl.DataFrame:
    """How many usable entries each analyte has in each unit, or in none."""
    return entries.filter(_USABLE).group_by("analyte", "unit").len()


def levels_in(entries: pl.DataFrame, analytes: list[str]) -> pl.DataFrame:
    """Each patient's usual value, with a unit and without. One very ill patient must not pass for another unit."""
    theirs = entries.filter(_USABLE, pl.col("analyte").is_in(analytes))
    levels = theirs.group_by("analyte", "unit", "patient_id").agg(pl.median("value")).sort("patient_id")
    return levels.group_by("analyte", "unit").head(_MOST_FOR_A_SCALE)


@dataclass(frozen=True)
class Units:
    """Each analyte in its commonest unit. Results that cannot be converted become an analyte of their own."""

    usual: dict[str, str]
    unknown: list[str]  # analytes whose results without a unit could be in any
    uniform: bool  # whether each analyte has one spelling of one unit
    notes: list[str]

    @classmethod
    def chosen(
        cls,
        counts: pl.DataFrame,
        catalogue: Catalogue,
        levels: Callable[[list[str]], pl.DataFrame],
        seen: dict[str, list[str]],
    ) -> Units:
        """From `units_in` the entries, and `levels_in` them where need be.

        `seen` has each analyte's units in earlier parts of a stream, of which the first stays in use. It is added to.
        """
        rows = counts.rows()
        stated = [row for row in rows if row[1] is not None]
        for analyte, unit, _ in sorted(stated, key=lambda row: (-row[2], row[1] != catalogue[row[0]].unit, row[1])):
            if unit not in seen.setdefault(analyte, []):
                seen[analyte].append(unit)
        spellings, several, notes = {analyte: seen[analyte] for analyte, *_ in rows if analyte in seen}, [], []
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
        blank = [
            analyte for analyte, unit, _ in rows if unit is None and analyte in spellings and analyte not in several
        ]
        alike, unlike = _by_scale(levels(blank)) if blank else ([], [])
        if alike:
            notes.append(f"Some results have no unit, and were taken to be in their test's only one: {listed(alike)}.")
        uniform = not blank and all(len(found) == 1 for found in spellings.values())
        return cls({analyte: found[0] for analyte, found in spellings.items()}, [*several, *unlike], uniform, notes)

    def applied(self, entries: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
        if self.uniform:
            return entries
        entries = entries.with_columns(
            leave_out(pl.col("unit").is_null() & pl.col("analyte").is_in(self.unknown), NO_UNIT)
        )
        apart = _USABLE & pl.col("value").is_null()
        return catalogue.converted(entries, self.usual).with_columns(
            analyte=pl.when(apart).then(pl.format("{} [{}]", "analyte", "unit")).otherwise("analyte"),
            value=pl.coalesce("value", entries["value"]),
        )


def _by_scale(levels: pl.DataFrame) -> tuple[list[str], list[str]]:
    """The analytes whose results without a unit are on the scale of those with one, and those not."""
    blank, size = pl.col("unit").is_null(), pl.col("value").abs()
    ratio = size.filter(blank).median() / size.filter(~blank).median()
    unlike = (ratio.log().fill_nan(0).abs().exp() > _ANOTHER_SCALE) & (blank.sum() >= _FEWEST_FOR_A_SCALE)
    tests = levels.group_by("analyte").agg(unlike=unlike)
    return sorted(tests.filter(~pl.col("unlike"))["analyte"]), sorted(tests.filter("unlike")["analyte"])
