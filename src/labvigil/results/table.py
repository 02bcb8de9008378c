"""The results table and the context table: every reader produces them, and everything else takes them."""

import polars as pl

INTERFERENCES = ("haemolysis", "icterus", "lipaemia")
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
    missing = [pl.lit(None).alias(name) for name in schema if name not in table.columns]
    return table.with_columns(missing).select(pl.col(name).cast(dtype) for name, dtype in schema.items())


def hours(column: str = "collected_at") -> pl.Expr:
    """Hours since 1970, on a clock that is never put forward or back."""
    return pl.col(column).dt.epoch("ms") / 3_600_000 - pl.col("utc_offset").fill_null(0) / 60


def specimens_of(results: pl.DataFrame) -> pl.DataFrame:
    """One row per specimen, with what its results share."""
    shared = ["patient_id", "collected_at", "utc_offset", "ward", "sex", "age", "specimen_type"]
    return results.select("specimen_id", *shared).unique("specimen_id", keep="first", maintain_order=True)
