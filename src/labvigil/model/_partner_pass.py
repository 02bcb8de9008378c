"""The second pass over a large input. A swap's partner is another patient, and so mostly in another part.

Suspect draws are gathered into blocks by ward and time, and screened again beside their neighbours' histories.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from labvigil.checks.partners import NEARBY_HOURS, neighbourhood
from labvigil.model._findings import FINDINGS
from labvigil.model._model import Model
from labvigil.model._screening import Screening, screen_with
from labvigil.results.parts import ORDER, Parts
from labvigil.results.settings import Settings
from labvigil.results.shelf import BY_PATIENT, BY_TIME, KEYS_AN_HOUR, Piece, Shelf, compact, discard, loaded, parts_of
from labvigil.results.table import BY_RULE, hours

_DRAW = ["patient_id", "hours"]
_NEEDS = pl.Schema({"block": pl.Int64, "patient_id": pl.String, "until": pl.Float64})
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
        (place, low, high, parts_of(findings, [low - margin, high + margin])[0])
        for place, (low, high) in enumerate(pairwise(cuts))
    ]
    planned = workspace.map(
        "Finding neighbours", partial(_blocks, workspace.shelf, workspace.part / workspace.shares), spans
    )
    needs, chosen = [piece for piece, _ in planned], {block: ids for _, own in planned for block, ids in own.items()}
    if not chosen:
        return FINDINGS.to_frame()
    parts = list(zip(results.beside(needs), results.each, context, strict=True))
    gathered = workspace.map("Gathering neighbours", partial(_gathered, workspace.shelf), parts)
    histories, events = (parts_of(pieces, [*chosen, np.inf]) for pieces in zip(*gathered, strict=True))
    blocks = list(zip(histories, events, chosen.values(), strict=True))
    revised = workspace.share_out("Looking for partners in other parts", partial(_again, panel), blocks)
    discard([*needs, *(piece for pair in gathered for piece in pair)])
    return pl.concat(revised)


def _blocks(
    shelf: Shelf, most: float, span: tuple[int, float, float, pl.LazyFrame]
) -> tuple[Piece, dict[int, list[str]]]:
    """The patients that each block needs, who have up to about `most` results, and the specimens that it screens."""
    place, low, high, part = span
    own = _SUSPECT & BY_TIME.is_between(low, high, "left")
    tubes = loaded(part.select(*_DRAW, "specimen_id", "ward", "results", suspect=own))
    by_draw = tubes.join(tubes.filter("suspect"), on=_DRAW, how="semi").group_by(_DRAW).agg("specimen_id").rows()
    tubes_of, draws = {(patient, time): ids for patient, time, ids in by_draw}, tubes.drop_nulls("ward")
    draws = (
        draws.group_by("ward", *_DRAW)
        .agg(pl.first("results"), pl.col("suspect").any())
        .sort("ward", "hours", "patient_id")
    )
    block, needs, chosen, size = place * 2**24, dict[int, dict[str, float]](), dict[int, list[str]](), 0
    for ward in draws.filter(pl.col("suspect").any().over("ward")).partition_by("ward"):
        times, patients, sizes = ward["hours"].to_numpy(), ward["patient_id"].to_list(), ward["results"].to_list()
        for at in ward["suspect"].arg_true():
            if not (ids := tubes_of.pop((patients[at], times[at]), None)):  # its tubes name two wards
                continue
            if size > most:
                block, size = block + 1, 0
            near, present = neighbourhood(times, times[at]), needs.setdefault(block, {})
            size += sum(
                count for name, count in set(zip(patients[near], sizes[near], strict=True)) if name not in present
            )
            for name, time in zip(patients[near], times[near], strict=True):
                present[name] = max(time, present.get(name, time))
            chosen.setdefault(block, []).extend(ids)
    table = pl.DataFrame([(block, *need) for block, own in needs.items() for need in own.items()], _NEEDS, orient="row")
    return shelf.put(table, BY_PATIENT), chosen


def _gathered(shelf: Shelf, part: tuple[pl.LazyFrame, ...]) -> list[Piece]:
    needs, *tables = map(loaded, part)
    results, events = (table.join(needs, on="patient_id", maintain_order="left") for table in tables)
    results = results.filter(hours() <= pl.col("until") + _ROUNDING)  # nothing depends on later ones
    return [shelf.put(table.drop("until"), pl.col("block")) for table in (results, events)]


def _again(panel: Panel, block: tuple[pl.LazyFrame, pl.LazyFrame, list[str]]) -> pl.DataFrame:
    results, context = (loaded(table.drop("block")) for table in block[:2])
    runs = panel.screenings(results.sort(hours(), *ORDER[1:]), context, pl.Series(block[2]))
    return compact(pl.concat(run.findings for run in runs))
