"""One row for each person with a glucose and an HbA1c, from an NHANES file or a results table."""

from datetime import datetime

import polars as pl

from labvigil.formats import Reading, Source
from labvigil.results.errors import InputError
from labvigil.results.table import conform
from labvigil.studies.request import Request
from labvigil.studies.side_tables import among, read_side_table, understood

UNITS = {"glucose": "mmol/L", "hba1c": "%", "sodium": "mmol/L", "potassium": "mmol/L"}
SESSIONS = ("Morning", "Afternoon", "Evening")
_COLUMNS = ("patient_id", *UNITS, "male", "age", "diabetes", "weight", "session")
_NHANES = {
    "LBXSGL": "glucose", "LBXGH": "hba1c", "LBXSNASI": "sodium", "LBXSKSI": "potassium", "RIAGENDR": "male",
    "RIDAGEYR": "age", "DIQ010": "diabetes", "WTMEC2YR": "weight", "PHDSESN": "session",
}  # fmt: skip
_YES_OR_NO = {"yes": 1, "true": 1, "1": 1, "no": 0, "false": 0, "0": 0}
_HIGHEST_USUAL_GLUCOSE, _HIGHEST_USUAL_HBA1C = 30, 20  # a median above these is in mg/dL, or in mmol/mol


def people_of(request: Request, patients: Source | None) -> pl.DataFrame:
    """In UNITS. `male` and `diabetes` are 1, 0 or null, and `session` is a place in SESSIONS or null."""
    people = _from_survey(request)
    people = _from_results(request) if people is None else people
    if patients is not None:
        people = people.update(_described(patients, people, request), on="patient_id")
    people = people.select(_COLUMNS).with_columns(pl.exclude("patient_id").cast(pl.Float64))
    people = people.drop_nulls(["glucose", "hba1c"]).unique("patient_id", keep="first").sort("patient_id")
    return people.with_columns(pl.col("weight").fill_null(strategy="mean").fill_null(1)).filter(pl.col("weight") > 0)


def factor_from_mg_dl(request: Request) -> float:
    return (request.settings.catalogue.conversion("glucose", "mg/dL", UNITS["glucose"]) or (1, 0))[0]


def _from_survey(request: Request) -> pl.DataFrame | None:
    if isinstance(request.inputs, Reading) or not request.inputs:
        return None
    names, what = list(_NHANES), "an NHANES file"
    try:
        table = pl.concat(
            read_side_table(source, what, request.settings, ["SEQN", *names[:2]], names[2:])
            for source in request.inputs
        )
    except InputError:
        return None  # reading it as results says what is wrong
    for name in names:
        table = understood(table, name, _number(name), what, "a number")
    return table.rename(_NHANES | {"SEQN": "patient_id"}).with_columns(
        pl.col("glucose") * factor_from_mg_dl(request),
        pl.col("male", "diabetes").replace_strict({1: 1, 2: 0}, default=None),  # borderline diabetes is unknown
    )


def _number(column: str) -> pl.Expr:
    number = pl.col(column).cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number)


def _from_results(request: Request) -> pl.DataFrame:
    """Each patient's first day with both results."""
    results = request.results.filter(pl.col("analyte").is_in(list(UNITS)))
    median, unit = pl.col("value").median().over("analyte"), pl.col("unit")
    likely = (
        pl.when(pl.col("analyte") == "glucose", median > _HIGHEST_USUAL_GLUCOSE)
        .then(pl.lit("mg/dL"))
        .when(pl.col("analyte") == "hba1c", median > _HIGHEST_USUAL_HBA1C)
        .then(pl.lit("mmol/mol"))
    )
    results = request.settings.catalogue.converted(results.with_columns(unit.fill_null(likely)), UNITS)
    hour = pl.col("collected_at").filter(pl.col("analyte") == "glucose").first().dt.hour()
    return (
        results.sort("collected_at", "specimen_id")
        .group_by("patient_id", pl.col("collected_at").dt.date().alias("day"), maintain_order=True)
        .agg(
            *(pl.col("value").filter(pl.col("analyte") == name).first().alias(name) for name in UNITS),
            pl.first("age"),
            male=pl.first("sex").replace_strict({"M": 1, "F": 0}, default=None),
            session=(hour >= 12).cast(pl.Int8) + (hour >= 17),
        )
        .with_columns(diabetes=pl.lit(None, pl.Float64), weight=pl.lit(None, pl.Float64))
    )


def _described(source: Source, people: pl.DataFrame, request: Request) -> pl.DataFrame:
    what = "the patients table"
    table = read_side_table(source, what, request.settings, ["patient_id"], ["diabetes", "weight"])
    table = understood(table, "diabetes", among("diabetes", _YES_OR_NO), what, "yes, no or empty")
    table = understood(table, "weight", pl.when(_number("weight") >= 0).then(_number("weight")), what, "0 or more")
    if not table["patient_id"].is_in(people["patient_id"].implode()).any():
        raise InputError("No patient of the patients table is in the results. Check its patient_id column.")
    if table["patient_id"].is_duplicated().any():
        raise InputError("The patients table names a patient twice. Give each one row.")
    return table


def as_results(people: pl.DataFrame) -> pl.DataFrame:
    """A chemistry tube and an HbA1c tube for each person, drawn together. `case` is the person's row."""
    long = people.with_row_index("case").unpivot(
        list(UNITS), index=["case", "patient_id", "male", "age"], variable_name="analyte"
    )
    long = long.drop_nulls("value").with_columns(
        specimen_id=pl.format("{}-{}", "case", pl.col("analyte") == "hba1c"),
        collected_at=datetime(2000, 1, 1, 9),
        unit=pl.col("analyte").replace(UNITS),
        sex=pl.col("male").replace_strict({1: "M", 0: "F"}, default=None),
    )
    return conform(long).with_columns(long["case"])
