"""The usual statistics of patient-based quality control, for comparisons and for the published methods."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import polars as pl
from scipy import special, stats

from labvigil.results.errors import InputError

Statistic = Literal["average", "exponential average", "sd", "median", "average of deltas"]


@dataclass(frozen=True, kw_only=True)
class MovingStatistic:
    """One statistic of one analyte's stream, with the limits and the transformation that it learnt.

    >>> stream = pl.DataFrame({"patient_id": list("ABABA"), "value": [140.0, 136, 142, 140, 141]})
    >>> MovingStatistic.fit(stream, "average of deltas", block=2).of(stream).to_list()
    [None, None, None, 3.0, 1.5]
    """

    statistic: Statistic
    block: int
    low: float = -np.inf  # of the values, or of the deltas, after any transformation
    high: float = np.inf
    winsorise: bool = True  # otherwise, what lies outside is left out
    power: float | None = None  # Box-Cox
    least: float = 0.0  # smaller values are raised to this, since Box-Cox needs positive ones

    @classmethod
    def fit(
        cls,
        stream: pl.DataFrame,
        statistic: Statistic,
        *,
        block: int,
        truncation: float = 0.0,
        winsorise: bool = True,
        box_cox: bool = False,
    ) -> MovingStatistic:
        """Learn from unbiased results, in time order. `truncation` is the share that is cut at each end."""
        if statistic not in get_args(Statistic):
            raise InputError(f"The statistic must be one of {', '.join(get_args(Statistic))}, but is {statistic!r}.")
        if block < 2 or not 0 <= truncation < 0.5:
            raise InputError(
                f"The block must be 2 or more and the truncation from 0 to under 0.5, "
                f"but they are {block} and {truncation}."
            )
        power, least, positive = None, 0.0, stream["value"].filter(stream["value"] > 0).to_numpy()
        if box_cox:
            if len(np.unique(positive)) < 2:
                raise InputError("Box-Cox needs results that are positive and not all alike.")
            power = float(np.clip(stats.boxcox_normmax(positive / np.median(positive), method="mle"), -3, 3))
            least = float(positive.min()) / 2
        inputs = cls(statistic=statistic, block=block, power=power, least=least)._inputs(stream).drop_nulls().to_numpy()
        low, high = (
            np.quantile(inputs, [truncation, 1 - truncation]) if truncation and len(inputs) else (-np.inf, np.inf)
        )
        return cls(statistic=statistic, block=block, low=low, high=high, winsorise=winsorise, power=power, least=least)

    def _inputs(self, stream: pl.DataFrame) -> pl.Series:
        values = stream["value"].cast(pl.Float64).fill_nan(None)
        if self.power is not None:
            values = pl.Series(
                "value", special.boxcox(values.clip(self.least).to_numpy(), self.power), nan_to_null=True
            )
        if self.statistic == "average of deltas":
            return stream.with_columns(values).select(pl.col("value").diff().over("patient_id")).to_series()
        return values

    def of(self, stream: pl.DataFrame) -> pl.Series:
        """The statistic after each result: null until the first block is full, and unchanged by one left out."""
        inputs = self._inputs(stream)
        inputs = inputs.clip(self.low, self.high) if self.winsorise else inputs
        used = inputs.is_between(self.low, self.high).fill_null(False)
        kept = inputs.filter(used)
        if self.statistic == "exponential average":
            smoothed = kept.ewm_mean(span=self.block, adjust=False, min_samples=self.block)
        else:
            rolling = {"sd": kept.rolling_std, "median": kept.rolling_median}.get(self.statistic, kept.rolling_mean)
            smoothed = rolling(self.block)
        return pl.Series(self.statistic, [None], pl.Float64).append(smoothed).gather(used.cum_sum())
