"""A laboratory's list of the errors that it has confirmed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from labvigil.formats._cells import as_text, mapped
from labvigil.formats._columns import roles_of
from labvigil.formats._sheets import Sheet, Source, read_sheets
from labvigil.formats._specimens import without_repeat
from labvigil.formats._times import parse_times
from labvigil.results.errors import InputError
from labvigil.results.settings import Role, Settings
from labvigil.results.table import specimens_of

OTHER = "other"
_ROLES: tuple[Role, ...] = ("specimen_id", "patient_id", "collected_at", "collected_time")
_ERRORS = {
    "wrong_blood": r"wrong ?(blood|patient)|\bwbit\b|mis ?label|mis ?id|mix ?up|swap",
    "contamination": r"contamin|dilut|\b(i ?v|edta|drip|saline|dextrose|infusion)\b",
    "sample_type": r"(sample|specimen|gas) type|venous|arterial",
}
_NEEDS = "a list of confirmed errors needs a column for the specimen, or columns for the patient and collection time."


@dataclass(frozen=True)
class Confirmed:
    specimens: pl.DataFrame  # specimen_id, and its error: the name of a check, or OTHER
    unmatched: int  # entries that name no specimen of the export, or an id that several share


def read_confirmed(source: Source, results: pl.DataFrame, settings: Settings) -> Confirmed:
    """The specimens of `results` that the list names. A patient and a time name every tube of that draw."""

    def lacks(header: Sequence[str]) -> str | None:
        roles = _roles(header, settings).keys()
        return None if "specimen_id" in roles or {"patient_id", "collected_at"} <= roles else _NEEDS

    sheets = [sheet for sheet in read_sheets(source, lacks, settings.encoding) if sheet.cells.width]
    entries = pl.concat(_entries(sheet, settings) for sheet in sheets).unique(maintain_order=True).with_row_index()
    specimens = specimens_of(results).select("patient_id", "collected_at", found="specimen_id")
    as_given = specimens.with_columns(specimen_id=without_repeat(pl.col("found")))
    named = pl.concat([as_given, specimens.with_columns(specimen_id="found")]).unique()
    by_id = entries.join(named, on="specimen_id").filter(
        (pl.col("patient_id") == pl.col("patient_id_right")) | pl.col("patient_id").is_null()
    )
    by_draw = entries.filter(pl.col("specimen_id").is_null()).join(specimens, on=["patient_id", "collected_at"])
    matched = pl.concat(
        part.select("index", "found", "error") for part in (by_id.filter(pl.col("index").is_unique()), by_draw)
    )
    if matched.is_empty() and entries.height:
        raise InputError(
            f"{sheets[0].name}: none of its {entries.height:,} entries names a specimen of the export. "
            "Check that both use the same ids, leading zeros included."
        )
    once = matched.sort("found", "index").unique("found", keep="first", maintain_order=True)
    return Confirmed(once.select(specimen_id="found", error="error"), entries.height - matched["index"].n_unique())


def _roles(header: Sequence[str], settings: Settings) -> dict[Role, str]:
    return roles_of(header, {role: name for role, name in settings.columns.items() if name in header})


def _error(text: str) -> str | None:
    words = re.sub(r"[\W_]+", " ", text.casefold())
    return next((name for name, form in _ERRORS.items() if re.search(form, words)), None)


def _entries(sheet: Sheet, settings: Settings) -> pl.DataFrame:
    roles = _roles(sheet.cells.columns, settings)
    columns: dict[str, str | None] = {role: roles.get(role) for role in _ROLES}
    # Incident systems head the column in too many ways, so it is the one that names the most errors.
    named = {c.name: mapped(as_text(c), _error).count() for c in sheet.cells if c.name not in columns.values()}
    columns["error"] = max(named, key=named.__getitem__, default=None)
    nothing = pl.Series([None] * sheet.cells.height, dtype=pl.String)
    cells = pl.DataFrame({role: as_text(sheet.cells[name]) if name else nothing for role, name in columns.items()})
    cells = cells.filter(pl.any_horizontal(pl.col("specimen_id", "patient_id").is_not_null()))
    when = pl.concat_str("collected_at", "collected_time", separator=" ", ignore_nulls=True).replace("", None)
    try:
        times = cells.select(pl.when(pl.col("specimen_id").is_null()).then(when)).to_series()
        at = parse_times(times, settings.dates, settings.time_zone)[0]["at"]
    except InputError as error:
        raise InputError(f"{sheet.name}: {error}") from None
    kind = mapped(cells["error"], _error).fill_null(OTHER)
    return cells.select("specimen_id", "patient_id", collected_at=at, error=kind)
