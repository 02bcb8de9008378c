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
    ratios = {name: table["log_ratio"].to_numpy() for name, table in assessed.items()}
    claims = {name: np.fmax(ratio, -np.inf) for name, ratio in ratios.items()}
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
            assessed[name] = _with(table, whole_draw=table["whole_draw"].to_numpy() & ~accounted)
    for name, table in assessed.items():
        rivals = np.logaddexp.reduce(
            [np.full(table.height, -np.inf), *(claim for other, claim in claims.items() if other != name)]
        )
        explained = np.logaddexp(0, rivals + np.log(_PREVALENCE)) if checks[name].gives_way else 0
        claim = np.where(np.isnan(ratios[name]), np.nan, claims[name])
        assessed[name] = _with(table, log_ratio=claim - explained, claim=claim + checks[name].head_start)
    return assessed


def _with(table: pl.DataFrame, **columns: np.ndarray) -> pl.DataFrame:
    """NaN becomes null."""
    return table[[name for name in table.columns if name not in columns]].hstack(
        [pl.Series(n, c, nan_to_null=True) for n, c in columns.items()]
    )


def _shared_out(one: np.ndarray, other: np.ndarray, lead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each judge knows one error only, and is as sure of the other. One that knows both shares out the larger claim."""
    most = np.maximum(one, other)
    return np.fmin(one, most + np.minimum(lead, 0)), np.fmin(other, most - np.maximum(lead, 0))


def choose(assessed: dict[str, pl.DataFrame], thresholds: dict[str, float]) -> pl.DataFrame:
    """For each tube, the `check` that names its cause, null unless one flags it; and a close `runner_up`."""
    claims = np.fmax(np.column_stack([table["claim"].to_numpy() for table in assessed.values()]), -np.inf)
    flagged = np.any([table["log_ratio"].to_numpy() > thresholds[name] for name, table in assessed.items()], axis=0)
    order = np.argsort(-claims, axis=1, kind="stable")
    ranked = np.take_along_axis(claims, order, 1)
    second = min(1, len(assessed) - 1)
    close = (ranked[:, second] > np.maximum(ranked[:, 0] - _CLOSE, 0)) & bool(second)
    names = pl.Series([*assessed, None])
    check, runner_up = np.where([flagged, flagged & close], order[:, [0, second]].T, len(assessed))
    return pl.DataFrame({"check": names.gather(check), "runner_up": names.gather(runner_up)})
