"""What the sections share: how much evidence is enough, shares with intervals, and figures as plain data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from labvigil.metrics import Estimate, bootstrap, proportion

Figures = dict[str, Any]
FEWEST_PATIENTS, FEWEST_ERRORS, FEWEST_CORRECT = 10, 30, 200
PLANTED, CORRECT = pl.col("error").is_not_null(), pl.col("error").is_null()
UNKNOWN = Estimate(math.nan, math.nan, math.nan)


class NotAssessableError(Exception):
    """The data cannot give these figures. The message says what is missing."""


def section(figures: Callable[..., Figures], *arguments: Any) -> Figures:
    """The figures, or under `not_assessable` what is missing."""
    try:
        return figures(*arguments)
    except NotAssessableError as why:
        return {"not_assessable": str(why)}


def shortfall(cases: pl.DataFrame, fewest: int, what: str) -> str | None:
    count, patients = cases.height, cases["patient_id"].n_unique()
    if count >= fewest and patients >= FEWEST_PATIENTS:
        return None
    found = f"{count:,} from {patients:,}" if count else "none"
    return f"it takes {fewest} {what} from {FEWEST_PATIENTS} patients, and there are {found}"


def require(cases: pl.DataFrame, fewest: int, what: str) -> None:
    if missing := shortfall(cases, fewest, what):
        raise NotAssessableError(missing)


def widened(share: Estimate, total: int) -> Estimate:
    """At least as wide as the exact interval. Resampling cannot show an event that it never saw."""
    if math.isnan(share.value):
        return UNKNOWN
    exact = proportion(round(share.value * total), total)
    return Estimate(share.value, np.minimum(share.low, exact.low), np.maximum(share.high, exact.high))


def shares[Key](
    cases: pl.DataFrame, asked: Mapping[Key, tuple[pl.Expr, pl.Expr]], rng: np.random.Generator
) -> dict[Key, Estimate]:
    """For each pair of conditions, the share of the cases with the second that also have the first."""
    counts = [condition.sum() for hit, among in asked.values() for condition in (hit & among, among)]
    table = cases.group_by("patient_id").agg(count.alias(str(n)) for n, count in enumerate(counts)).sort("patient_id")
    each = table.drop("patient_id").to_numpy().astype(float)

    def figures(weight: np.ndarray) -> dict[Key, float]:
        hits, totals = (weight @ each).reshape(-1, 2).T
        return dict(zip(asked, hits / np.where(totals > 0, totals, np.nan), strict=True))

    found = bootstrap(figures, np.arange(table.height), rng, resamples=1000)
    return {key: widened(found[key], int(total)) for key, total in zip(asked, each.sum(0)[1::2], strict=True)}


def times(estimate: Estimate, factor: float | None) -> Estimate | None:
    return None if factor is None else Estimate(*(factor * part for part in asdict(estimate).values()))


def plain(item: Any) -> Any:
    """As JSON holds it, to six digits, with null for what is not known."""
    match item:
        case Estimate():
            return None if math.isnan(item.value) else plain(asdict(item))
        case Mapping():
            return {str(key): plain(value) for key, value in item.items()}
        case list() | tuple() | np.ndarray():
            return [plain(value) for value in item]
        case float() | np.floating():
            return float(f"{item:.6g}") if math.isfinite(item) else None
        case np.generic():
            return item.item()
        case datetime():
            return item.isoformat(" ", "minutes")
    return item
