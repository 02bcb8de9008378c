"""The results table and the context table: every reader produces them, and everything else takes them."""

from functools import cache

import polars as pl

INTERFERENCES = ("haemolysis", "icterus", "lipaemia")
IMPLAUSIBLE = "implausible"
BY_RULE = (*INTERFERENCES, IMPLAUSIBLE)  # the causes that have no probability
GAS_TYPES = ("arterial", "venous", "central venous", "mixed venous", "capillary")
TREATMENTS = ("transfusion", "dialysis")
CONTEXT_KINDS = (*TREATMENTS, "spo2", "arterial_map", "fio2")

RESULTS = pl.Schema(
    {
        "patient_id": pl.String(),
        "specimen_id": pl.String(),
        "collected_at": pl.Datetime("us"),  # as on the wall clock
        "analyte": pl.String(),
        "value": pl.Float64(),
        "unit": pl.String(),
        "comparator": pl.String(),
        "resulted_at": pl.Datetime("us"),
        "ward": pl.String(),
        "analyser": pl.String(),
        "sex": pl.String(),
        "age": pl.Float64(),
        "specimen_type": pl.String(),
        "utc_offset": pl.Int32(),  # minutes that the wall clock is ahead of UTC, where known
        "test_code": pl.String(),  # the laboratory's own code, where the analyte was named from it
        "interference": pl.String(),  # those of INTERFERENCES that a comment reports, separated by commas
        **{f"{name}_index": pl.Float64() for name in INTERFERENCES},
    }
)
CONTEXT = pl.Schema(
    {
        "patient_id": pl.String(),
        "at": pl.Datetime("us"),
        "kind": pl.String(),
        "value": pl.Float64(),
        "utc_offset": pl.Int32(),
    }
)


def conform(table: pl.DataFrame, schema: pl.Schema = RESULTS) -> pl.DataFrame:
    """The schema's columns, in its order and types; null where the table lacks them."""
    given, nothing = table.to_dict(), pl.Series([None]).new_from_index(0, table.height)
    return pl.DataFrame({name: given.get(name, nothing).cast(dtype) for name, dtype in schema.items()})


@cache
def hours(column: str = "collected_at", *, zoned: bool = True) -> pl.Expr:
    """Hours since 1970, on a clock that is never put forward or back; or on the wall clock, if not `zoned`."""
    wall = pl.col(column).dt.epoch("ms") / 3_600_000
    return wall - pl.col("utc_offset").fill_null(0) / 60 if zoned else wall


def specimens_of(results: pl.DataFrame) -> pl.DataFrame:
    """One row per specimen, with what its results share."""
    shared = ["patient_id", "collected_at", "utc_offset", "ward", "sex", "age", "specimen_type"]
    return results[["specimen_id", *shared]].unique("specimen_id", keep="first", maintain_order=True)
