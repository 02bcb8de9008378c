"""An analyser's fault, planted in any results: a shift, a slow drift or a rise in imprecision."""

from datetime import datetime

import numpy as np
import polars as pl

_MOST_PLACES = 4


def with_bias(
    results: pl.DataFrame,
    analyte: str,
    start: datetime,
    *,
    end: datetime = datetime.max,
    analyser: str | None = None,
    absolute: float = 0.0,
    relative: float = 0.0,
    ramp: int = 1,
    noise: float = 0.0,
    seed: int = 0,
) -> pl.DataFrame:
    """The results, rounded as reported, with a column `biased` that marks those that the fault reached.

    The bias grows to its full size over `ramp` results. `noise` is an added SD. Calculated analytes follow.
    """
    rng, value, own = np.random.default_rng(seed), pl.col("value"), pl.col("analyte") == analyte
    hit = own & pl.col("collected_at").is_between(start, end, "left")
    hit &= pl.lit(True) if analyser is None else pl.col("analyser").eq_missing(analyser)
    grown = (pl.when(hit).then("collected_at").rank("ordinal") / ramp).clip(upper_bound=1)
    error = grown * (value * relative + absolute) + pl.Series(rng.normal(0, noise, results.height))
    table = results.with_columns(altered=pl.when(hit).then(_rounded(results, analyte, value + error, rng)))
    changed = table.filter(hit).select("specimen_id", added=pl.col("altered") - value, factor=pl.col("altered") / value)
    table = table.join(changed, on="specimen_id", how="left", maintain_order="left")
    for name, formula in _FOLLOWING.get(analyte, {}).items():
        follows = pl.when(pl.col("analyte") == name).then(_rounded(results, name, formula, rng))
        table = table.with_columns(altered=pl.coalesce("altered", follows))
    return table.with_columns(value=pl.coalesce("altered", value), biased=hit).drop("altered", "added", "factor")


def _rounded(results: pl.DataFrame, analyte: str, altered: pl.Expr, rng: np.random.Generator) -> pl.Expr:
    """Up or down by chance, since the digits that the analyser rounded away are unknown."""
    values = results.filter(pl.col("analyte") == analyte)["value"].to_numpy()
    places = next((n for n in range(_MOST_PLACES) if np.allclose(values, values.round(n), rtol=0)), _MOST_PLACES)
    return (altered * 10**places + pl.Series(rng.uniform(0.001, 0.999, results.height))).floor() / 10**places


_PLUS, _MINUS = pl.col("value") + pl.col("added"), pl.col("value") - pl.col("added")
_TIMES, _OVER = pl.col("value") * pl.col("factor"), pl.col("value") / pl.col("factor")
_FOLLOWING = {
    "sodium": {"anion_gap": _PLUS},
    "chloride": {"anion_gap": _MINUS},
    "bicarbonate": {"anion_gap": _MINUS},
    "hemoglobin": {"mch": _TIMES, "mchc": _TIMES},
    "hematocrit": {"mcv": _TIMES, "mchc": _OVER},
    "rbc": {"hematocrit": _TIMES, "mch": _OVER, "mchc": _OVER},
    "mcv": {"hematocrit": _TIMES, "mchc": _OVER},
}
