"""What the context table says about the moment of a draw."""

from typing import Literal

import polars as pl

from labvigil.results.table import hours

_NONE = pl.DataFrame([[None] * 3], {"value": pl.Float64, "number": pl.Int64, "apart": pl.Float64}, orient="row")


def nearest(
    specimens: pl.DataFrame, context: pl.DataFrame, kind: str, looking: Literal["backward", "forward"] = "backward"
) -> pl.DataFrame:
    """For each specimen, its patient's last event of a kind at or before collection (or first after).

    Columns: `value`, `apart` in hours, and `number` among that patient's events of the kind. Null if none.
    """
    events = context.filter(context["kind"] == kind) if context.height else context
    if events.is_empty() or specimens.is_empty():
        return pl.DataFrame([column.new_from_index(0, specimens.height) for column in _NONE])
    zoned = bool(specimens["utc_offset"].count() and events["utc_offset"].count())  # or else wall clock with wall clock
    moments = specimens.lazy().select("patient_id", now=hours(zoned=zoned)).with_row_index().sort("now")
    timed = events.lazy().select("patient_id", "value", then=hours("at", zoned=zoned)).sort("then", "value")
    timed = timed.with_columns(number=pl.int_range(1, pl.len() + 1).over("patient_id"))
    found = moments.join_asof(
        timed, left_on="now", right_on="then", by="patient_id", strategy=looking, check_sortedness=False
    )
    apart = (pl.col("now") - pl.col("then")).abs()
    return found.sort("index").select("value", "number", apart=apart).collect(engine="in-memory")
