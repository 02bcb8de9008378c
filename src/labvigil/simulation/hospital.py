"""A synthetic hospital's results, with known errors planted in them."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from labvigil.results.errors import InputError
from labvigil.results.table import CONTEXT, conform
from labvigil.simulation.laboratory import ADD_ONS, ANALYSERS, REPORTED, as_reported, in_the_tube
from labvigil.simulation.patients import Patients, make_patients
from labvigil.simulation.schedule import TUBES, WARDS, Schedule, make_schedule

MOST_SPECIMENS = 10_000_000
_FIRST_DAY = datetime(2025, 1, 6)  # a Monday
_NEIGHBOUR_HOURS = 1.0
_BEDSIDE_SHARE, _TWO_WAY_SHARE = 0.7, 0.6  # of mix-ups


@dataclass(frozen=True)
class Hospital:
    results: pl.DataFrame
    context: pl.DataFrame
    errors: pl.DataFrame  # specimen_id, error, detail, partner_specimen_id


def simulate_hospital(specimens: int, *, seed: int = 0, wrong_blood: float = 1.0) -> Hospital:
    """Error rates are per 1,000 specimens. Under one seed, the patients are the same at every rate."""
    if not 1 <= specimens <= MOST_SPECIMENS:
        raise InputError(f"The number of specimens must be from 1 to {MOST_SPECIMENS:,}, but is {specimens:,}.")
    rng, mishaps = np.random.default_rng(seed).spawn(2)
    schedule = make_schedule(specimens, rng)
    patients = make_patients(schedule, rng)
    blood, draws = in_the_tube(patients.blood), _draws(schedule, patients)
    ids = np.zeros(schedule.tubes.shape, np.int64)
    by_time = np.argsort(schedule.hours, kind="stable")
    ids[by_time] = np.cumsum(schedule.tubes[by_time]).reshape(ids.shape)
    source, bedside = _mix_ups(schedule, wrong_blood / 1000, mishaps)

    results, errors = [], []
    for t, tube in enumerate(TUBES):
        drawn = np.flatnonzero(schedule.tubes[:, t])
        origin = source[drawn, t]
        values = as_reported({name: level[origin] for name, level in blood.items()}, tube, rng)
        for analytes, share in ADD_ONS.items():
            ordered = rng.random(len(drawn)) < share
            values |= {name: np.where(ordered, values[name], np.nan) for name in analytes if name in values}
        tubes = draws[drawn].with_columns(
            specimen_id=_named("S", ids[drawn, t]),
            analyser=pl.format(f"{tube} {{}}", pl.Series(rng.integers(ANALYSERS[tube], size=len(drawn)) + 1)),
            resulted_at=pl.col("collected_at")
            + pl.duration(minutes=pl.lit(rng.gamma(4, 2 if tube == "blood gas" else 12, len(drawn)).astype(int) + 2)),
            specimen_type=pl.lit("arterial" if tube == "blood gas" else None, pl.String),
        )
        results += [
            tubes.with_columns(analyte=pl.lit(name), value=values[name], unit=pl.lit(unit)).filter(
                pl.col("value").is_not_nan()
            )
            for name, (unit, _) in REPORTED[tube].items()
        ]
        exchanged = pl.Series((source[origin, t] == drawn) & schedule.tubes[origin, t])
        errors.append(
            tubes.with_columns(
                error=pl.lit("wrong_blood"),
                detail=pl.Series(np.where(bedside[drawn], "whole draw", "one tube"), dtype=pl.String),
                partner_specimen_id=pl.when(exchanged).then(_named("S", ids[origin, t])),
            )
            .select("specimen_id", "error", "detail", "partner_specimen_id")
            .filter(origin != drawn)
        )
    table = conform(pl.concat(results)).sort("specimen_id", "analyte")
    return Hospital(table, _context(draws, patients), pl.concat(errors).sort("specimen_id"))


def _named(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(8)


def _draws(schedule: Schedule, patients: Patients) -> pl.DataFrame:
    return pl.DataFrame({"patient_id": _named("P", schedule.patient), "age": patients.age}).with_columns(
        collected_at=pl.lit(_FIRST_DAY) + pl.duration(minutes=pl.lit(np.round(60 * schedule.hours).astype(int))),
        ward=pl.Series([ward.name for ward in WARDS]).gather(schedule.ward),
        sex=pl.Series(["F", "M"]).gather(patients.male.astype(int)),
    )


def _mix_ups(schedule: Schedule, rate: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each draw and tube, the draw whose blood it holds; and whether the whole draw was mixed up."""
    source = np.repeat(np.arange(len(schedule.hours))[:, None], len(TUBES), axis=1)
    bedside, involved = np.zeros((2, len(source)), bool)
    order = np.lexsort((schedule.hours, schedule.ward))
    first, second = order[:-1], order[1:]
    neighbours = (schedule.ward[first] == schedule.ward[second]) & (schedule.patient[first] != schedule.patient[second])
    neighbours &= schedule.hours[second] - schedule.hours[first] <= _NEIGHBOUR_HOURS
    neighbours &= (schedule.tubes[first] & schedule.tubes[second]).any(1)
    wanted = round(rate * schedule.tubes.sum())
    for place in rng.permutation(np.flatnonzero(neighbours)):
        pair = rng.permutation([first[place], second[place]])
        if wanted <= 0:
            break
        if involved[pair].any():
            continue
        involved[pair], bedside[pair] = True, rng.random() < _BEDSIDE_SHARE
        tubes = (
            np.arange(len(TUBES)) if bedside[pair[0]] else rng.choice(np.flatnonzero(schedule.tubes[pair].all(0)), 1)
        )
        for label, donor in (pair, pair[::-1])[: 1 + (rng.random() < _TWO_WAY_SHARE)]:
            source[label, tubes] = donor
            wanted -= schedule.tubes[label, tubes].sum()
    return source, bedside


def _context(draws: pl.DataFrame, patients: Patients) -> pl.DataFrame:
    soon = pl.col("collected_at") + pl.duration(minutes=45)
    treatments = {"transfusion": patients.transfused_after, "dialysis": patients.dialysed_after}
    events = (
        draws.filter(when).select("patient_id", at=soon, kind=pl.lit(kind), value=1.0)
        for kind, when in treatments.items()
    )
    return conform(pl.concat(events), CONTEXT).sort("at", "patient_id", "kind")
