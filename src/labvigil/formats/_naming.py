"""A laboratory's tests to analytes. Two tests are never merged on a guess."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from labvigil.formats import _vocabulary as words
from labvigil.formats._cells import as_text
from labvigil.formats._ledger import leave_out
from labvigil.formats._sheets import Source, read_sheets
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.wording import listed

_LIST_HEADERS = {
    "code": ("itemid", "testcode", "code", "localcode", "testid", "analytecode", "componentid", "id"),
    "name": ("label", "name", "testname", "analyte", "test", "description", "component"),
    "fluid": ("fluid", "specimentype", "sampletype", "specimen", "material"),
    "category": ("category", "section", "panel"),
    "loinc": ("loinc", "loinccode"),
    "unit": ("unit", "units", "uom"),
}
TEST = ["test_code", "name", "loinc", "percent"]
_PERCENT = pl.col("unit").eq_missing("%").alias("percent")


@dataclass(frozen=True)
class Test:
    """What is known of one local test."""

    code: str | None = None
    name: str | None = None
    fluid: str | None = None
    category: str | None = None
    loinc: str | None = None
    unit: str | None = None


def read_codes(source: Source, settings: Settings) -> dict[str, Test]:
    """A list of local test codes."""

    def columns(header: Sequence[str]) -> dict[str, str]:
        found = {name_key(name): name for name in header}
        return {field: found[key] for field, keys in _LIST_HEADERS.items() for key in reversed(keys) if key in found}

    def lacks(header: Sequence[str]) -> str | None:
        return None if {"code", "name"} <= columns(header).keys() else 'a code list needs columns "code" and "name".'

    tests: dict[str, Test] = {}
    for sheet in read_sheets(source, lacks, settings.encoding):
        table = pl.DataFrame({field: as_text(sheet.cells[c]) for field, c in columns(sheet.cells.columns).items()})
        for row in table.iter_rows(named=True):
            if (code := row["code"]) and tests.setdefault(code, Test(**row)) != Test(**row):
                raise InputError(f'{sheet.name}: the code "{code}" is listed twice, for different tests. Keep one.')
    return tests


def tests_in(entries: pl.DataFrame) -> pl.DataFrame:
    """How many entries each test has."""
    return entries.group_by(*TEST[:-1], _PERCENT).agg(pl.len().cast(pl.Int64))


def names_of(
    tests: pl.DataFrame, codes: dict[str, Test], settings: Settings, holders: dict[str, dict[str, str]] | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """What each of `tests_in` some entries is, for `named`; and notes for the user.

    `holders` has the name given to each test of an analyte in earlier parts of a stream. It is added to.
    """
    chosen = {name_key(test): analyte for test, analyte in settings.tests.items()}
    same_test = pl.coalesce("test_code", pl.col("name").str.to_lowercase(), "loinc")
    seen = tests.sort(-pl.sum("len").over(same_test), -pl.col("len"), *TEST)
    rows, holders, unlisted = [], {} if holders is None else holders, set()
    for code, name, loinc, percent, _ in seen.rows():
        test = codes.get(code or name) or Test(code, name, loinc=loinc)
        label = test.name or test.code or test.loinc or ""
        wanted = chosen.get(name_key(test.code or "")) or chosen.get(name_key(label))
        reason, describes, analyte = _meaning(test, label, wanted, percent, settings)
        if analyte and not reason and not wanted:
            # The commonest test of an analyte gets its name. The others keep their own.
            apart = f"{label} ({test.code})" if test.code and test.name else label
            apart = f"{label} (2)" if apart == analyte else apart
            identity = "gas" if test.loinc in words.GAS_CODES else test.loinc or test.code or name_key(label)
            if analyte not in settings.catalogue:
                analyte = next((held for held in holders if held.casefold() == analyte.casefold()), analyte)
            given = holders.setdefault(analyte, {})
            analyte = given.setdefault(identity, apart if given else analyte)
            if (not test.name and analyte not in settings.catalogue) or label.isdigit():
                unlisted.add(label)
        rows.append(
            (code, name, loinc, percent, analyte or label or None, describes, reason, test.code, label, test.unit)
        )
    added = ("analyte", "describes", "reason", "code", "test_name", "listed_unit")
    schema = pl.Schema([*seen.drop("len").schema.items(), *((column, pl.String()) for column in added)])
    return pl.DataFrame(rows, schema, orient="row"), _notes(holders, unlisted, bool(codes))


def named(entries: pl.DataFrame, names: pl.DataFrame, *by: str) -> pl.DataFrame:
    """With `analyte`, or `describes` for a test that describes the specimen. Names may differ `by` other columns."""
    table = entries.with_columns(_PERCENT).join(names, on=[*TEST, *by], nulls_equal=True, maintain_order="left")
    implied = pl.coalesce("loinc", "code").replace_strict(words.GAS_CODES, default=None, return_dtype=pl.String)
    untyped = pl.col("specimen_type").fill_null("blood") == "blood"
    table = table.with_columns(
        pl.coalesce(pl.when(untyped).then(implied), "specimen_type").alias("specimen_type"),
        leave_out(pl.lit(True), pl.col("reason")),
        test_code="code",
        unit=pl.coalesce("unit", "listed_unit"),
    )
    return table.drop("name", "loinc", "percent", "reason", "code", "listed_unit")


def _meaning(
    test: Test, label: str, wanted: str | None, percent: bool, settings: Settings
) -> tuple[str | None, str | None, str | None]:
    """A reason to leave the test out, the column that it fills, or its analyte."""
    catalogue = settings.catalogue
    if wanted == "ignore":
        return "ignored in settings", None, None
    if wanted:
        describes = words.descriptor(wanted)
        return None, describes, None if describes else catalogue.find(wanted) or wanted
    if not label:
        return "no test name", None, None
    fluid = words.specimen_type(test.fluid or "", settings.blood_types)
    if fluid in (words.NOT_BLOOD, words.CONTROL, words.UNKNOWN_TYPE):
        return fluid, None, None
    if reason := words.not_a_blood_test(label):
        return reason, None, None
    if describes := words.descriptor(label):
        return None, describes, None
    analyte = catalogue.find(label) or catalogue.find(test.loinc or "")
    if (percent or test.unit == "%") and f"{analyte}_percent" in catalogue:
        return None, None, f"{analyte}_percent"
    if "gas" in (test.category or "").casefold() and f"{analyte}_gas" in catalogue:
        return None, None, f"{analyte}_gas"
    return None, None, analyte or label


def _notes(holders: dict[str, dict[str, str]], unlisted: set[str], has_list: bool) -> list[str]:
    notes = []
    if apart := sorted(f"{name} from {first}" for first, names in holders.items() for name in list(names.values())[1:]):
        notes.append(
            f"Kept apart, since they may be different tests: {listed(apart)}. "
            "To merge two, give both one name in settings, under [tests]."
        )
    if unlisted:
        notes.append(
            f"Test codes {'not in the' if has_list else 'without a'} code list are used as they are: "
            f"{listed(sorted(unlisted), 3)}. Among them, urine and other fluids cannot be told from blood, and there "
            "are no critical limits, analyte-specific unit conversions or checks that need to know the analyte. "
            "Name them with --codes."
        )
    return notes
