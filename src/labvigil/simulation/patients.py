"""What is in each synthetic patient's blood at each draw: set points, illness and treatment."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labvigil.results.groups import changes, opener
from labvigil.simulation.schedule import Schedule


class Quantity(NamedTuple):
    """A healthy median; then spreads of its logarithm, and how far each disorder moves that."""

    median: float
    between: float
    within: float
    moved_by: dict[str, float]


# The blood count is tuned towards a published hospital population (docs/simulation.md).
QUANTITIES = {
    "hemoglobin": Quantity(
        13.9,
        0.11,
        0.025,
        {"illness": -0.16, "bleeding": -0.12, "kidney": -0.04, "iron": -0.04, "male": 0.05, "water": -0.025},
    ),
    "mcv": Quantity(91.5, 0.066, 0.006, {"iron": -0.05, "liver": 0.012, "age": 0.012}),
    "mchc": Quantity(33.5, 0.03, 0.014, {"iron": -0.018, "illness": -0.005}),
    "rdw": Quantity(13.8, 0.1, 0.012, {"iron": 0.07, "illness": 0.03, "kidney": 0.025, "liver": 0.02}),
    "wbc": Quantity(7.7, 0.33, 0.12, {"illness": 0.1, "infection": 0.3, "marrow": -0.7}),
    "platelets": Quantity(
        255, 0.35, 0.07, {"infection": -0.1, "liver": -0.15, "marrow": -0.7, "iron": 0.08, "water": -0.03}
    ),
    "sodium": Quantity(139.5, 0.013, 0.007, {"water": -0.018, "illness": -0.006}),
    "potassium": Quantity(4.1, 0.055, 0.055, {"kidney": 0.05, "acid": 0.03}),
    "bicarbonate": Quantity(25.5, 0.07, 0.04, {"acid": -0.1, "kidney": -0.035, "lung": 0.04}),
    "anion_gap": Quantity(10.5, 0.13, 0.1, {"acid": 0.12, "kidney": 0.1}),
    "urea_nitrogen": Quantity(14, 0.24, 0.1, {"kidney": 0.5, "illness": 0.12, "age": 0.14, "water": -0.08}),
    "creatinine": Quantity(0.82, 0.17, 0.045, {"kidney": 0.55, "male": 0.12, "age": 0.05, "water": -0.03}),
    "glucose": Quantity(94, 0.08, 0.12, {"diabetes": 0.28, "illness": 0.12, "infection": 0.06}),
    "calcium": Quantity(9.4, 0.03, 0.02, {"illness": -0.045, "water": -0.012, "kidney": -0.01}),
    "magnesium": Quantity(2.0, 0.08, 0.06, {"kidney": 0.04}),
    "phosphate": Quantity(3.4, 0.12, 0.13, {"kidney": 0.14}),
    "albumin": Quantity(4.2, 0.06, 0.03, {"illness": -0.16, "liver": -0.05, "water": -0.03}),
    "alp": Quantity(76, 0.3, 0.06, {"liver": 0.25, "illness": 0.08}),
    "alt": Quantity(21, 0.4, 0.11, {"liver": 0.65, "male": 0.12}),
    "ast": Quantity(22, 0.25, 0.12, {"liver": 0.7, "illness": 0.12}),
    "bilirubin": Quantity(0.5, 0.38, 0.18, {"liver": 0.55}),
    "inr": Quantity(1.02, 0.06, 0.035, {"liver": 0.1, "illness": 0.08}),
    "ptt": Quantity(29, 0.1, 0.07, {"liver": 0.05, "illness": 0.08}),
    "pco2": Quantity(40, 0.07, 0.07, {"lung": 0.1, "acid": -0.06}),
    "po2": Quantity(100, 0.12, 0.2, {"lung": -0.14}),
    "lactate": Quantity(1.0, 0.2, 0.2, {"acid": 0.25, "illness": 0.25, "liver": 0.08}),
    "hba1c": Quantity(5.3, 0.055, 0.012, {"diabetes": 0.2}),
}
TRANSFUSE_BELOW, TRANSFUSION_GAIN = 7.8, 1.7  # g/dL of haemoglobin
_TRANSFUSION_LASTS_HOURS, _DIALYSIS_LASTS_HOURS = 240, 30
_DIALYSIS_CLEARS = {
    "urea_nitrogen": -0.9,
    "creatinine": -0.7,
    "potassium": -0.2,
    "phosphate": -0.45,
    "bicarbonate": 0.15,
}


@dataclass(frozen=True)
class Patients:
    """One row per draw of a schedule."""

    age: np.ndarray
    male: np.ndarray
    blood: dict[str, np.ndarray]
    transfused_after: np.ndarray
    dialysed_after: np.ndarray


def make_patients(schedule: Schedule, rng: np.random.Generator) -> Patients:
    count, people = len(schedule.hours), schedule.patient.max() + 1

    def personal(values: np.ndarray) -> np.ndarray:
        return values[schedule.patient]

    def chronic(share: float, size: float) -> np.ndarray:
        return personal((rng.random(people) < share) * rng.gamma(3, size / 3, people))

    def ever_on(ward: str) -> np.ndarray:
        return personal(np.bincount(schedule.patient, schedule.on(ward), people) > 0)

    def wander(hours: float) -> np.ndarray:
        """A course of unit spread that forgets its past over so many hours, with the odd sudden turn."""
        kept = np.exp(-_gaps(schedule) / hours)
        return _follow(schedule, kept, np.sqrt(1 - kept**2) * rng.standard_t(5, count).clip(-5, 5) * 0.78)

    age, male = personal(np.clip(96 - rng.gamma(3.2, 10.5, people), 18, 99).round()), personal(rng.random(people) < 0.5)
    illness = schedule.each("illness") * np.exp(0.3 * wander(120))
    disorders = {
        "illness": illness,
        "age": (age - 60) / 20,
        "male": 2.0 * male - 1,
        "kidney": np.where(ever_on("dialysis"), 3.6, chronic(0.15, 1)) + 0.7 * illness * np.maximum(wander(150), -0.3),
        "liver": chronic(0.08, 1.3) + 0.8 * illness * np.maximum(wander(200), 0),
        "marrow": ever_on("oncology") * np.clip(0.5 + 0.7 * wander(250), 0, 3),
        "iron": chronic(0.2, 1.5),
        "diabetes": chronic(0.18, 1.5),
        "bleeding": illness * np.maximum(wander(150), -0.5),
        "lung": chronic(0.1, 1) + 0.7 * illness * wander(40),
        **{
            name: (0.2 + 0.8 * illness) * wander(hours)
            for name, hours in (("infection", 90), ("water", 70), ("acid", 40))
        },
    }
    blood = {}
    for name, quantity in QUANTITIES.items():
        own = quantity.between * (0.95 * personal(rng.normal(size=people)) + 0.3 * wander(1000))
        passing = quantity.within * (0.7 + 0.3 * illness) * (0.7 * wander(36) + 0.7 * rng.normal(size=count))
        moved = sum(size * disorders[disorder] for disorder, size in quantity.moved_by.items())
        blood[name] = quantity.median * np.exp(own + passing + moved)

    inpatient = schedule.each("draws") > 2
    transfused = inpatient & (blood["hemoglobin"] < TRANSFUSE_BELOW) & (rng.random(count) < 0.4)
    given = _after(schedule, transfused, _TRANSFUSION_LASTS_HOURS).clip(max=2.5) * TRANSFUSION_GAIN
    donated = given / (blood["hemoglobin"] + given)
    blood["hemoglobin"] += given
    blood["mcv"] += donated * (90 - blood["mcv"])
    blood["rdw"] *= 1 + 0.2 * donated
    dialysed = schedule.on("dialysis") | (inpatient & (blood["creatinine"] > 5) & (rng.random(count) < 0.25))
    cleared = _after(schedule, dialysed, _DIALYSIS_LASTS_HOURS).clip(max=1)
    for name, size in _DIALYSIS_CLEARS.items():
        blood[name] *= np.exp(size * cleared)
    return Patients(age, male, blood, transfused, dialysed)


def _gaps(schedule: Schedule) -> np.ndarray:
    return np.where(changes(schedule.patient), np.inf, np.diff(schedule.hours, prepend=0))


def _after(schedule: Schedule, treated: np.ndarray, hours: float) -> np.ndarray:
    """What is left, at each draw, of treatments given just after earlier ones."""
    kept = np.exp(-_gaps(schedule) / hours)
    return _follow(schedule, kept, kept * np.roll(treated, 1))


def _follow(schedule: Schedule, kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """x = kept * (the patient's previous x) + added."""
    depth, out = np.arange(len(kept)) - opener(changes(schedule.patient)), added.copy()
    for rows in np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth)))[1:]:
        out[rows] += kept[rows] * out[rows - 1]
    return out
