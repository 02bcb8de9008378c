"""The other half of a swap: a patient drawn nearby whose results fit crosswise. Evidence for a reviewer only.

`find_partners` takes the steps of the search in turn. A large input takes each of them on other parts.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from labvigil.checks.crosswise import as_the_neighbours, log_ratios, suspect_results
from labvigil.expectation.ensemble import Outlook
from labvigil.results import calendar
from labvigil.results.groups import members
from labvigil.results.progress import each
from labvigil.results.settings import Settings

NEARBY_HOURS = 2.0
REACH = NEARBY_HOURS + 0.01  # of a search for those nearby, which rounding must not cut short
MOST_NEIGHBOURS = 80
_LEAST_CERTAINTY = 0.75
_PAIRS_AT_ONCE, _SUSPECTS_AT_ONCE = 4000, 2000

# From flagged tubes, each with `tube`, `whole_draw` and `probability`, to the partners, by specimen id.
type Search = Callable[[Outlook, pl.DataFrame], dict[str, str]]


def obstacle(results: pl.DataFrame, settings: Settings) -> str | None:
    """Why a partner cannot be looked for in these results, if it cannot."""
    if not results["ward"].count():
        return "the data has no wards"
    if settings.real_dates is None and calendar.lacks_rhythm(results):
        return calendar.shifted(results, settings) or "collection times have no daily rhythm, so they do not look real"
    return calendar.shifted(results, settings)


def neighbourhood(times: np.ndarray, at: float) -> slice:
    """Of a ward's draws in order of time, enough for a search. It is twice the limit, since some may be unusable."""
    low, here, high = np.searchsorted(times, [at - REACH, at, at + REACH])
    start, end = times[max(low, here - MOST_NEIGHBOURS)], times[min(high, here + MOST_NEIGHBOURS) - 1]
    return slice(np.searchsorted(times, start), np.searchsorted(times, end, "right"))


def find_partners(outlook: Outlook, flagged: pl.DataFrame) -> dict[str, str]:
    """The `Search` among the outlook's own patients."""
    if flagged.is_empty():
        return {}
    draws, found = draws_of(outlook), dict[str, str]()
    for some in suspects_of(outlook, flagged).sort("hours").iter_slices(_SUSPECTS_AT_ONCE):
        found |= clear_partners(outlook, weighed_by_neighbours(outlook, paired(some, draws)))
    return found


def draws_of(outlook: Outlook) -> pl.DataFrame:
    """A draw is on the ward of its first usable tube."""
    return outlook.results["patient_id", "ward"][outlook.draws.first_rows].with_columns(hours=outlook.draws.hours)


def suspects_of(outlook: Outlook, flagged: pl.DataFrame) -> pl.DataFrame:
    """All that a neighbour needs to know of each flagged tube."""
    tubes = flagged["tube"].to_numpy()
    about = draws_of(outlook)[outlook.draws.tube_draw[tubes]]
    about = about.with_columns(outlook.tubes["specimen_id"].gather(tubes), flagged["probability"])
    return about.hstack(suspect_results(outlook, tubes, flagged["whole_draw"].to_numpy())).drop_nulls("ward")


def paired(suspects: pl.DataFrame, draws: pl.DataFrame) -> pl.DataFrame:
    """Each suspect with each draw nearby, as `neighbour` and `neighbour_hours`."""
    wards = pl.Enum(suspects["ward"].unique().sort())
    place = pl.col("ward").cast(wards, strict=False).to_physical() * 1e8 + pl.col("hours")  # wards lie far apart
    draws = draws.with_columns(place=place).drop_nulls("place").sort("place", "patient_id")
    low, here, high = (
        np.searchsorted(draws["place"], suspects.select(place).to_series() + hours)
        for hours in (-NEARBY_HOURS - 1e-4, 0, NEARBY_HOURS + 1e-4)
    )
    low, high = np.maximum(low, here - MOST_NEIGHBOURS // 2), np.minimum(high, here + MOST_NEIGHBOURS // 2)
    near, suspect = members(np.column_stack([low, high]).ravel(), 2 * np.arange(suspects.height))
    neighbours = draws[near].select(neighbour="patient_id", neighbour_hours="hours")
    return suspects.drop("ward")[suspect].hstack(neighbours).filter(pl.col("neighbour") != pl.col("patient_id"))


def weighed_by_neighbours(outlook: Outlook, pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs that can be compared. The outlook must have their neighbours."""
    pairs = _with_draw(outlook, pairs, "neighbour", "neighbour_hours").drop("neighbour", "neighbour_hours")
    return pl.concat(each("Looking for partners", lambda some: as_the_neighbours(outlook, some), _batches(pairs)))


def clear_partners(outlook: Outlook, pairs: pl.DataFrame) -> dict[str, str]:
    """From all the weighed pairs of some suspects, whom the outlook must have."""
    if pairs.is_empty():
        return {}
    pairs = _with_draw(outlook, pairs, "patient_id", "hours")
    there, back = np.hstack(each("Choosing partners", lambda some: log_ratios(outlook, some), _batches(pairs)))
    # Half of all wrong tubes are taken to have a partner, who is any of the neighbours alike.
    odds = pl.col("ratio") / pl.len().over("specimen_id") * pl.col("probability") / 2
    certainty = odds / (odds.sum().over("specimen_id") + 1 - pl.col("probability") / 2)
    ratio = np.exp(np.minimum(there + back, 500, dtype=float))
    clear = pairs.with_columns(ratio=ratio).filter(certainty >= _LEAST_CERTAINTY, (there > -2) & (back > 0))
    return dict(clear.select("specimen_id", "partner_specimen_id").drop_nulls().rows())


def _with_draw(outlook: Outlook, pairs: pl.DataFrame, patient: str, time: str) -> pl.DataFrame:
    """In order of `draw`, so that each is forecast once."""
    draws = draws_of(outlook).select(draw=pl.int_range(pl.len()), whose="patient_id", when=_instant("hours"))
    pairs = pairs.with_columns(whose=patient, when=_instant(time)).join(draws, on=["whose", "when"])
    return pairs.drop("whose", "when").sort("draw")


def _instant(hours: str) -> pl.Expr:
    """In milliseconds. Hours that were worked out in different tables can differ in the last bit."""
    return (pl.col(hours) * 3_600_000).round().cast(pl.Int64)


def _batches(pairs: pl.DataFrame) -> list[pl.DataFrame]:
    return list(pairs.iter_slices(_PAIRS_AT_ONCE)) or [pairs]
