"""What the synthetic hospital charts beside its results: treatments, and vital signs around each gas."""

import numpy as np
import polars as pl

from labvigil.results import physiology
from labvigil.results.table import CONTEXT, conform
from labvigil.simulation.patients import Patients
from labvigil.simulation.schedule import TUBES, Schedule

_MINUTES = np.arange(-10, 11)  # around a gas, at which the oximeter is read


def chart(draws: pl.DataFrame, schedule: Schedule, patients: Patients, rng: np.random.Generator) -> pl.DataFrame:
    def events(kind: str, draw: np.ndarray, minutes: np.ndarray | int, value: np.ndarray | float) -> pl.DataFrame:
        at = pl.col("collected_at") + pl.duration(minutes=pl.lit(minutes))
        return draws[draw].select("patient_id", at=at, kind=pl.lit(kind), value=pl.lit(value, pl.Float64))

    gas = np.flatnonzero(schedule.tubes[:, TUBES.index("blood gas")])
    lined, po2 = gas[schedule.on("intensive care")[gas]], patients.blood["po2"]
    # An oximeter errs by about 2% for a patient, by less from minute to minute, and now and then loses its signal.
    noise = rng.normal(0.5, 2, (len(gas), 1)) + rng.normal(0, 0.7, (len(gas), len(_MINUTES)))
    noise -= (rng.random(noise.shape) < 0.02) * rng.uniform(5, 25, noise.shape)
    pulse = (physiology.saturation(po2[gas])[:, None] + noise).clip(30, 100).round()
    fio2 = np.clip(5 * np.round((40 - 35 * np.log(po2[lined] / 100) + rng.normal(0, 10, len(lined))) / 5), 21, 100)
    parts = [
        events("transfusion", np.flatnonzero(patients.transfused_after), 45, 1.0),
        events("dialysis", np.flatnonzero(patients.dialysed_after), 45, 1.0),
        events("spo2", np.repeat(gas, len(_MINUTES)), np.tile(_MINUTES, len(gas)), pulse.ravel()),
        events("arterial_map", lined, -1, rng.normal(78, 11, len(lined)).round()),
        events("fio2", lined, -30, fio2),
    ]
    return conform(pl.concat(parts), CONTEXT).sort("at", "patient_id", "kind")
