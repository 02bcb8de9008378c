"""A laboratory's table of delta rules. A misread rule would weaken the comparison, so any doubt stops the run."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from labvigil.formats._cells import as_text
from labvigil.formats._limits import NUMBER, RuleCells
from labvigil.formats._numbers import parse_numbers
from labvigil.formats._sheets import Sheet, Source, read_sheets
from labvigil.results.catalogue import name_key
from labvigil.results.delta_rules import DeltaRule
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings

# For each role, what its header looks like without case, spaces and punctuation. The first role to fit takes a column.
_HEADERS = {
    "analyte": "(analyte|test|assay|component|parameter)(name)?|name",
    "code": "(test|local)?code|itemid|testid|loinc",
    "kind": "(delta|rule|check|limit)?(kind|type|mode)",
    "unit": "(limit|delta)?(units?|uom)",
    "direction": "direction(ofchange)?",
    "excluded": "(exclu|except|exempt).*|(ward|location)s?(exclu|exempt).*",
    "combine": "combine|logic|andor",
    "window": ".*(window|interval|timeframe|timelimit|lookback).*|(within|time|max)?(hours|hrs|days)|within|time",
    "within_cv": "cv[iw](percent)?",
    "analytical_cv": "cva(percent)?",
    "confidence": "(confidence|probability)(percent)?",
    "rcv": "(rcv|referencechange).*",
    "rate": ".*rate.*",
    "absolute": "(delta|limit)?abs.*",
    "percent": "(delta|limit|change|difference)?(percent|pct|relative).*",
    "limit": "(delta)?(check)?(limit|threshold|value|change|difference|cutoff)?",
}
_LIMITS = ("limit", "absolute", "percent", "rate", "rcv")
_NEEDS = 'a table of rules needs a column "test", and either "limit" or any of "absolute", "percent", "rate" and "rcv".'


@dataclass(frozen=True)
class Rules:
    rules: list[DeltaRule]
    notes: list[str]  # on what in the table had no effect


def read_rules(source: Source, results: pl.DataFrame, settings: Settings) -> Rules:
    """The rules, under the names that their tests have in `results`."""

    def lacks(header: Sequence[str]) -> str | None:
        roles = _columns(header).keys()
        return None if roles & {"analyte", "code"} and roles & {*_LIMITS, "kind"} else _NEEDS

    sheets = [sheet for sheet in read_sheets(source, lacks, settings.encoding) if sheet.cells.width]
    parts = [_read(sheet, results, settings) for sheet in sheets]
    rules = list(dict.fromkeys(*part.rules for part in parts))
    notes = [*part.notes for part in parts]
    if not rules:
        raise InputError(" ".join([f"{sheets[0].name}: it has no rule for a test of the export.", *notes]))
    wards = {ward.lower() for ward in results["ward"].drop_nulls().unique()}
    if absent := sorted({ward for rule in rules for ward in rule.excluded_wards if ward.lower() not in wards}):
        notes.append(f"The rules exclude wards that the export does not have: {'; '.join(absent)}.")
    return Rules(rules, notes)


def _columns(header: Sequence[str]) -> dict[str, str]:
    return {role: name for name in reversed(header) if (role := _role(name))}


def _role(header: str) -> str | None:
    key = name_key(header)
    return next((role for role, form in _HEADERS.items() if key and re.fullmatch(form, key)), None)


def _read(sheet: Sheet, results: pl.DataFrame, settings: Settings) -> Rules:
    columns, catalogue = _columns(sheet.cells.columns), settings.catalogue
    for name in sheet.cells.columns:
        if (role := _role(name)) and role not in ("analyte", "code") and columns[role] != name:
            raise InputError(
                f'{sheet.name}: two columns, "{columns[role]}" and "{name}", seem to hold the same thing. '
                "Give each rule a row of its own, or rename the column that is not needed."
            )
    cells = pl.DataFrame({role: as_text(sheet.cells[name]) for role, name in columns.items()}).with_row_index("row", 1)
    units = dict(results.group_by("analyte").agg(pl.max("unit")).sort("analyte").rows())
    known = [*results.select("test_code", "analyte").drop_nulls().unique(maintain_order=True).rows()]
    known += [*((name, name) for name in units), *((t, catalogue.find(a) or a) for t, a in settings.tests.items())]
    names = {name_key(name): analyte for name, analyte in known}
    wards = set(results["ward"].drop_nulls().unique().str.to_lowercase())
    numbers, rules, absent = _numbers(sheet, cells, settings), [], []
    for row in cells.iter_rows(named=True):
        tests = [row[role] for role in ("code", "analyte") if row.get(role)]
        if not any(row.get(role) for role in (*_LIMITS, "kind")):
            absent += [f"{test} (no limit)" for test in tests[-1:]]
            continue
        found = [names.get(name_key(test)) for test in tests] + [catalogue.find(test) for test in tests]
        try:
            if not tests:
                raise InputError("it names no test")
            if not (analyte := next((name for name in found if name in units), None)):
                absent.append(tests[-1])
                continue
            rules += RuleCells(analyte, units[analyte], row, columns, numbers, catalogue).rules(_LIMITS, wards)
        except InputError as error:
            raise InputError(f"{sheet.name}, data row {row['row']}: {error}.") from None
    unused = [
        name for name in sheet.cells.columns if name not in columns.values() and as_text(sheet.cells[name]).count()
    ]
    notes = [f"These rules match no test of the export, or have no limit: {'; '.join(absent)}."] * bool(absent)
    return Rules(rules, notes + [f"These columns of the rules were not used: {'; '.join(unused)}."] * bool(unused))


def _numbers(sheet: Sheet, cells: pl.DataFrame, settings: Settings) -> Mapping[str, float]:
    """Every number in the table, read together so that the others can settle a decimal mark."""
    figures = cells.drop("row", "analyte", "code", "excluded", strict=False)
    typed = sorted({digits for row in figures.rows() for cell in row if cell for digits in re.findall(NUMBER, cell)})
    parsed = parse_numbers(
        pl.Series(sheet.name, typed, pl.String), mark=settings.decimal_mark, spreadsheet=sheet.spreadsheet
    )
    return dict(zip(typed, parsed["value"].fill_null(math.nan), strict=True))
