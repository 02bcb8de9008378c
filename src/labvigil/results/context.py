"""What the context table says about the moment of a draw."""

from typing import Literal

import polars as pl

from labvigil.results.table import hours


def nearest(
    specimens: pl.DataFrame, context: pl.DataFrame, kind: str, looking: Literal["backward", "forward"] = "backward"
) -> pl.DataFrame:
    """For each specimen, its patient's last event of a kind at or before collection (or first after).

    Columns: `value`, `apart` in hours, and `number` among that patient's events of the kind. Null if none.
    """
    tables = [specimens, context.filter(kind=kind)]
    if not all(table["utc_offset"].count() for table in tables):  # compare wall clock with wall clock
        tables = [table.with_columns(utc_offset=pl.lit(None, pl.Int32)) for table in tables]
    events = tables[1].select("patient_id", "value", then=hours("at")).sort("then", "value")
    events = events.with_columns(number=pl.int_range(1, pl.len() + 1).over("patient_id"))
    moments = tables[0].select("patient_id", now=hours()).with_row_index().sort("now")
    found = moments.join_asof(
        events, left_on="now", right_on="then", by="patient_id", strategy=looking, check_sortedness=False
    )
    return found.sort("index").select("value", "number", apart=(pl.col("now") - pl.col("then")).abs())
