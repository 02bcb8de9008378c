"""Errors planted in a laboratory's own results.

Each kind gives altered rows of the results table, with the `target` specimen whose error they make, and its `detail`.
"""

import numpy as np
import polars as pl

from labvigil.results.draws import Draws
from labvigil.results.fluids import all_fluids
from labvigil.results.scope import Scope
from labvigil.results.settings import Settings
from labvigil.results.table import hours
from labvigil.simulation.dilution import Mixer, reporting_steps, rounded, with_anion_gap
from labvigil.simulation.swaps import Donors

BEDSIDE_SHARE = 0.5  # of mix-ups, which take every tube of the draw
FEWEST_DILUTED = 3  # results in a tube that a fluid is added to
DRAW = ("patient_id", "collected_at", "utc_offset")


def swapped(results: pl.DataFrame, scope: Scope, rng: np.random.Generator) -> pl.DataFrame:
    """For every specimen, another patient's values: in that tube alone, or in its whole draw."""
    draws = Draws.of(results, scope)
    if not len(draws):
        return _none(results)
    bedside = (rng.random(len(draws)) < BEDSIDE_SHARE) & (np.bincount(draws.tube_draw) > 1)
    whole, own = bedside[draws.draw], np.arange(len(draws.row))
    group = np.where(whole, draws.tube[draws.starts[draws.draw]], draws.tube)
    source = Donors(draws, len(scope.units)).results_for(own, group, rng)
    detail = pl.Series(["one tube", "whole draw"]).gather(whole.astype(int))
    altered = results[draws.row].with_columns(*results[draws.row[source]]["value", "comparator"], detail=detail)
    altered = altered.with_columns(group=group).filter(source != own)
    targets = altered.select("group", target="specimen_id").unique(maintain_order=True)
    return altered.join(targets, on="group", maintain_order="left_right").drop("group")


def contaminated(results: pl.DataFrame, scope: Scope, settings: Settings, rng: np.random.Generator) -> pl.DataFrame:
    """A random fluid and share, in every tube that has enough results for it to dilute."""
    draws, fluids, catalogue = Draws.of(results, scope), all_fluids(settings.fluids), settings.catalogue
    if not len(draws) or not fluids:
        return _none(results)
    mixer = Mixer.of(fluids, scope.factors(catalogue), scope.units, catalogue)
    fluid, share = (per_tube[draws.tube] for per_tube in mixer.random(draws.tube_draw.shape, rng))
    swell = rng.random(len(draws.tube_draw))[draws.tube]
    step = reporting_steps(draws.analyte, draws.value, len(scope.units))[draws.analyte]
    mixed = rounded(mixer.mixed(draws.analyte, draws.value, fluid, share, swell), step, rng)
    mixed = np.where(draws.bound, draws.value, mixed)
    mixed = with_anion_gap(scope.analytes, draws.analyte, draws.tube, draws.value[:, None], mixed[:, None])[:, 0]
    table = results[draws.row].with_columns(
        value=mixed.round(6), detail=pl.Series(list(fluids)).gather(fluid), target="specimen_id"
    )
    diluted = np.bincount(draws.tube, mixer.displaced.max(0)[draws.analyte]) >= FEWEST_DILUTED
    changed = np.bincount(draws.tube, np.abs(mixed - draws.value) > 1e-6) > 0
    return table.filter((diluted & changed)[draws.tube])


def entered_as_arterial(results: pl.DataFrame) -> pl.DataFrame:
    """Every gas that was recorded as venous, with nothing changed but its type."""
    oxygen = pl.col("analyte").is_in(["po2", "so2"]).any().over("specimen_id")
    gases = results.filter(pl.col("specimen_type").str.ends_with("venous"), oxygen)
    return gases.with_columns(target="specimen_id", detail="specimen_type", specimen_type=pl.lit("arterial"))


def _none(results: pl.DataFrame) -> pl.DataFrame:
    return results.clear().with_columns(target="specimen_id", detail="specimen_id")


def records_ending_in(
    targets: pl.Series,
    results: pl.DataFrame,
    context: pl.DataFrame,
    altered: pl.DataFrame | None = None,
    without: pl.Series | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """For each target specimen, a copy of its patient's results and context, up to its draw, with its error alone.

    A copy is a patient of its own, named after the target. The target keeps its id, and its fellows get new ones.
    The specimens of `without` are left out of the earlier draws.
    """
    ends = results.filter(pl.col("specimen_id").is_in(targets.implode())).unique("specimen_id", maintain_order=True)
    ends = ends.select("patient_id", target="specimen_id", until=hours(), day=pl.col("collected_at").dt.offset_by("1d"))
    table = results.join(ends, on="patient_id", maintain_order="right_left").filter(hours() <= pl.col("until"))
    if without is not None:
        table = table.filter(~pl.col("specimen_id").is_in(without.implode()) | (hours() == pl.col("until")))
    if altered is not None:
        key = ["target", "specimen_id", "analyte"]
        table = table.update(altered.select(*key, "value", "comparator", "specimen_type"), on=key, include_nulls=True)
    own = pl.col("specimen_id") == pl.col("target")
    fellow = pl.concat_str("specimen_id", "target", separator="\x1f")
    table = table.with_columns(patient_id="target", specimen_id=pl.when(own).then("target").otherwise(fellow))
    events = context.join(ends, on="patient_id", maintain_order="right_left").filter(pl.col("at") <= pl.col("day"))
    return table.select(results.columns), events.with_columns(patient_id="target").select(context.columns)
