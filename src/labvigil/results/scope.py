"""What a model covers: its analytes and their units, its wards, and the ages that it has seen."""

import math
from functools import cache

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from labvigil.results.catalogue import Catalogue
from labvigil.results.interference import spoilt_by

FEWEST_RESULTS, FEWEST_PATIENTS = 30, 8  # for an analyte to be learnt
AGE_GROUPS = {"newborns": 28 / 365.25, "infants": 2, "children": 12, "adolescents": 16, "adults": float("inf")}
_MOST_ANALYTES, _MOST_WARDS = 1000, 200
_FEWEST_ON_A_WARD, _FEWEST_OF_AN_AGE, _FEWEST_REPEATS = 20, 10, 100
_FEWEST_TO_JUDGE_A_UNIT = 20  # patients


@cache
def age_group() -> pl.Expr:
    return pl.coalesce(pl.when(pl.col("age") < limit).then(pl.lit(name)) for name, limit in AGE_GROUPS.items())


class Scope(BaseModel):
    model_config = ConfigDict(frozen=True)

    units: dict[str, str | None]  # by analyte, commonest first
    usual: dict[str, tuple[float, float]]  # the range of 98% of each analyte's results
    codes: dict[str, str]  # the analyte that each local test code was in training
    wards: list[str]
    age_groups: list[str]
    has_history: bool  # whether enough patients came back for their past to be learnt from

    @property
    def analytes(self) -> list[str]:
        return list(self.units)

    @classmethod
    def of(cls, results: pl.DataFrame) -> Scope:
        value, patients = pl.col("value"), pl.col("patient_id").n_unique()
        analytes = (
            results.group_by("analyte")
            .agg(pl.max("unit"), pl.len(), patients, low=value.quantile(0.01), high=value.quantile(0.99))
            .filter(
                pl.col("len") >= FEWEST_RESULTS, pl.col("patient_id") >= FEWEST_PATIENTS, pl.col("low") < pl.col("high")
            )
            .sort("len", "analyte", descending=[True, False])
            .head(_MOST_ANALYTES)
        )
        covered = results.filter(pl.col("analyte").is_in(analytes["analyte"].implode()))
        wards = covered.drop_nulls("ward").group_by("ward").agg(patients).sort("patient_id", "ward", descending=True)
        ages = covered.drop_nulls("age").group_by(group=age_group()).agg(patients)
        seen = ages.filter(pl.col("patient_id") >= _FEWEST_OF_AN_AGE)["group"]
        times = covered.group_by("patient_id", "analyte").agg(pl.col("collected_at").n_unique())["collected_at"]
        return cls(
            units=dict(analytes.select("analyte", "unit").rows()),
            usual={name: (low, high) for name, low, high in analytes.select("analyte", "low", "high").rows()},
            codes=dict(
                covered.select("test_code", "analyte")
                .drop_nulls()
                .unique()
                .unique("test_code", keep="none")
                .sort("test_code")
                .rows()
            ),
            wards=wards.filter(pl.col("patient_id") >= _FEWEST_ON_A_WARD)["ward"].head(_MOST_WARDS).to_list(),
            age_groups=[name for name in AGE_GROUPS if name in seen] or ["adults"],
            has_history=(times - 1).sum() >= _FEWEST_REPEATS,
        )

    def aligned(
        self, results: pl.DataFrame, catalogue: Catalogue, doubted: dict[str, str] | None = None
    ) -> tuple[pl.DataFrame, list[str]]:
        """The same rows under the model's names and units, with a null analyte where it cannot judge; and notes.

        `doubted` is from `doubted_units`, where a larger sample than these results has been looked at.
        """
        analyte, results = pl.col("analyte"), self._renamed(results)
        refused = self.doubted_units(results, catalogue) if doubted is None else dict(doubted)
        results = catalogue.converted(results, self.units)
        if results["value"].has_nulls():
            refused |= {
                name: f"its unit, {unit}, cannot be converted to the model's {self.units[name]}"
                for name, unit in results.filter(pl.col("value").is_null()).select("analyte", "unit").unique().rows()
            }
        notes = [f"{name} was not checked: {why}." for name, why in sorted(refused.items())]
        judged = analyte.is_in([name for name in self.units if name not in refused])
        judged &= spoilt_by(results, catalogue).is_null()
        return results.with_columns(analyte=pl.when(judged & self.covers_age()).then(analyte)), notes

    def _renamed(self, results: pl.DataFrame) -> pl.DataFrame:
        analyte, code = pl.col("analyte"), pl.col("test_code")
        if self.codes and results["test_code"].count():
            known = code.replace_strict(self.codes, default=None)
            held = results.select(known.filter(known != analyte).unique()).to_series()  # under another name in this run
            results = results.with_columns(
                analyte=pl.coalesce(known, pl.when(code.is_null() | ~analyte.is_in(held.implode())).then(analyte))
            )
        return results

    def unitless(self, results: pl.DataFrame) -> pl.DataFrame:
        """The results whose unit, here or in training, was not stated."""
        analyte, unknown = pl.col("analyte"), [name for name, unit in self.units.items() if not unit]
        if not unknown and not results["unit"].has_nulls():
            return results.clear()
        return self._renamed(results).filter(pl.col("unit").is_null() | analyte.is_in(unknown), analyte.is_not_null())

    def doubted_units(self, results: pl.DataFrame, catalogue: Catalogue) -> dict[str, str]:
        """The analytes without a stated unit whose size shows that it is not the model's, and why."""
        refused = {}
        medians = self.unitless(results).group_by("analyte").agg(pl.median("value"), pl.col("patient_id").n_unique())
        for name, median, patients in medians.rows():
            low, high = self.usual.get(name, (median, median))
            # A few patients may all be ill, so for them it takes another unit that fits well and is far off.
            worths = (worth for worth in catalogue[name].other_units.values() if abs(math.log(worth)) > 1)
            explained = any(low <= median * factor <= high for worth in worths for factor in (worth, 1 / worth))
            if (explained or patients >= _FEWEST_TO_JUDGE_A_UNIT) and not low <= median <= high:
                refused[name] = (
                    f"its median is {median:g} but was {low:g} to {high:g} in training, so its unit seems to differ"
                )
        return refused

    def factors(self, catalogue: Catalogue) -> dict[str, float]:
        """From the catalogue's unit to the model's, where that is known. Size tells an unstated unit."""
        factors = {}
        for name, unit in self.units.items():
            entry = catalogue[name]
            if unit is None and entry.typical and self.usual[name][1] > 0:
                options = [1.0, *(1 / worth for worth in entry.other_units.values())]
                middle = math.sqrt(max(self.usual[name][0], self.usual[name][1] / 30) * self.usual[name][1])
                factors[name] = options[int(np.abs(np.log(np.multiply(options, entry.typical / middle))).argmin())]
            elif name in catalogue and (conversion := catalogue.conversion(name, entry.unit, unit)):
                factors[name] = conversion[0]
        return factors

    def covers_age(self) -> pl.Expr:
        return age_group().is_in(self.age_groups).fill_null(True)
