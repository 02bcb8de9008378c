"""Results far beyond any in training, such as a slipped decimal point.

A check weighs one story against none, and such a result fits no story: it is as unlike another patient's as this one's.
"""

import numpy as np
import polars as pl

from labvigil.checks.comparison import Suspects
from labvigil.checks.ranges import expected_ranges
from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.history import COUNT, LAST
from labvigil.results.catalogue import Catalogue
from labvigil.results.table import IMPLAUSIBLE

_DEVIATIONS = 3.0  # of the analyte's logarithm: for potassium, from about 10 mmol/L
_LIKE_THE_LAST = 1.0  # in scores. A result that the patient's last one bears out is believed.


def implausible_rows(outlook: Outlook) -> np.ndarray:
    draws, history, score = outlook.draws, outlook.history, outlook.scaled[0]
    rows = np.flatnonzero(outlook.expectation.scale.beyond(draws.analyte, score, _DEVIATIONS))
    last = history.summaries[history.before[rows]]
    borne_out = (last[:, COUNT] > 0) & (np.abs(score[rows] - last[:, LAST]) < _LIKE_THE_LAST)
    return rows[~borne_out & (draws.bound[rows] * score[rows] >= 0)]  # "under 500" does not say that it is high


def explain_implausible(outlook: Outlook, rows: np.ndarray, catalogue: Catalogue) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As a check's `explain`."""
    draws, names = outlook.draws, outlook.expectation.scope.analytes
    words = [
        f"{catalogue.label(names[draws.analyte[row]])} {'high' if outlook.scaled[0, row] > 0 else 'low'}"
        for row in rows
    ]
    findings = (
        pl.DataFrame({"tube": draws.tube[rows], "words": words})
        .group_by("tube", maintain_order=True)
        .agg(
            cause=pl.lit(IMPLAUSIBLE),
            reason=pl.format("Far beyond the laboratory's other results: {}.", pl.col("words").str.join(", ")),
            action=pl.lit("Check the tube, and redraw."),
        )
    )
    tubes = findings["tube"].to_numpy()
    return findings, expected_ranges(outlook, tubes, Suspects(draws.tube_draw[tubes], tubes))
