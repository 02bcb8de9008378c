"""The search for partners in a large input. A swap's partner is another patient, and so mostly in another part.

Suspects are paired by ward and time. The pairs go to their neighbours' parts, and then home. Histories stay in place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import polars as pl

from labvigil.checks import partners
from labvigil.expectation.ensemble import Outlook
from labvigil.model._findings import FINDINGS
from labvigil.model._panel import Panel
from labvigil.results.parts import Parts
from labvigil.results.shelf import BY_PATIENT, BY_TIME, KEYS_AN_HOUR, Piece, Shelf, between, cuts_of, discard, loaded
from labvigil.results.table import TREATMENTS, hours

_MARGIN = partners.NEARBY_HOURS * KEYS_AN_HOUR + 2
_ROUNDING = 1e-6  # hours
# A table is shelved, and shared out, by its `patient_id`.
_AWAY = {"patient_id": "suspect", "neighbour": "patient_id"}
_HOME = {"suspect": "patient_id", "patient_id": "neighbour"}


@dataclass(frozen=True)
class Postponed:
    """What one model's search needs from one part. Both pieces are BY_TIME."""

    model: int
    draws: Piece
    suspects: Piece


def postpone(
    shelf: Shelf, searches: list[Postponed], model: int, outlook: Outlook, flagged: pl.DataFrame
) -> dict[str, str]:
    """The search of the first pass, which only adds to `searches`."""
    tables = partners.draws_of(outlook), partners.suspects_of(outlook, flagged)
    searches.append(Postponed(model, *(shelf.put(table, BY_TIME) for table in tables)))
    return {}


def with_partners(panel: Panel, results: Parts, context: list[pl.LazyFrame], searches: list[Postponed]) -> pl.DataFrame:
    """The findings, anew, of the draws in which a tube has a partner."""
    if not searches:
        return FINDINGS.to_frame()
    workspace = results.workspace
    shelf, most = workspace.shelf, workspace.part / workspace.shares
    spans = list(pairwise(cuts_of([one.draws for one in searches], most)))
    paired = workspace.share_out("Finding neighbours", partial(_paired, shelf, most, searches), spans)
    discard([*(one.draws, one.suspects) for one in searches])

    def in_their_parts[Result](
        label: str, work: Callable[[tuple[pl.LazyFrame, ...]], Result], shelved: list[list[Piece]]
    ) -> list[Result]:
        if not (pairs := [*pieces for pieces in shelved]):
            return []
        done = workspace.share_out(label, work, results.shared_out(context, results.beside(pairs)))
        discard(pairs)
        return done

    weighed = in_their_parts("Looking for partners", partial(_weighed, shelf, panel), paired)
    return pl.concat([FINDINGS.to_frame(), *in_their_parts("Choosing partners", partial(_revised, panel), weighed)])


def _paired(shelf: Shelf, most: float, searches: list[Postponed], span: tuple[float, float]) -> list[Piece]:
    """The pairs of the suspects of one span of time, by neighbour, and no more than `most` to a piece."""
    (low, high), pieces = span, []
    for model in {one.model for one in searches}:
        own = [one for one in searches if one.model == model]
        draws = loaded(between([one.draws for one in own], low - _MARGIN, high + _MARGIN))
        suspects = loaded(between([one.suspects for one in own], low, high)).with_columns(model=model)
        for some in suspects.iter_slices(math.ceil(most / partners.MOST_NEIGHBOURS)):
            pieces.append(shelf.put(partners.paired(some, draws).rename(_AWAY), BY_PATIENT))
    return pieces


def _weighed(shelf: Shelf, panel: Panel, part: tuple[pl.LazyFrame, ...]) -> list[Piece]:
    """The pairs whose neighbours are in this part, by suspect."""
    results, context, pairs = part[0], part[1], loaded(part[2])
    histories = _histories(results, pairs, "neighbour_hours")
    events = loaded(context.filter(pl.col("kind").is_in(TREATMENTS)))  # vital signs do not bear on a forecast
    weighed = [
        partners.weighed_by_neighbours(panel.outlook(model, histories, events), own.rename(_HOME))
        for (model,), own in pairs.partition_by("model", as_dict=True).items()
    ]
    return [shelf.put(pl.concat(weighed), BY_PATIENT)] if weighed else []


def _revised(panel: Panel, part: tuple[pl.LazyFrame, ...]) -> pl.DataFrame:
    pairs, found = loaded(part[2]), dict[str, str]()
    results = _histories(part[0], pairs, "hours")
    context = loaded(part[1].filter(pl.col("patient_id").is_in(pairs["patient_id"].unique().implode())))
    for (model,), own in pairs.partition_by("model", as_dict=True).items():
        found |= partners.clear_partners(panel.outlook(model, results, context), own)
    if not found:
        return FINDINGS.to_frame()
    swapped = pl.col("specimen_id").is_in(list(found)).any()
    results = results.filter(swapped.over("patient_id"))
    draws = results.filter(swapped.over("patient_id", hours()))  # a tube's reason can name its fellows
    return pl.concat(run.findings for run in panel.screenings(results, context, draws, lambda *_: found))


def _histories(results: pl.LazyFrame, pairs: pl.DataFrame, time: str) -> pl.DataFrame:
    """The results of the pairs' patients, up to each one's latest `time`. Nothing depends on later ones."""
    needed = pairs.lazy().group_by("patient_id").agg(until=pl.max(time) + _ROUNDING)
    return loaded(results.join(needed, on="patient_id", maintain_order="left").filter(hours() <= pl.col("until")))
