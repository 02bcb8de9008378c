"""How well two patients' tubes fit each other. Each half needs one patient's history, so they can be worked apart.

A *pair* is a row with a suspect tube's `specimen_id`, and results as lists. A result's `place` is within its draw.
"""

import numpy as np
import polars as pl

from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.joint import Joint
from labvigil.expectation.population import Anyone
from labvigil.results.groups import members, starts_of

_FEWEST_SHARED, _MEMBERS = 2, 2


def suspect_results(outlook: Outlook, tubes: np.ndarray, whole_draw: np.ndarray) -> pl.DataFrame:
    """For each tube, lists of the results in doubt, one an analyte; and whether each is the tube's `own`."""
    draws = outlook.draws
    rows, case = members(draws.starts, draws.tube_draw[tubes])
    results = {
        "case": case,
        "place": (rows - draws.starts[draws.draw[rows]]).astype(np.int8),
        "analyte": draws.analyte[rows],
        "score": outlook.scaled[0, rows],
        "own": draws.tube[rows] == tubes[case],
    }
    in_doubt = pl.DataFrame(results).filter(results["own"] | whole_draw[case])
    once = in_doubt.unique(["case", "analyte"], keep="first", maintain_order=True)
    return once.group_by("case", maintain_order=True).agg(pl.all()).drop("case")


def as_the_neighbours(outlook: Outlook, pairs: pl.DataFrame) -> pl.DataFrame:
    """The half of the neighbour, whose `draw` it is, for those pairs that have enough analytes in common.

    It gives the log densities of both tubes as the neighbour's blood: `suspect_there` and `neighbour_there`.
    The lists become the shared results' `place` and the neighbour's `score`.
    """
    draws, lists = outlook.draws, ("place", "analyte", "score", "own")
    distinct, which = np.unique(pairs["draw"], return_inverse=True)
    rows, draw = members(draws.starts, distinct)
    row_of = np.full((len(distinct), len(outlook.expectation.scale)), len(draws.value))
    np.minimum.at(row_of, (draw, draws.analyte[rows]), rows)
    results = pairs.select(lists).with_row_index("pair").explode(lists)
    results = results.with_columns(row=row_of[which[results["pair"]], results["analyte"]])
    results = results.filter(pl.col("row") < len(draws.value))
    sizes = np.bincount(results["pair"], minlength=pairs.height)
    results = results.filter(sizes[results["pair"]] >= _FEWEST_SHARED)

    rows = results["row"].to_numpy()
    scores = np.column_stack([results["score"], outlook.scaled[0, rows]])
    densities = _log_densities(outlook, rows, sizes[sizes >= _FEWEST_SHARED], scores)
    results = results.with_columns(score=scores[:, 1], tube=draws.tube[rows])
    # The partner is the neighbour's tube that has most of the suspect tube's analytes.
    tubes = results.filter("own").group_by("pair", "tube").len().sort("len", "tube", descending=[True, False])
    tubes = tubes.unique("pair", keep="first")
    partners = tubes.select("pair", partner_specimen_id=outlook.tubes["specimen_id"].gather(tubes["tube"]))
    shared = results.group_by("pair", maintain_order=True).agg("place", "score")
    shared = shared.with_columns(suspect_there=densities[:, 0], neighbour_there=densities[:, 1])
    rest = pairs.drop(*lists, "draw").with_row_index("pair")
    return shared.join(partners, on="pair", how="left").join(rest, on="pair").drop("pair")


def log_ratios(outlook: Outlook, pairs: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The half of the suspect, whose `draw` it is, for pairs that `as_the_neighbours` gave.

    The ratios are: that the suspect tube is the neighbour's blood, and not anyone's; and that the neighbour's tube
    is this patient's, and not its own.
    """
    draws, draw, sizes = outlook.draws, pairs["draw"].to_numpy(), pairs["place"].list.len().to_numpy().astype(int)
    rows = np.repeat(draws.starts[draw], sizes) + pairs["place"].explode().to_numpy()
    neighbour_here = _log_densities(outlook, rows, sizes, pairs["score"].explode().to_numpy()[:, None])[:, 0]

    # Most neighbours share the same results of the suspect.
    earliest = pairs.with_row_index().select(pl.min("index").over("draw", "place")).to_series()
    first, like = np.unique(earliest, return_inverse=True)
    rows = rows[members(starts_of(sizes), first)[0]]
    anyone = [
        Anyone(population, draws.analyte[rows], sizes[first], draws.ward[draw[first]]).fit_of(outlook.scaled[0, rows])
        for population in outlook.expectation.populations[:_MEMBERS]
    ]
    suspect_anywhere = np.mean([fit.log_density for fit in anyone], 0)[like]
    return pairs["suspect_there"].to_numpy() - suspect_anywhere, neighbour_here - pairs["neighbour_there"].to_numpy()


def _log_densities(outlook: Outlook, rows: np.ndarray, sizes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For groups of results, had they given each column of `scores`; the members' mean."""
    if not len(rows):
        return np.zeros((0, scores.shape[1]), scores.dtype)
    asked = outlook.expectation.members[:_MEMBERS]
    inputs, forecast = outlook.forecast_of(asked, np.unique(outlook.draws.draw[rows]))
    places = np.searchsorted(inputs.rows, rows)
    each = (
        Joint(forecast.take(own), sizes, own).log_density_at(scores - forecast.mean[own, None])
        for own in (places + turn * len(inputs.rows) for turn in range(len(asked)))
    )
    return np.mean(list(each), 0)
