"""Transfusions and dialysis that may have happened without being recorded."""

from dataclasses import replace
from math import copysign

import numpy as np
import polars as pl

from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.treatments import EFFECTS, Treatments
from labvigil.results.catalogue import Catalogue
from labvigil.results.context import nearest

# Who is a candidate, by a last result in the catalogue's units; and the usual strength: two to four units, one session.
_CANDIDATES: dict[str, tuple[dict[str, tuple[float, float]], float]] = {
    "transfusion": ({"hemoglobin": (0, 9), "hematocrit": (0, 27)}, 2.0),
    "dialysis": ({"creatinine": (3, np.inf)}, 1.3),
}
_RECENT_HOURS = 72


def as_if_treated(outlook: Outlook) -> tuple[Outlook, np.ndarray]:
    """The outlook had every candidate just been treated, and which draws are candidates."""
    draws, history, scope = outlook.draws, outlook.history, outlook.expectation.scope
    factors, assumed = scope.factors(Catalogue()), np.zeros((len(draws), len(EFFECTS)))
    for k, kind in enumerate(EFFECTS):
        ranges, strength = _CANDIDATES[kind]
        for name in ranges.keys() & factors.keys():
            rows = np.flatnonzero((draws.analyte == scope.analytes.index(name)) & (history.before[:-1] >= 0))
            last = draws.value[history.before[rows]] / factors[name]
            assumed[draws.draw[rows[(last > ranges[name][0]) & (last < ranges[name][1])]], k] = strength
    recorded = history.treatments or Treatments(np.zeros_like(assumed), np.zeros_like(assumed))
    return replace(outlook, history=replace(history, treatments=replace(recorded, assumed=assumed))), assumed.sum(1) > 0


def suggestions(outlook: Outlook, ranges: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """For each tube of `ranges`, a sentence on a `treatment` that would explain it, if none is recorded."""
    factors, specimens = outlook.expectation.scope.factors(catalogue), outlook.results[ranges["row"]]
    before = pl.col("expected") / pl.col("analyte").replace_strict(factors, default=None, return_dtype=pl.Float64)
    sentences, recorded = [], {}
    for kind, (candidates, _) in _CANDIDATES.items():
        # The expected value leans towards the normal, so it gets some room.
        moved = (
            (pl.col("analyte") == name)
            & before.is_between(0.85 * low, 1.15 * high)
            & (copysign(1, EFFECTS[kind][name][0]) * (pl.col("value") / pl.col("expected")).log() > 0.15)
            for name, (low, high) in candidates.items()
        )
        recorded[kind] = (nearest(specimens, outlook.context, kind)["apart"] < _RECENT_HOURS).fill_null(False)
        sentence = pl.lit(f"The change would also fit {kind}, though none is recorded.")
        sentences.append(pl.when(pl.any_horizontal(moved).any() & ~pl.first(kind)).then(sentence))
    return ranges.with_columns(specimens["value"], **recorded).group_by("tube").agg(treatment=pl.coalesce(sentences))
