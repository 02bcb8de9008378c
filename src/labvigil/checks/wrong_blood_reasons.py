"""What to tell a reviewer about a tube that does not fit its patient."""

import numpy as np
import polars as pl

from labvigil.checks.comparison import WHOLE_DRAW, Suspects
from labvigil.checks.ranges import expected_ranges, furthest, is_outside
from labvigil.checks.unrecorded import suggestions
from labvigil.expectation.ensemble import Outlook
from labvigil.results.catalogue import Catalogue
from labvigil.results.settings import Settings

_RARER_THAN_ANYONE = 0.002
_LONE_PART = 0.7  # of the surprise: one measurement that holds this much stands alone
_CLEARLY_LIKELIER = np.log(5)


def explain_wrong_blood(
    outlook: Outlook, flagged: pl.DataFrame, settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`flagged` also has each tube's `partner_specimen_id`."""
    tubes = flagged["tube"].to_numpy()
    suspects = Suspects(outlook.draws.tube_draw[tubes], np.where(flagged["whole_draw"], WHOLE_DRAW, tubes))
    ranges = expected_ranges(outlook, tubes, suspects)
    findings = flagged.join(furthest(ranges, settings.catalogue), on="tube", maintain_order="left")
    findings = findings.join(_shapes(ranges, settings.catalogue), on="tube", maintain_order="left")
    findings = findings.join(suggestions(outlook, ranges, settings.catalogue), on="tube", maintain_order="left")

    partner, earlier = pl.col("partner_specimen_id"), pl.col("earlier_specimen_id")
    swap = partner.is_not_null() | ~(pl.col("rare") | (pl.col("lone") & ~pl.col("whole_draw")))
    first_visit = pl.Series(np.isnan(outlook.history.pause[suspects.draw]))
    opening = (
        pl.when(~swap & pl.col("rare"))
        .then(pl.lit("Does not fit this patient, and is unlike anyone's blood"))
        .when(~swap)
        .then(pl.lit("Does not fit this patient, in one measurement only"))
        .when(first_visit)
        .then(pl.lit("Does not fit the other tubes of its draw"))
        .when(pl.col("whole_draw"))
        .then(pl.lit("The whole draw looks like another patient's blood"))
        .otherwise(pl.lit("Looks like another patient's blood"))
    )
    culprit = pl.when(pl.col("likelier_culprit") == "earlier").then(
        pl.format("The earlier tube, {}, is the likelier culprit.", earlier)
    )
    doubt = culprit.when(pl.col("likelier_culprit") == "either").then(
        pl.format("The earlier tube, {}, could be the wrong one instead.", earlier)
    )
    reason = pl.concat_str(
        pl.format("{}: {}.", opening, "furthest"),
        pl.format("It fits crosswise with specimen {}.", partner),
        pl.when(partner.is_null()).then(doubt),
        pl.when(partner.is_null()).then("treatment"),
        separator=" ",
        ignore_nulls=True,
    )
    return findings.select(
        "tube",
        "partner_specimen_id",
        cause=pl.when(swap).then(pl.lit("wrong_blood")).otherwise(pl.lit("unexplained")),
        reason=reason,
        action=pl.when(swap)
        .then(pl.lit("Redraw and confirm identity."))
        .otherwise(pl.lit("Check the tube, and redraw.")),
    ), ranges


def _shapes(ranges: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """Whether each tube is `rare` among all patients, or strays in one `lone` measurement and what follows from it."""
    names = ranges["analyte"].unique()
    measured = ~pl.col("analyte").is_in([name for name in names if catalogue[name].derived_from])
    part = pl.col("part").filter(measured)
    return ranges.group_by("tube").agg(
        rare=pl.first("typical") < _RARER_THAN_ANYONE,
        lone=(((is_outside() & measured).sum() == 1) & (part.max() > _LONE_PART * part.sum())).fill_null(False),
    )


def culprits(outlook: Outlook, earlier: np.ndarray, with_previous: np.ndarray, without: np.ndarray) -> list[pl.Series]:
    """For each tube that has an `earlier` one: its id, and which of the two is likelier wrong."""
    names, culprit = (pl.Series([None], dtype=pl.String).new_from_index(0, len(earlier)) for _ in range(2))
    if len(later := np.flatnonzero(earlier >= 0)):
        # The earlier tube is wrong and this one right, against this one wrong and the earlier right.
        odds = np.nan_to_num(with_previous[earlier[later]]).clip(0) - without[later]
        verdicts = np.select([odds > _CLEARLY_LIKELIER, odds > -_CLEARLY_LIKELIER], ["earlier", "either"], "this")
        names.scatter(later, outlook.tubes["specimen_id"].gather(earlier[later]))
        culprit.scatter(later, pl.Series(verdicts))
    return [names.alias("earlier_specimen_id"), culprit.alias("likelier_culprit")]
