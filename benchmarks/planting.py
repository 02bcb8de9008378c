"""Errors planted in real results, for the benchmarks beside this file."""

import numpy as np
import polars as pl

from labvigil.checks.contamination import SOLUTES
from labvigil.results.catalogue import Catalogue
from labvigil.results.draws import Draws
from labvigil.results.fluids import all_fluids
from labvigil.results.scope import Scope
from labvigil.simulation.dilution import Mixer, reporting_steps, rounded
from labvigil.simulation.swaps import Donors


def split(results):
    """The first two thirds of the patients to arrive, and the rest."""
    arrival = results.group_by("patient_id").agg(pl.min("collected_at")).sort("collected_at", "patient_id")
    late = pl.col("patient_id").is_in(arrival["patient_id"].tail(arrival.height // 3).implode())
    return results.filter(~late), results.filter(late)


def swapped(results, rng):
    """Another patient's values, for every specimen."""
    scope = Scope.of(results)
    draws = Draws.of(results, scope)
    source = Donors(draws, len(scope.units)).results_for(np.arange(len(draws.value)), draws.tube, rng)
    return results[draws.row].select("specimen_id", "analyte", altered=draws.value[source])


def contaminated(results, rng):
    """A fluid of the shipped list, for every specimen with a chemistry panel."""
    scope, catalogue = Scope.of(results), Catalogue()
    draws, mixer = Draws.of(results, scope), Mixer.of(all_fluids({}), scope.factors(catalogue), scope.units, catalogue)
    fluid, share = (per_tube[draws.tube] for per_tube in mixer.random(draws.tube_draw.shape, rng))
    step = reporting_steps(draws.analyte, draws.value, len(scope.units))[draws.analyte]
    altered = rounded(mixer.mixed(draws.analyte, draws.value, fluid, share), step, rng)
    table = results[draws.row].select("specimen_id", "analyte", altered=altered)
    return table.filter(pl.col("analyte").is_in(SOLUTES).sum().over("specimen_id") >= 5)


def with_one_error_each(results, altered, most, rng):
    """Copies of patients' records, each ending in one altered specimen; and those specimens' new ids."""
    targets = results.join(altered, on="specimen_id", how="semi")
    targets = targets.select("patient_id", target="specimen_id", until="collected_at").unique().sort("target")
    targets = targets[rng.permutation(targets.height)[:most]].with_row_index("copy")
    table = results.join(targets, on="patient_id").filter(pl.col("collected_at") <= pl.col("until"))
    table = table.join(altered, left_on=["specimen_id", "analyte"], right_on=["specimen_id", "analyte"], how="left")
    wrong = pl.when(pl.col("specimen_id") == pl.col("target")).then("altered")
    renamed = (pl.format("{}/{}", column, "copy").alias(column) for column in ("patient_id", "specimen_id"))
    ids = targets.select(pl.format("{}/{}", "target", "copy")).to_series()
    return table.with_columns(*renamed, value=pl.coalesce(wrong, "value")).select(results.columns), ids
