"""The reviewer's picture: each result against the range in which it was expected."""

import numpy as np
import polars as pl
from scipy.special import fdtrc, stdtrit

from labvigil.checks.comparison import Comparison, Suspects
from labvigil.checks.evidence import surprise
from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.joint import FREEDOM
from labvigil.results.catalogue import Catalogue
from labvigil.results.groups import sum_by
from labvigil.results.progress import each

_REACH = stdtrit(FREEDOM, 0.975)  # the range holds 95% of correct results
_MOST_NAMED, _MEMBERS = 3, 2


def expected_ranges(outlook: Outlook, tubes: np.ndarray, suspects: Suspects) -> pl.DataFrame:
    """For each result of each tube, given the history and those tubes of the draw that are outside its suspect.

    Columns: `tube`, `row` in the table, `analyte`, `expected`, `low`, `high`, `distance` in spreads, `part`
    (its share of the tube's whole surprise) and `typical` (the share of patients whose blood is rarer).
    """

    def ranges(batch: np.ndarray) -> pl.DataFrame:
        comparisons = [
            Comparison(outlook, member, suspects.take(batch)) for member in outlook.expectation.members[:_MEMBERS]
        ]
        means, variances, typical = np.array([_given_the_rest(c) for c in comparisons]).transpose(1, 0, 2)
        c, mean, spread = comparisons[0], means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
        distance = (outlook.scaled[0, c.rows] - mean) / spread
        distance[distance * outlook.draws.bound[c.rows] < 0] = 0
        low, expected, high = outlook.expectation.scale.values(
            c.analyte, mean[:, None] + spread[:, None] * [-_REACH, 0, _REACH]
        ).T
        table = {
            "tube": outlook.draws.tube[c.rows],
            "row": outlook.draws.row[c.rows],
            "expected": expected,
            "low": low,
            "high": high,
        }
        table |= {"distance": distance, "part": surprise(distance), "typical": typical.mean(0)}
        return pl.DataFrame(table).filter(table["tube"] == tubes[batch][c.case])

    table = pl.concat(each("Explaining", ranges, suspects.batches(outlook)))
    part = (pl.col("part") / pl.sum("part").over("tube")).fill_nan(0)
    return table.with_columns(part, analyte=outlook.results["analyte"].gather(table["row"])).sort(
        "tube", -pl.col("part"), "row"
    )


def _given_the_rest(c: Comparison) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, own, others = len(c.size), c.forecast.loadings, c.rest.forecast.loadings
    factors = sum_by(c.rest.group, others * c.rest_solved, count)
    solved, explained = c.rest.solve(others), np.zeros(len(own))
    for factor in range(own.shape[1] if len(others) else 0):
        known = sum_by(c.rest.group, others * solved[:, [factor]], count)
        explained += own[:, factor] * np.einsum("ij,ij->i", own, known[c.case])
    typical = fdtrc(c.size, FREEDOM, c.recorded().rarity[:, 0] / c.size)
    return c.forecast.mean + (own * factors[c.case]).sum(1), c.forecast.spread**2 - explained, typical[c.case]


def is_outside() -> pl.Expr:
    return pl.col("distance").abs() > _REACH


def furthest(ranges: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """For each `tube`, `furthest` names the results that lie furthest out, in words."""
    labels = {name: catalogue.label(name) for name in ranges["analyte"].unique()}
    side = pl.when(pl.col("distance") > 0).then(pl.lit("high")).otherwise(pl.lit("low"))
    words = pl.format("{} {}", pl.col("analyte").replace_strict(labels), side)
    named = words.filter(is_outside() | (pl.int_range(pl.len()) == 0)).head(_MOST_NAMED)
    return ranges.group_by("tube").agg(furthest=named.str.join(", "))
