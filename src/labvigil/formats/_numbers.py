"""Results as typed, to numbers and comparators."""

import polars as pl

from labvigil.formats._cells import as_text, each_distinct, mapped, matches, nulls
from labvigil.results.errors import InputError
from labvigil.results.units import parse_unit

_WORDS = {"≤": "<=", "≥": ">=", "=<": "<=", "=>": ">=", "−": "-", "–": "-"}
_RESULT = (
    r"^(?<comparator>[<>]=?|=)?\s*(?<digits>[-+]?(?:\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|[\d.,]*\d\.?)(?:[eE][-+]?\d+)?)"
    r"\s*(?<rest>.*)$"
)
_FLAG = r"(?i)(^|\s)\(?(h|l|hh|ll|high|low|a|c|ha?emoly[sz]ed|lipa?emic|icteric)\)?$|[*!↑↓]+$"
_GROUPED = {",": r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$", ".": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"}
_PLAIN = r"^-?[0-9]{1,15}(\.[0-9]+)?$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def parse_numbers(cells: pl.Series, *, mark: str | None = None, spreadsheet: bool = False) -> pl.DataFrame:
    """`value`, `comparator` and any `unit` typed in the cell. The value is null where it is not one number.

    >>> parse_numbers(pl.Series(["< 0,002", "1.250", "4,1 H", "see comment"]))["value"].to_list()
    [0.002, 1250.0, 4.1, None]
    """
    plain = not cells.count() or (cells.dtype == pl.String and mark != "," and all(matches(cells, _PLAIN)))
    if plain or cells.dtype.is_numeric():
        value = cells.cast(pl.String if cells.dtype == pl.Float32 else pl.Float64).cast(pl.Float64)
        parsed = pl.DataFrame({"value": value, "comparator": nulls(len(cells)), "unit": nulls(len(cells))})
        if plain:
            return parsed
    else:
        parsed = each_distinct(as_text(cells), lambda distinct: _parse(distinct, mark, spreadsheet))
    return parsed.with_columns(pl.when(pl.col("value").is_finite()).then("value"))


def comparators(cells: pl.Series) -> pl.Series:
    """The comparator that each cell starts with."""
    if not cells.count() or (cells.dtype == pl.String and all(matches(cells, _PLAIN))):
        return nulls(len(cells))
    return each_distinct(as_text(cells), lambda text: _plain(text).str.extract(r"^([<>]=?)").to_frame()).to_series()


def _plain(text: pl.Series) -> pl.Series:
    text = text.str.replace_all("10([³⁶⁹¹])", "10^$1").str.normalize("NFKC").str.replace_many(_WORDS)
    return text.str.replace(r"(?i)^less than", "<").str.replace(r"(?i)^(greater|more) than", ">")


def _parse(text: pl.Series, mark: str | None, spreadsheet: bool) -> pl.DataFrame:
    parts = _plain(text).str.extract_groups(_RESULT).struct.unnest()
    rest = parts["rest"].str.replace(_FLAG, "").str.strip_chars()
    is_unit = mapped(rest, lambda unit: not unit[:1].isdigit() or unit.startswith("10"), pl.Boolean) & mapped(
        rest, lambda unit: parse_unit(unit) is not None, pl.Boolean
    )
    parts = parts.with_columns(
        digits=pl.when((rest == "") | is_unit).then(pl.col("digits").str.replace_all("[ ']", "")),
        unit=pl.when(is_unit).then(rest),
        comparator=pl.col("comparator").replace("=", None),
    )
    digits = pl.col("digits")
    either = digits.str.contains(_EITHER)
    plain = {m: digits.str.contains(rf"^[^.,]*[{m}][^.,]+$") for m in ".,"}
    grouped = {m: digits.str.contains(_GROUPED[m]) for m in ".,"}
    shown = {m: parts.select((~either & (plain[m] | grouped[other])).sum()).item() for m, other in (".,", ",.")}
    for m in ".,":
        doubtful = parts.filter(either & plain[m])["digits"]
        if len(doubtful) and not _is_decimal(m, shown, mark, spreadsheet, text.name, doubtful[0]):
            plain[m] &= ~either
    number = (
        pl.when(plain["."] | plain[","])
        .then(digits.str.replace(",", "."))
        .when(grouped[","])
        .then(digits.str.replace_all(",", ""))
        .when(grouped["."])
        .then(digits.str.replace_all(".", "", literal=True).str.replace(",", "."))
        .otherwise(digits)
    )
    return parts.select(number.cast(pl.Float64, strict=False).alias("value"), "comparator", "unit")


def _is_decimal(m: str, shown: dict[str, int], mark: str | None, spreadsheet: bool, column: str, example: str) -> bool:
    """Whether `m` before exactly three digits is the decimal mark, by the file's other numbers."""
    points, commas = shown["."], shown[","]
    if m == "." and spreadsheet and points:
        return True
    if mark:
        return m == mark
    if commas and (not points or spreadsheet):
        return m == ","
    if m == "." and points >= 10 * commas:
        return True
    if points and not commas and not spreadsheet:
        return False
    raise InputError(
        f'{column}: cannot tell whether "{example}" has a decimal mark or a thousands separator. '
        'Set decimal_mark = "." or ",".'
    )
