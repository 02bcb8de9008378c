"""One sheet to entries: a row for each result, its fields parsed, with a reason where it cannot be used."""

from dataclasses import replace

import polars as pl

from labvigil.formats import _vocabulary as words
from labvigil.formats._cells import as_text, mapped, matches, nulls
from labvigil.formats._columns import is_comment, is_long, roles_of
from labvigil.formats._ledger import SheetRead
from labvigil.formats._numbers import comparators, parse_numbers
from labvigil.formats._sheets import Sheet
from labvigil.formats._times import in_zone, parse_times, with_clock
from labvigil.formats._wide import unpivoted
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.settings import Role, Settings
from labvigil.results.table import INTERFERENCES

_Roles = dict[Role, str]
_PER_RESULT: tuple[Role, ...] = ("analyte", "test_code", "loinc", "value", "number", "unit", "comparator")
_NO_UNIT = ["N/A", "n/a", "NA", "NULL", "-", "none"]
_ROUNDED = r"^\d[.,]\d+[eE]\+\d\d$"
_WORDED = r"^\D*$|^\D{2}"
_OLDEST = 130  # years; de-identified exports give the very old an age of 300


def read_entries(sheet: Sheet, settings: Settings) -> tuple[pl.DataFrame, SheetRead]:
    cells = pl.DataFrame([as_text(c) if c.dtype in (pl.String, pl.Categorical, pl.Enum) else c for c in sheet.cells])
    try:
        if not sheet.messages:
            filled = replace(sheet, cells=cells).filled(pl.any_horizontal(pl.all().is_not_null()))
            return _from_table(*filled, sheet, settings)
        entries = _from_long(cells, roles_of(cells.columns, {}), sheet, settings)
    except InputError as error:
        raise InputError(f"{sheet.name}: {error}") from None
    entries = entries.with_columns(left_out=pl.coalesce(cells["left_out"], "left_out"))
    entries = entries if sheet.own is None else entries.slice(sheet.own.start, len(sheet.own))
    return entries, SheetRead(sheet.name, sheet.messages, entries.height, {}, [])


def results_in_a_row(sheet: Sheet, settings: Settings) -> int:
    """At most."""
    roles = roles_of(sheet.cells.columns, settings.columns)
    return 1 if sheet.messages or {"value", "number"} & roles.keys() else max(sheet.cells.width - len(roles), 1)


def _from_table(cells: pl.DataFrame, own: range, sheet: Sheet, settings: Settings) -> tuple[pl.DataFrame, SheetRead]:
    if cells.is_empty():
        raise InputError("it has a header, but no rows.")
    roles, used = _roles(cells, settings), list[str]()
    if long := is_long(cells.columns, roles, settings):
        entries = _from_long(cells, roles, sheet, settings).slice(own.start, len(own))
    else:
        roles = {role: column for role, column in roles.items() if role not in _PER_RESULT}
        used, results = unpivoted(cells, roles, settings)
        fields = _fields(cells, roles, sheet, settings)
        if remarks := [column for column in cells.columns if is_comment(column)]:  # each describes the whole tube
            used += remarks
            each = (mapped(as_text(cells[column]), words.interferences) for column in remarks)
            fields = fields.with_columns(pl.concat_str("interference", *each, separator=",", ignore_nulls=True))
        entries = fields[results["row"]].hstack(_values(results, "Results", sheet, settings))
        entries = entries.filter(results["row"].is_between(own.start, own.stop, "left"))
    unused = [c for c in cells.columns if c not in (*roles.values(), *used) and cells[c].null_count() < cells.height]
    layout = "one row per result" if long else "one column per analyte"
    return entries, SheetRead(sheet.name, layout, entries.height, {str(r): c for r, c in roles.items()}, unused)


def _from_long(cells: pl.DataFrame, roles: _Roles, sheet: Sheet, settings: Settings) -> pl.DataFrame:
    results = pl.DataFrame([_column(cells, roles, role).alias(role) for role in _PER_RESULT])
    values = _values(results, roles.get("value", "Results"), sheet, settings)
    return _fields(cells, roles, sheet, settings).hstack(values)


def _roles(cells: pl.DataFrame, settings: Settings) -> _Roles:
    roles = roles_of(cells.columns, settings.columns)
    # A column called only "Specimen" or "Sample" holds ids in some systems, and types in others.
    for column in cells.columns:
        if name_key(column) in ("specimen", "sample") and column not in settings.columns.values():
            types = as_text(cells[column]).drop_nulls().head(200)
            if 2 * sum(
                words.specimen_type(t) != words.UNKNOWN_TYPE and t.replace(" ", "").isalpha() for t in types
            ) > len(types):
                roles = roles_of(cells.columns, {"specimen_type": column, **settings.columns})
    return roles


def _column(cells: pl.DataFrame, roles: _Roles, role: Role) -> pl.Series:
    return cells[roles[role]] if role in roles else nulls(cells.height)


def _values(results: pl.DataFrame, header: str, sheet: Sheet, settings: Settings) -> pl.DataFrame:
    """The number comes from the numeric column where there is one, and the comparator from the text."""

    def parsed(cells: pl.Series) -> pl.DataFrame:
        return parse_numbers(cells.alias(header), mark=settings.decimal_mark, spreadsheet=sheet.spreadsheet)

    number, written = parsed(results["number"]), results["value"]
    text = parsed(written.set(number["value"].is_not_null(), None) if number["value"].count() else written)
    typed = results["value"] if results["value"].dtype == pl.String else _column(results, {}, "value")
    return results.select(
        name=as_text(results["analyte"]),
        test_code=as_text(results["test_code"]),
        loinc=as_text(results["loinc"]),
        text=typed,
        value=pl.coalesce(number["value"], text["value"]),
        comparator=pl.coalesce(comparators(results["comparator"]), number["comparator"], comparators(typed)),
        unit=pl.coalesce(text["unit"], as_text(results["unit"]).replace(_NO_UNIT, None)),
    )


def _fields(cells: pl.DataFrame, roles: _Roles, sheet: Sheet, settings: Settings) -> pl.DataFrame:
    """Everything about a row but its test and result."""

    def text(role: Role) -> pl.Series:
        return as_text(_column(cells, roles, role))

    def number(role: Role) -> pl.Series:
        if role not in roles:
            return nulls(cells.height).cast(pl.Float64)
        return parse_numbers(cells[roles[role]], mark=settings.decimal_mark)["value"]

    patient, status = text("patient_id"), text("status")
    _refuse_rounded_ids(patient, text("specimen_id"))
    controls, nobodies = set(settings.control_patients), set(settings.unidentified_patients)
    worded = patient.filter(patient.str.contains(_WORDED)).unique() if any(matches(patient, _WORDED)) else patient[:0]
    controls |= {name for name in worded if words.is_control(name)}
    nobodies |= {name for name in worded if words.is_nobody(name)}
    kind = mapped(text("specimen_type"), lambda t: words.specimen_type(t, settings.blood_types))
    in_years = _column(cells, roles, "age").dtype.is_numeric()
    age = number("age") if in_years else mapped(text("age"), words.age, pl.Float64)
    indices: list[Role] = ["haemolysis_index", "icterus_index", "lipaemia_index"]
    graded = (
        pl.when(mapped(text(role), words.is_graded_present, pl.Boolean)).then(pl.lit(name))
        for role, name in zip(indices, INTERFERENCES, strict=True)
        if role in roles
    )
    fields = _times(cells, roles, sheet, settings, number("utc_offset")).with_columns(
        *(number(role).alias(role) for role in indices),
        patient_id=patient,
        specimen_id=text("specimen_id"),
        ward=text("ward"),
        analyser=text("analyser"),
        sex=mapped(text("sex"), words.sex),
        age=pl.coalesce(age, "age"),
        specimen_type=kind,
        type_text=text("specimen_type"),
        comment=text("comment"),
        interference=pl.concat_str(
            mapped(text("interference"), words.interferences), *graded, separator=",", ignore_nulls=True
        ),
        withdrawn=mapped(status, words.is_withdrawn, pl.Boolean).fill_null(False),
        standing=mapped(
            status, lambda s: (words.is_correction(s) or words.is_withdrawn(s)) - words.is_preliminary(s), pl.Int8
        ).fill_null(0),
    )
    who = pl.col("patient_id")
    unplaced = (
        pl.when(who.is_null() | who.is_in(list(nobodies)))
        .then(pl.lit("no patient"))
        .when(who.is_in(list(controls)))
        .then(pl.lit(words.CONTROL))
        .when(pl.col("collected_at").is_null())
        .then(pl.lit("no readable collection time"))
    )
    return fields.with_columns(pl.when(pl.col("age").is_between(0, _OLDEST, "left")).then("age"), left_out=unplaced)


def _refuse_rounded_ids(*columns: pl.Series) -> None:
    for ids in columns:
        if any(matches(ids, _ROUNDED)):
            rounded = ids.filter(ids.str.contains(_ROUNDED))
            raise InputError(
                f'{ids.name}: a spreadsheet has rounded ids to the form "{rounded[0]}", which would merge them. '
                "Export again with that column as text."
            )


def _refuse_the_wrong_column(given: pl.Series, read: pl.Series, order: str | None) -> None:
    numbered = as_text(given).str.contains(r"\d") if given.dtype == pl.String else True
    unread = given.filter(read.is_null() & numbered).drop_nulls()
    if not read.count() or len(unread) > max(1, len(given) // 10):
        example = f'"{unread[0]}"' if len(unread) else "any row"
        raise InputError(
            f"{given.name}: cannot read {example} as a {order + ' ' if order else ''}date and time. "
            'Write it as 2026-04-03 08:30, or name another column in settings, under [columns]: collected_at = "...".'
        )


def _times(cells: pl.DataFrame, roles: _Roles, sheet: Sheet, settings: Settings, offsets: pl.Series) -> pl.DataFrame:
    """`collected_at`, `utc_offset`, `resulted_at`, and `age` where there is a date of birth."""
    given = cells[roles["collected_at"]]
    if "collected_time" in roles:
        given = with_clock(given, cells[roles["collected_time"]])
    collected, order = parse_times(given, settings.dates, None)
    if collected["at"].has_nulls() and not sheet.messages:  # a message's time has only one place
        _refuse_the_wrong_column(given, collected["at"], order)
    if offsets.count():
        collected = collected.with_columns(pl.col("utc_offset").fill_null(offsets.cast(pl.Int32, strict=False)))
    if settings.time_zone:
        collected = in_zone(collected, settings.time_zone)
    resulted, _ = parse_times(_column(cells, roles, "resulted_at"), order, settings.time_zone)
    born = parse_times(_column(cells, roles, "born_on"), order, None)[0]["at"]
    years = (pl.col("collected_at") - born).dt.total_hours() / 8766
    return collected.rename({"at": "collected_at"}).with_columns(
        resulted_at=resulted["at"],
        resulted_offset=resulted["utc_offset"],
        age=pl.when(years < 0).then(years + 100).otherwise(years),  # a two-digit year of birth
    )
