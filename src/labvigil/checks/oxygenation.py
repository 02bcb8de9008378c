"""P/F ratios and respiratory SOFA scores, with and without the gases that look venous. For research, in retrospect."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit

from labvigil.checks.gas_features import FRESH_HOURS, fio2_of
from labvigil.results.context import nearest

_SOFA_LIMITS = (400, 300, 200, 100)  # P/F in mmHg below which each further point is scored (Vincent and others, 1996)
_ROOM_AIR = 21.0
_SUSPECT_FROM = 0.5
# Hindsight, as log odds: an oximeter just after the draw that is far above the gas, or agrees; oxygen then turned up.
_LATER_GAP, _TURNED_UP = {3: -2.0, 8: 0.0, 16: 3.0}, -1.0


@dataclass(frozen=True)
class Oxygenation:
    gases: pl.DataFrame  # one row per gas entered as arterial
    days: pl.DataFrame  # one row per patient and day


def oxygenation_of(gases: pl.DataFrame, context: pl.DataFrame, prevalence: float) -> Oxygenation:
    """`gases` are specimens entered as arterial, with `po2` in mmHg, `so2`, and the sample-type check's `log_ratio`."""
    fio2 = fio2_of(nearest(gases, context, "fio2"))
    pulse, setting, earlier = (
        nearest(gases, context, "spo2", "forward"),
        nearest(gases, context, "fio2", "forward"),
        nearest(gases, context, "spo2"),
    )
    soon = [(table["apart"] <= FRESH_HOURS).fill_null(False).to_numpy() for table in (pulse, setting, earlier)]
    gap = np.interp((pulse["value"] - gases["so2"]).to_numpy(), list(_LATER_GAP), list(_LATER_GAP.values()))
    hindsight = np.nan_to_num(gap * (soon[0] & ~soon[2])) + _TURNED_UP * (soon[1] & (fio2_of(setting) > fio2))
    venous = expit(gases["log_ratio"].to_numpy() + hindsight + logit(prevalence / 1000))
    table = gases.select(
        "patient_id",
        "specimen_id",
        "collected_at",
        "po2",
        fio2=pl.Series(np.where(fio2 >= _ROOM_AIR, fio2, np.nan), nan_to_null=True),
        venous=pl.Series(venous),
        suspect=pl.Series(venous >= _SUSPECT_FROM),
    ).with_columns(pf_ratio=100 * pl.col("po2") / pl.col("fio2"))
    days = (
        table.group_by("patient_id", day=pl.col("collected_at").dt.date())
        .agg(
            gases=pl.len(),
            suspect_gases=pl.sum("suspect"),
            pf_ratio=pl.min("pf_ratio"),
            pf_ratio_without_suspects=pl.col("pf_ratio").filter(~pl.col("suspect")).min(),
        )
        .with_columns(sofa=_sofa("pf_ratio"), sofa_without_suspects=_sofa("pf_ratio_without_suspects"))
    )
    return Oxygenation(table.with_columns(sofa=_sofa("pf_ratio")), days.sort("patient_id", "day"))


def _sofa(ratio: str) -> pl.Expr:
    return pl.sum_horizontal(((pl.col(ratio) < limit).cast(pl.Int8) for limit in _SOFA_LIMITS), ignore_nulls=False)
