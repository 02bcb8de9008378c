"""Who is bled in the synthetic hospital, where, when, and into which tubes."""

from dataclasses import dataclass

import numpy as np

from labvigil.results.groups import changes, members, opener, starts_of

TUBES = ("chemistry", "blood count", "coagulation", "blood gas", "hba1c")


@dataclass(frozen=True)
class Ward:
    name: str
    share: float  # of all visits
    draws: float  # in a visit, on average
    hours_apart: float
    round_at: float | None  # the hour of the phlebotomy round; None for draws at any hour
    illness: float
    tubes: tuple[float, ...]  # the chance of each of TUBES in a draw
    weekdays_only: bool = False


WARDS = (
    Ward("outpatients", 0.46, 1, 24, 9.5, 0.15, (0.9, 0.8, 0.1, 0, 0.3), weekdays_only=True),
    Ward("emergency", 0.22, 1.2, 4, None, 0.7, (0.95, 0.95, 0.35, 0.15, 0)),
    Ward("medical", 0.13, 5, 24, 6.5, 0.8, (0.95, 0.85, 0.2, 0.02, 0.02)),
    Ward("surgical", 0.1, 4, 24, 6.5, 0.7, (0.85, 0.9, 0.3, 0.02, 0)),
    Ward("oncology", 0.035, 6, 24, 7, 0.9, (0.8, 1, 0.15, 0, 0)),
    Ward("intensive care", 0.04, 14, 6, None, 1.3, (0.6, 0.55, 0.3, 0.7, 0)),
    Ward("dialysis", 0.015, 8, 48, 7.5, 0.4, (1, 0.6, 0.05, 0, 0), weekdays_only=True),
)
_VISITS_PER_PATIENT = 2.2
_SPECIMENS_PER_VISIT, _SPECIMENS_PER_DAY = 5, 600  # the first errs low, so that enough visits are made


@dataclass(frozen=True)
class Schedule:
    """One row per draw, by patient and then time. The clock starts at midnight on a Monday."""

    patient: np.ndarray
    visit: np.ndarray
    ward: np.ndarray
    hours: np.ndarray
    tubes: np.ndarray  # a column for each of TUBES

    def on(self, name: str) -> np.ndarray:
        return self.ward == [ward.name for ward in WARDS].index(name)

    def each(self, field: str) -> np.ndarray:
        """That field of each draw's ward."""
        return _by_ward(field)[self.ward]


def _by_ward(field: str) -> np.ndarray:
    return np.array([getattr(ward, field) for ward in WARDS], float)


def make_schedule(specimens: int, rng: np.random.Generator) -> Schedule:
    visits = specimens // _SPECIMENS_PER_VISIT + 100
    days = int(np.clip(specimens / _SPECIMENS_PER_DAY, 7, 730))
    ward = rng.choice(len(WARDS), visits, p=_by_ward("share"))
    patient = rng.integers(int(visits / _VISITS_PER_PATIENT), size=visits)
    count = rng.geometric(1 / _by_ward("draws")[ward])
    _, visit = members(starts_of(count), np.arange(visits))
    nth, ward = np.arange(len(visit)) - opener(changes(visit)), ward[visit]

    apart, round_at = _by_ward("hours_apart")[ward], _by_ward("round_at")[ward]
    arrival = (24 * rng.integers(days, size=visits) + rng.normal(14, 5, visits) % 24)[visit]
    any_hour = arrival + apart * (nth + rng.uniform(0, 0.6, len(visit)))
    day = (arrival + apart * nth) // 24
    day += np.where((_by_ward("weekdays_only")[ward] > 0) & (day % 7 > 4), 2, 0)
    hours = np.where(np.isnan(round_at), any_hour, 24 * day + round_at + rng.gamma(2, 0.6, len(visit)) - 1)
    hours = np.round(hours % (24 * days) * 60) / 60  # stays that outlast the calendar fill its first days

    order = np.lexsort((hours, patient[visit]))
    order = order[changes(patient[visit][order], hours[order])]
    tubes = rng.random((len(order), len(TUBES))) < _by_ward("tubes")[ward[order]]
    # Exactly as many tubes as were asked for: the last patients go without.
    tubes &= np.cumsum(tubes).reshape(tubes.shape) <= specimens
    order, tubes = order[tubes.any(1)], tubes[tubes.any(1)]
    return Schedule(patient[visit][order], visit[order], ward[order], hours[order], tubes)
