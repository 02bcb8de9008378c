"""The checks' stories compete, so that a specimen gets one cause."""

import numpy as np
import polars as pl

from labvigil.checks.interface import Check
from labvigil.expectation.ensemble import Outlook

_PREVALENCE = 0.001  # at which the stories are weighed, whatever the probabilities are then stated at
_HEAD_START = {"sample_type": np.log(4)}  # among gases, a wrong type is that much commoner than wrong blood
_CLOSE = np.log(5)


def assess_all(checks: dict[str, Check], outlook: Outlook) -> dict[str, pl.DataFrame]:
    """Each check's assessment, with `log_ratio` lowered as far as another check explains the tube, and `claim`.

    Claims are log ratios that can be compared between checks.
    """
    assessed = {name: check.assess(outlook) for name, check in checks.items()}
    claims = {name: table["log_ratio"].fill_null(-np.inf).to_numpy() for name, table in assessed.items()}
    if {"wrong_blood", "contamination"} <= claims.keys():
        # Each judge knows one error only, and is as sure of the other. One that knows both shares out the larger claim.
        swap, fluid = claims["wrong_blood"], claims["contamination"]
        lead, most = assessed["contamination"]["against_wrong_blood"].to_numpy(), np.maximum(swap, fluid)
        claims["wrong_blood"] = np.fmin(swap, most - np.maximum(lead, 0))
        claims["contamination"] = np.fmin(fluid, most + np.minimum(lead, 0))
    if len(claims) > 1 and "wrong_blood" in claims:
        # A tube that another cause explains says nothing against the rest of its draw.
        other = np.max(
            [claim + _HEAD_START.get(name, 0) for name, claim in claims.items() if name != "wrong_blood"], axis=0
        )
        by_itself, draw = assessed["wrong_blood"]["by_itself"].to_numpy(), outlook.draws.tube_draw
        accounted = np.isin(draw, draw[other > np.maximum(np.fmin(claims["wrong_blood"], by_itself), _CLOSE)])
        claims["wrong_blood"] = np.where(accounted, np.fmin(claims["wrong_blood"], by_itself), claims["wrong_blood"])
        assessed["wrong_blood"] = assessed["wrong_blood"].with_columns(pl.col("whole_draw") & pl.Series(~accounted))
    for name, table in assessed.items():
        rivals = np.logaddexp.reduce(
            [np.full(table.height, -np.inf), *(claim for other, claim in claims.items() if other != name)]
        )
        explained = 0 if name == "sample_type" else np.logaddexp(0, rivals + np.log(_PREVALENCE))
        applies = pl.col("log_ratio").is_not_null()
        assessed[name] = table.with_columns(
            log_ratio=pl.when(applies).then(pl.Series(claims[name] - explained)),
            claim=pl.when(applies).then(pl.Series(claims[name])),
        )
    return assessed


def choose(assessed: dict[str, pl.DataFrame], thresholds: dict[str, float]) -> pl.DataFrame:
    """For each tube, the `check` that names its cause, null unless one flags it; and a close `runner_up`."""
    names = pl.Series(list(assessed))
    claims = np.column_stack(
        [table["claim"].fill_null(-np.inf) + _HEAD_START.get(name, 0) for name, table in assessed.items()]
    )
    flagged = np.any(
        [(table["log_ratio"] > thresholds[name]).fill_null(False) for name, table in assessed.items()], axis=0
    )
    order = np.argsort(-claims, axis=1, kind="stable")
    ranked = np.take_along_axis(claims, order, 1)
    second = min(1, len(names) - 1)
    close = (ranked[:, second] > np.maximum(ranked[:, 0] - _CLOSE, 0)) & bool(second)
    return pl.select(
        check=pl.when(pl.Series(flagged)).then(names.gather(order[:, 0])),
        runner_up=pl.when(pl.Series(flagged & close)).then(names.gather(order[:, second])),
    )
