"""The other half of a swap: a patient drawn nearby whose results fit crosswise. Evidence for a reviewer only."""

import numpy as np
import polars as pl

from labvigil.checks.comparison import WHOLE_DRAW, Suspects
from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.joint import Joint
from labvigil.expectation.population import Anyone
from labvigil.results import calendar
from labvigil.results.groups import members
from labvigil.results.progress import each
from labvigil.results.settings import Settings

NEARBY_HOURS = 2.0
REACH = NEARBY_HOURS + 0.01  # of a search for those nearby, which rounding must not cut short
_MOST_NEIGHBOURS, _FEWEST_SHARED, _SUSPECTS_AT_ONCE = 80, 2, 100
_SPARE = 2  # draws, since the models of one run can differ in what they can use
_LEAST_CERTAINTY, _MEMBERS = 0.75, 2


def obstacle(results: pl.DataFrame, settings: Settings) -> str | None:
    """Why a partner cannot be looked for in these results, if it cannot."""
    if not results["ward"].count():
        return "the data has no wards"
    if settings.real_dates is None and calendar.lacks_rhythm(results):
        return calendar.shifted(results, settings) or "collection times have no daily rhythm, so they do not look real"
    return calendar.shifted(results, settings)


def neighbourhood(times: np.ndarray, at: float, usable: np.ndarray | None = None) -> slice:
    """Of a ward's draws in order of time, those that are searched.

    Only the `usable` count towards the limit. If their times are not known, twice as many draws are taken.
    """
    counted, each_way = (times, _MOST_NEIGHBOURS) if usable is None else (usable, _MOST_NEIGHBOURS // 2 + _SPARE)
    low, here, high = np.searchsorted(counted, [at - REACH, at, at + REACH])
    start, end = counted[max(low, here - each_way)], counted[min(high, here + each_way) - 1]
    return slice(np.searchsorted(times, start), np.searchsorted(times, end, "right"))


def find_partners(outlook: Outlook, tubes: np.ndarray, suspects: Suspects, probability: np.ndarray) -> pl.DataFrame:
    """`tube` and `partner_specimen_id`, for those tubes whose partner is clear."""
    draws = outlook.draws
    ward = outlook.tubes["ward"].rank("dense").fill_null(0).to_numpy()[draws.tube[draws.starts[:-1]]]
    place = ward * 1e8 + draws.hours  # wards lie further apart than any two times
    order = np.argsort(place, kind="stable")
    low, here, high = (
        np.searchsorted(place[order], place[suspects.draw] + hours)
        for hours in (-NEARBY_HOURS - 1e-4, 0, NEARBY_HOURS + 1e-4)
    )
    low, high = np.maximum(low, here - _MOST_NEIGHBOURS // 2), np.minimum(high, here + _MOST_NEIGHBOURS // 2)

    def search(batch: np.ndarray) -> pl.DataFrame:
        near, suspect = members(np.column_stack([low, high]).ravel(), 2 * batch)
        pairs = pl.DataFrame(
            {"tube": tubes[batch][suspect], "draw": suspects.draw[batch][suspect], "other": order[near]}
        )
        pairs = pairs.with_columns(
            whole=suspects.tube[batch][suspect] == WHOLE_DRAW, probability=probability[batch][suspect]
        )
        return _crosswise(outlook, pairs.filter(draws.patient[pairs["draw"]] != draws.patient[pairs["other"]]))

    placed = np.flatnonzero(ward[suspects.draw] > 0)
    found = pl.concat(
        each("Looking for partners", search, np.array_split(placed, len(placed) // _SUSPECTS_AT_ONCE + 1))
    )
    return found.select("tube", partner_specimen_id=outlook.tubes["specimen_id"].gather(found["partner"]))


def _crosswise(outlook: Outlook, pairs: pl.DataFrame) -> pl.DataFrame:
    draws, sides = outlook.draws, []
    for column in ("draw", "other"):
        rows, pair = members(draws.starts, pairs[column].to_numpy())
        sides.append(
            pl.DataFrame(
                {
                    "pair": pair,
                    "analyte": draws.analyte[rows],
                    f"{column}_row": rows,
                    f"{column}_tube": draws.tube[rows],
                }
            )
        )
    own_tube = pl.col("draw_tube") == pl.col("tube")
    shared = (
        sides[0]
        .join(pairs.with_row_index("pair").cast({"pair": pl.Int64}), on="pair")
        .filter(pl.col("whole") | own_tube)
        .join(sides[1], on=["pair", "analyte"])
        .sort("pair", "draw_row", "other_row")
        .unique(["pair", "analyte"], keep="first", maintain_order=True)
        .filter(pl.len().over("pair") >= _FEWEST_SHARED)
    )
    partner = pl.col("other_tube").filter(own_tube).mode().min()
    pairs = shared.group_by("pair", maintain_order=True).agg(
        pl.first("tube", "probability", "draw"), pl.len(), partner=partner
    )
    if pairs.is_empty():
        return pairs.select("tube", "partner")
    both, sizes = shared.select("draw_row", "other_row").to_numpy(), pairs["len"].to_numpy().astype(int)
    there, back = _exchanged(outlook, both, sizes, draws.ward[pairs["draw"]])
    # Half of all wrong tubes are taken to have a partner, who is any of the neighbours alike.
    odds = pl.col("ratio") / pl.len().over("tube") * pl.col("probability") / 2
    certainty = odds / (odds.sum().over("tube") + 1 - pl.col("probability") / 2)
    pairs = pairs.with_columns(ratio=np.exp((there + back).clip(max=500)), fits=(there > -2) & (back > 0))
    return pairs.filter(certainty >= _LEAST_CERTAINTY, "fits").select("tube", "partner").drop_nulls()


def _exchanged(outlook: Outlook, both: np.ndarray, sizes: np.ndarray, ward: np.ndarray) -> np.ndarray:
    """Log ratios for each pair: the suspect tube is the neighbour's blood; the neighbour's tube is this patient's."""
    expectation, scores, ratios = outlook.expectation, outlook.scaled[0, both], []
    asked = expectation.members[:_MEMBERS]
    inputs, forecast = outlook.forecast_of(asked, np.unique(outlook.draws.draw[both]))
    places = np.searchsorted(inputs.rows, both.T)
    for turn, member in enumerate(asked):
        mine, theirs = (
            Joint(forecast.take(side), sizes, side).log_density_at(scores - forecast.mean[side, None])
            for side in places + turn * len(inputs.rows)
        )
        anyone = Anyone(expectation.populations[member], outlook.draws.analyte[both[:, 0]], sizes, ward)
        ratios.append([theirs[:, 0] - anyone.fit_of(scores[:, 0]).log_density, mine[:, 1] - theirs[:, 1]])
    return np.mean(ratios, 0)
