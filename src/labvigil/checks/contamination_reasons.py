"""What to tell a reviewer about a contaminated tube: the fluid, its share, and the results that it spoils."""

import numpy as np
import polars as pl

from labvigil.checks.comparison import Comparison, Suspects
from labvigil.checks.fluid_fit import FluidFit
from labvigil.checks.ranges import expected_ranges, furthest
from labvigil.expectation.ensemble import Outlook
from labvigil.results.catalogue import Catalogue
from labvigil.results.progress import each
from labvigil.simulation.dilution import Mixer

_LEAST_ACCOUNTED = 0.25  # of the furthest result's change, or the fluid does not explain the tube
_TOLERATED = 0.1  # the relative error allowed in an analyte for which the catalogue gives none


def explain_contamination(
    outlook: Outlook, flagged: pl.DataFrame, fluids: list[str], mixer: Mixer, catalogue: Catalogue
) -> tuple[pl.DataFrame, pl.DataFrame]:
    tubes, scope = flagged["tube"].to_numpy(), outlook.expectation.scope
    suspects, factors = Suspects(outlook.draws.tube_draw[tubes], tubes), scope.factors(catalogue)
    limits = [catalogue[name].allowable_error for name in scope.analytes]
    absolute = np.array(
        [(limit.absolute or 0) * factors.get(name, 0) for name, limit in zip(scope.analytes, limits, strict=True)]
    )
    relative = np.array(
        [limit.percent / 100 if limit.percent else 0 if limit.absolute else _TOLERATED for limit in limits]
    )
    labels = pl.Series([catalogue.label(name) for name in scope.analytes])
    leaks = np.array(["haemolysis" in catalogue[name].affected_by for name in scope.analytes])

    def best(batch: np.ndarray) -> pl.DataFrame:
        c = Comparison(outlook, 0, suspects.take(batch))
        weighed = c.recorded()
        fits, shares = FluidFit(c, mixer).of(c.values, weighed)
        fluid = (fits + np.log(mixer.chance)).argmax(1)
        share = shares[np.arange(len(batch)), fluid]
        true = outlook.expectation.scale.values(c.analyte, c.forecast.mean)
        moved = mixer.mixed(c.analyte, true, fluid[c.case], share[c.case]) - true
        error, distance = np.abs(moved), weighed.residuals[:, 0] / c.forecast.spread
        worst = np.lexsort((np.abs(distance), c.case))[np.cumsum(c.size) - 1]
        accounts = moved[worst] / (c.values[worst, 0] - true[worst] + 1e-9) > _LEAST_ACCOUNTED
        excess = error / np.maximum(absolute[c.analyte], relative[c.analyte] * np.abs(true)).clip(1e-9)
        spoilt = pl.DataFrame({"tube": tubes[batch][c.case], "label": labels.gather(c.analyte), "excess": excess})
        # Results that are diluted alike tie, and their last digits depend on the batch.
        spoilt = spoilt.filter(pl.col("excess") > 1).sort(-pl.col("excess").round_sig_figs(3), "label")
        found = pl.DataFrame({"tube": tubes[batch], "fluid": pl.Series(fluids).gather(fluid), "fluid_share": share})
        others = np.bincount(c.case, (excess > 1) & (distance * moved > 0) & (np.abs(distance) > 2) & ~leaks[c.analyte])
        found = found.with_columns(
            like_haemolysis=leaks[c.analyte[worst]] & (distance[worst] > 0) & (others == 0),
            accounts=accounts,
            carried_over=mixer.is_blood[fluid],
            swells_red_cells=mixer.swelling[fluid].any(1),
        )
        return found.join(spoilt.group_by("tube").agg(unreliable=pl.col("label").str.join(", ")), on="tube", how="left")

    ranges = expected_ranges(outlook, tubes, suspects)
    findings = pl.concat(each("Naming fluids", best, suspects.batches(outlook))).join(
        furthest(ranges, catalogue), on="tube"
    )
    percent = (100 * pl.col("fluid_share")).round().clip(1).cast(pl.Int32)
    what = pl.when("carried_over").then(pl.format("Looks like carry-over of {}", "fluid"))
    opening = what.otherwise(pl.format("Looks mixed with {}, about {}% of the specimen", "fluid", percent))
    reason = pl.concat_str(
        pl.format("{}: {}.", opening, "furthest"),
        pl.when("like_haemolysis").then(pl.lit("Haemolysis that was not reported would look the same.")),
        pl.format("Unreliable: {}.", "unreliable"),
        separator=" ",
        ignore_nulls=True,
    )
    action = (
        pl.when("carried_over")
        .then(pl.lit("Redraw, in the right order of draw."))
        .otherwise(pl.lit("Redraw away from the line."))
    )
    named = pl.when("accounts")
    return findings.select(
        "tube",
        "swells_red_cells",
        "carried_over",
        named.then(pl.col("fluid", "fluid_share", "unreliable")),
        cause=named.then(pl.lit("contamination")).otherwise(pl.lit("unexplained")),
        reason=named.then(reason).otherwise(
            pl.format("Does not fit this patient, nor any known fluid: {}.", "furthest")
        ),
        action=named.then(action).otherwise(pl.lit("Check the tube, and redraw.")),
    ), ranges
