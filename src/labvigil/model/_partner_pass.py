"""The second pass over a large input. A swap's partner is another patient, and so mostly in another part.

Suspect draws are gathered into blocks by ward and time, and screened again beside their neighbours' histories.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import polars as pl

from labvigil.checks.partners import NEARBY_HOURS, neighbourhood
from labvigil.model._findings import FINDINGS
from labvigil.model._model import Model
from labvigil.model._screening import Screening, screen_with
from labvigil.results.parts import Parts
from labvigil.results.settings import Settings
from labvigil.results.shelf import BY_PATIENT, BY_TIME, KEYS_AN_HOUR, Piece, Shelf, between, discard, loaded
from labvigil.results.table import BY_RULE, TREATMENTS, hours

_DRAW = ["patient_id", "hours"]
_NEEDS = pl.Schema({"block": pl.Int64, "patient_id": pl.String, "until": pl.Float64, "suspect": pl.Boolean})
_ROUNDING = 1e-6  # hours
_SUSPECT = (
    (pl.col("status") == "flagged")
    & pl.col("wrong_blood").is_not_null()
    & (
        ~pl.col("cause").is_in(["contamination", "sample_type", *BY_RULE])
        | pl.col("runner_up").eq_missing("wrong_blood")
    )
)


@dataclass(frozen=True)
class Panel:
    models: list[tuple[Model, pl.Expr]]  # each with the patients that it screens
    doubts: list[dict[str, str]]  # each one's, of unstated units
    settings: Settings

    def screenings(
        self, results: pl.DataFrame, context: pl.DataFrame, chosen: pl.Series | None = None
    ) -> list[Screening]:
        if chosen is None and len(self.models) == 1:
            return [screen_with(self.models[0][0], results, context, self.settings, None, self.doubts[0])]
        asked = results if chosen is None else results.filter(pl.col("specimen_id").is_in(chosen.implode()))
        return [
            screen_with(model, results, context, self.settings, asked.filter(theirs)["specimen_id"].unique(), doubted)
            for (model, theirs), doubted in zip(self.models, self.doubts, strict=True)
        ]


def with_partners(
    panel: Panel, results: Parts, context: list[pl.LazyFrame], findings: Sequence[Piece], cuts: Sequence[float]
) -> pl.DataFrame:
    """The findings of the suspect draws, anew. `findings` are the first pass's, BY_TIME, to be cut at `cuts`."""
    workspace, margin = results.workspace, NEARBY_HOURS * KEYS_AN_HOUR + 2
    spans = [
        (place, low, high, between(findings, low - margin, high + margin))
        for place, (low, high) in enumerate(pairwise(cuts))
    ]
    most = math.ceil(workspace.part / workspace.shares)
    planned = workspace.share_out("Finding neighbours", partial(_blocks, workspace.shelf, most), spans)
    needs, chosen = [piece for piece, _ in planned], {**own for _, own in planned}
    if not chosen:
        return FINDINGS.to_frame()
    parts = list(zip(results.beside(needs), results.each, context, strict=True))
    gathered = workspace.share_out("Gathering neighbours", partial(_gathered, workspace.shelf, most), parts)
    histories, events = ([*own for own in pieces] for pieces in zip(*gathered, strict=True))
    work = partial(_again, panel, histories, events)
    revised = workspace.share_out("Looking for partners in other parts", work, list(chosen.items()))
    discard([*needs, *histories, *events])
    return pl.concat(revised)


def _blocks(
    shelf: Shelf, most: int, span: tuple[int, float, float, pl.LazyFrame]
) -> tuple[Piece, dict[int, list[str]]]:
    """The patients that each block needs, who have up to about `most` results, and the specimens that it screens."""
    place, low, high, part = span
    own = _SUSPECT & BY_TIME.is_between(low, high, "left")
    tubes = loaded(part.select(*_DRAW, "specimen_id", "ward", "results", "usable", suspect=own))
    by_draw = tubes.join(tubes.filter("suspect"), on=_DRAW, how="semi").group_by(_DRAW).agg("specimen_id").rows()
    tubes_of = {(patient, time): ids for patient, time, ids in by_draw}
    draws = (
        tubes.sort(~pl.col("usable"), "specimen_id")  # a draw is on the ward of its first usable tube
        .group_by(_DRAW)
        .agg(pl.first("ward", "results", "usable"), pl.col("suspect").any())
        .drop_nulls("ward")
        .sort("ward", "hours", "patient_id")
    )
    block, needs, chosen, size = place * 2**24, dict[int, dict[str, float]](), dict[int, list[str]](), 0
    suspects = set[tuple[int, str]]()
    for ward in draws.filter(pl.col("suspect").any().over("ward")).partition_by("ward"):
        times, patients, sizes = ward["hours"].to_numpy(), ward["patient_id"].to_list(), ward["results"].to_list()
        usable = times[ward["usable"].to_numpy()]
        for at in ward["suspect"].arg_true():
            if size > most:
                block, size = block + 1, 0
            near, present = neighbourhood(times, times[at], usable), needs.setdefault(block, {})
            size += sum(
                count for name, count in set(zip(patients[near], sizes[near], strict=True)) if name not in present
            )
            for name, time in zip(patients[near], times[near], strict=True):
                present[name] = max(time, present.get(name, time))
            chosen.setdefault(block, []).extend(tubes_of[patients[at], times[at]])
            suspects.add((block, patients[at]))
    rows = [(block, name, time, (block, name) in suspects) for block in needs for name, time in needs[block].items()]
    return shelf.put(pl.DataFrame(rows, _NEEDS, orient="row"), BY_PATIENT), chosen


def _gathered(shelf: Shelf, most: int, part: tuple[pl.LazyFrame, ...]) -> tuple[list[Piece], list[Piece]]:
    """Results and events by block. A patient may be in many blocks, so only `most` rows are copied at a time."""
    needs, results, events = map(loaded, part)

    def shelved(table: pl.DataFrame, needed: pl.Expr) -> list[Piece]:
        rows = table.with_row_index().lazy().join(needs.lazy(), on="patient_id").filter(needed)
        wanted = rows.select("block", "index").sort(pl.all()).collect()
        slices = (wanted.slice(start, most) for start in range(0, max(wanted.height, 1), most))
        return [shelf.put(table[some["index"]].with_columns(some["block"]), pl.col("block")) for some in slices]

    earlier = hours() <= pl.col("until") + _ROUNDING  # nothing depends on later results
    telling = pl.col("kind").is_in(TREATMENTS) | pl.col("suspect")  # vital signs bear only on a patient's own gases
    return shelved(results, earlier), shelved(events, telling)


def _again(panel: Panel, histories: list[Piece], events: list[Piece], block: tuple[int, list[str]]) -> pl.DataFrame:
    number, chosen = block
    results, context = (loaded(between(pieces, number, number + 1).drop("block")) for pieces in (histories, events))
    runs = panel.screenings(results, context, pl.Series(chosen))
    return pl.concat(run.findings for run in runs)
