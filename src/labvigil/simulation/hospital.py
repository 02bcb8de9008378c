"""A synthetic hospital's results, with known errors planted in them."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from labvigil.results.errors import InputError
from labvigil.results.table import conform
from labvigil.simulation import mishaps
from labvigil.simulation.charting import chart
from labvigil.simulation.laboratory import ADD_ONS, ANALYSERS, REPORTED, Blood, as_reported, in_the_tube
from labvigil.simulation.patients import Patients, make_patients
from labvigil.simulation.schedule import TUBES, WARDS, Schedule, make_schedule

MOST_SPECIMENS = 10_000_000
_FIRST_DAY = datetime(2025, 1, 6)  # a Monday


@dataclass(frozen=True)
class Hospital:
    results: pl.DataFrame
    context: pl.DataFrame
    errors: pl.DataFrame  # specimen_id, error, detail, partner_specimen_id


def simulate_hospital(
    specimens: int, *, seed: int = 0, wrong_blood: float = 1.0, contamination: float = 1.0, sample_type: float = 4.3
) -> Hospital:
    """Error rates are per 1,000 specimens, or gases. Under one seed, the patients are the same at every rate."""
    if not 1 <= specimens <= MOST_SPECIMENS:
        raise InputError(f"The number of specimens must be from 1 to {MOST_SPECIMENS:,}, but is {specimens:,}.")
    rng, for_swaps, for_fluids = np.random.default_rng(seed).spawn(3)
    schedule = make_schedule(specimens, rng)
    patients = make_patients(schedule, rng)
    blood, draws = in_the_tube(patients.blood), _draws(schedule, patients)
    ids = np.zeros(schedule.tubes.shape, np.int64)
    by_time = np.argsort(schedule.hours, kind="stable")
    ids[by_time] = np.cumsum(schedule.tubes[by_time]).reshape(ids.shape)
    source, bedside = mishaps.mix_ups(schedule, wrong_blood / 1000, for_swaps)
    mixed_up = (source != np.arange(len(source))[:, None]).any(1)
    fluids = mishaps.Fluids.planted(schedule, blood, contamination / 1000, mixed_up, for_fluids)

    results, errors = [], []
    for t, tube in enumerate(TUBES):
        drawn = np.flatnonzero(schedule.tubes[:, t])
        origin, tubes = source[drawn, t], _tubes(draws[drawn], ids[drawn, t], tube, rng)
        held = fluids.mixed_into({name: level[origin] for name, level in blood.items()}, t, drawn)
        exchanged = pl.Series((source[origin, t] == drawn) & schedule.tubes[origin, t])
        partner = pl.when(exchanged).then(_named("S", ids[origin, t]))
        planted = {
            "wrong_blood": (origin != drawn, np.where(bedside[drawn], "whole draw", "one tube")),
            "contamination": (fluids.reach(t)[drawn] > 0, np.array(fluids.names)[fluids.fluid[drawn]]),
        }
        if tube == "chemistry":
            held, index = mishaps.haemolysed(held, rng)
            tubes = tubes.with_columns(haemolysis_index=index)
        elif tube == "blood gas":
            venous, wrong = mishaps.gas_types(len(drawn), sample_type / 1000, rng)
            held, types = mishaps.from_a_vein(held, venous, rng), np.array(["arterial", "venous"])
            tubes = tubes.with_columns(specimen_type=pl.Series(types[(venous ^ wrong).astype(int)], dtype=pl.String))
            planted["sample_type"] = wrong & (origin == drawn), types[venous.astype(int)]
        results += _results(tubes, as_reported(held, tube, rng), tube, rng)
        for error, (where, detail) in planted.items():
            described = tubes.with_columns(error=pl.lit(error), detail=pl.Series(detail, dtype=pl.String))
            described = described.with_columns(partner_specimen_id=pl.when(error == "wrong_blood").then(partner))
            errors.append(described.select("specimen_id", "error", "detail", "partner_specimen_id").filter(where))
    table = pl.concat(conform(part) for part in results).sort("specimen_id", "analyte")
    return Hospital(table, chart(draws, schedule, patients, rng), pl.concat(errors).sort("specimen_id"))


def _tubes(draws: pl.DataFrame, ids: np.ndarray, tube: str, rng: np.random.Generator) -> pl.DataFrame:
    minutes = rng.gamma(4, 2 if tube == "blood gas" else 12, len(ids)).astype(int) + 2
    return draws.with_columns(
        specimen_id=_named("S", ids),
        analyser=pl.format(f"{tube} {{}}", pl.Series(rng.integers(ANALYSERS[tube], size=len(ids)) + 1)),
        resulted_at=pl.col("collected_at") + pl.duration(minutes=pl.lit(minutes)),
    )


def _results(tubes: pl.DataFrame, values: Blood, tube: str, rng: np.random.Generator) -> list[pl.DataFrame]:
    ordered = dict.fromkeys(values, np.ones(tubes.height, bool))
    for analytes, share in ADD_ONS.items():
        ordered |= dict.fromkeys(analytes, rng.random(tubes.height) < share)
    return [
        tubes.with_columns(analyte=pl.lit(name), value=values[name], unit=pl.lit(unit)).filter(ordered[name])
        for name, (unit, _) in REPORTED[tube].items()
    ]


def _named(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(8)


def _draws(schedule: Schedule, patients: Patients) -> pl.DataFrame:
    return pl.DataFrame({"patient_id": _named("P", schedule.patient), "age": patients.age}).with_columns(
        collected_at=pl.lit(_FIRST_DAY) + pl.duration(minutes=pl.lit(np.round(60 * schedule.hours).astype(int))),
        ward=pl.Series([ward.name for ward in WARDS]).gather(schedule.ward),
        sex=pl.Series(["F", "M"]).gather(patients.male.astype(int)),
    )
