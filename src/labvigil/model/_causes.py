"""The checks' stories compete, so that a specimen gets one cause."""

from itertools import permutations

import numpy as np
import polars as pl

from labvigil.checks.interface import Check
from labvigil.expectation.ensemble import Outlook

_PREVALENCE = 0.001  # at which the stories are weighed, whatever the probabilities are then stated at
_CLOSE = np.log(5)


def assess_all(checks: dict[str, Check], outlook: Outlook) -> dict[str, pl.DataFrame]:
    """Each check's assessment, with `log_ratio` lowered as far as another check explains the tube, and `claim`.

    Claims are log ratios with the check's head start, so they can be compared between checks.
    """
    assessed = {name: check.assess(outlook) for name, check in checks.items()}
    claims = {name: table["log_ratio"].fill_null(-np.inf).to_numpy() for name, table in assessed.items()}
    for name, rival in permutations(checks, 2):
        if (lead := assessed[name].get_column(f"against_{rival}", default=None)) is not None:
            claims[name], claims[rival] = _shared_out(claims[name], claims[rival], lead.to_numpy())
    for name, table in assessed.items():
        others = [claim + checks[other].head_start for other, claim in claims.items() if other != name]
        if others and "by_itself" in table:
            # A tube that another cause explains says nothing against the rest of its draw.
            alone, draw = np.fmin(claims[name], table["by_itself"].to_numpy()), outlook.draws.tube_draw
            accounted = np.isin(draw, draw[np.max(others, axis=0) > np.maximum(alone, _CLOSE)])
            claims[name] = np.where(accounted, alone, claims[name])
            assessed[name] = table.with_columns(pl.col("whole_draw") & pl.Series(~accounted))
    for name, table in assessed.items():
        rivals = np.logaddexp.reduce(
            [np.full(table.height, -np.inf), *(claim for other, claim in claims.items() if other != name)]
        )
        explained = np.logaddexp(0, rivals + np.log(_PREVALENCE)) if checks[name].gives_way else 0
        applies = pl.col("log_ratio").is_not_null()
        assessed[name] = table.with_columns(
            log_ratio=pl.when(applies).then(pl.Series(claims[name] - explained)),
            claim=pl.when(applies).then(pl.Series(claims[name] + checks[name].head_start)),
        )
    return assessed


def _shared_out(one: np.ndarray, other: np.ndarray, lead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each judge knows one error only, and is as sure of the other. One that knows both shares out the larger claim."""
    most = np.maximum(one, other)
    return np.fmin(one, most + np.minimum(lead, 0)), np.fmin(other, most - np.maximum(lead, 0))


def choose(assessed: dict[str, pl.DataFrame], thresholds: dict[str, float]) -> pl.DataFrame:
    """For each tube, the `check` that names its cause, null unless one flags it; and a close `runner_up`."""
    names = pl.Series(list(assessed))
    claims = np.column_stack([table["claim"].fill_null(-np.inf) for table in assessed.values()])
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
