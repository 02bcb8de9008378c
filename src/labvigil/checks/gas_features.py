"""What speaks for a blood gas being venous, each with the weight that physiology gives it."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from labvigil.expectation import history
from labvigil.expectation.ensemble import Outlook
from labvigil.results import physiology
from labvigil.results.context import nearest

GASES = ("po2", "so2", "pco2", "ph", "base_excess")
VALUES = ("po2", "so2", "pco2", "ph", "spo2")  # that come with the features
FRESH_HOURS, _CHARTED_HOURS = 0.25, 4.0
VITAL_HOURS = 14.0  # no vital sign or setting from further back has any bearing


class Features:
    """Columns, with the log odds of venous blood that each is expected to carry, and how sure that is."""

    def __init__(self) -> None:
        self.columns: list[np.ndarray] = []
        self.prior: list[float] = []
        self.doubt: list[float] = []

    def add(self, column: np.ndarray, prior: float, doubt: float = 0.7) -> None:
        """A feature is zero where it is unknown."""
        self.columns.append(np.nan_to_num(np.asarray(column, float)))
        self.prior.append(prior)
        self.doubt.append(doubt)

    def add_curve(
        self, x: np.ndarray, points: dict[float, float], weight: np.ndarray | float = 1, doubt: float = 0.7
    ) -> None:
        """A line through the points, level beyond them."""
        for place, prior in enumerate(points.values()):
            self.add(np.interp(x, list(points), np.eye(len(points))[place]) * weight, prior, doubt)


def completed(gas: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A gas in mmHg, % and mmol/L, with gaps filled by the Severinghaus and Siggaard-Andersen equations."""

    def filled(name: str, estimate: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(gas[name]), estimate, gas[name])

    po2, so2, pco2, ph = (
        gas[n].clip(*limits)
        for n, limits in (("po2", (1, 800)), ("so2", (1, 99.5)), ("pco2", (5, 250)), ("ph", (6.3, 8)))
    )
    excess = gas["base_excess"].clip(-35, 40)
    ph = np.where(np.isnan(ph), physiology.acidity_from_excess(excess, pco2), ph)
    bohr = 10 ** (physiology.BOHR * np.nan_to_num(ph - 7.4))
    return {
        "po2": filled("po2", physiology.tension(so2) / bohr).clip(1, 800),
        "so2": filled("so2", physiology.saturation(po2 * bohr)).clip(1, 100),
        "pco2": np.where(np.isnan(pco2), physiology.tension_from_excess(excess, ph), pco2),
        "ph": ph,
    }


def gas_features(
    outlook: Outlook, tubes: np.ndarray, row_of: dict[str, np.ndarray], factors: Sequence[float]
) -> tuple[Features, dict[str, np.ndarray]]:
    """For the tubes whose results of each of GASES are at `row_of` (-1 where absent). It looks only back."""
    draws, past = outlook.draws, outlook.history
    draw = draws.tube_draw[tubes]

    def gas_at(move: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
        rows = {name: move(row_of[name]) for name in GASES}
        return completed(
            {n: np.where(rows[n] >= 0, draws.value[rows[n]] / f, np.nan) for n, f in zip(GASES, factors, strict=True)}
        )

    now, before = gas_at(lambda rows: rows), gas_at(lambda rows: past.before[rows])
    oxygen = np.where(row_of["po2"] >= 0, row_of["po2"], row_of["so2"])
    own = past.summaries[past.before[oxygen]]
    apart = np.where(own[:, history.COUNT] > 0, draws.hours[draw] - own[:, history.AT], np.inf)
    recent, f = np.exp(-apart / 24), Features()

    f.add_curve(now["po2"], {25: 6.5, 35: 5.5, 45: 3.5, 55: 1, 65: -1, 80: -3, 120: -4, 250: -4})
    f.add((row_of["so2"] >= 0) * np.clip((88 - now["so2"]) / 10, -1, 2), 0.4)
    # Against the patient's last gas: a vein adds about 6 mmHg of pCO2 and takes 0.04 from the pH.
    f.add(recent * np.clip((now["pco2"] - before["pco2"]) / 6, -2, 2), 0.4, 0.3)
    f.add(recent * np.clip((before["ph"] - now["ph"]) / 0.04, -2, 2), 0.2, 0.3)
    f.add(recent * np.clip(np.log(before["po2"] / now["po2"]), 0, 1.5), 0.3)
    f.add(recent * (before["po2"] < 50), 0.3)
    f.add((1 - recent) * (before["po2"] < 50), 0.7)
    for name, prior in (("po2", -0.1), ("pco2", 0.2), ("ph", -0.1)):  # against the time-weighted mean
        rows = row_of[name]
        summary = past.summaries[past.before[rows]]
        known = (rows >= 0) & (summary[:, history.COUNT] > 0)
        f.add(known * recent * np.clip(outlook.scaled[0, rows] - summary[:, history.RECENT], -2, 2), prior, 0.3)
    # Arterial lines give runs of gases. A lone gas, or one among other tubes, more often comes from a needle.
    f.add(1 - recent, 0.5)
    f.add(recent * np.minimum(own[:, history.RECENT_WEIGHT], 4) / 4, -0.5)
    f.add(np.bincount(draws.tube_draw)[draw] > 1, 0)
    f.add(row_of["so2"] >= 0, 0)
    f.add(np.clip((7.35 - now["ph"]) / 0.1, -1, 2), 0.2, 0.3)

    specimens = outlook.tubes[tubes]
    pulse, line, oxygen_given = (nearest(specimens, outlook.context, kind) for kind in ("spo2", "arterial_map", "fio2"))
    gap = pulse["value"].to_numpy().clip(0, 100) - now["so2"]
    age = np.nan_to_num(pulse["apart"].to_numpy(), nan=np.inf)
    trust = np.where(age <= FRESH_HOURS, 1, 0.6 * np.exp(-age / 3) * (age < VITAL_HOURS))
    f.add_curve(gap, {1: -2, 5: -1, 9: 1, 16: 3.5, 30: 4}, trust, 1.5)
    f.add(trust * (gap < 6) * np.clip((60 - now["po2"]) / 20, 0, 1.5), -4, 1.5)  # the oximeter agrees: truly hypoxic
    charted, has_line = (table["apart"].to_numpy() <= _CHARTED_HOURS for table in (pulse, line))
    f.add(has_line, -0.5)
    f.add(charted & ~has_line, 0.7)
    # Oxygen that was just turned up, or is high, makes true hypoxaemia likelier.
    fio2 = fio2_of(oxygen_given)
    earlier = fio2_of(
        nearest(specimens.with_columns(pl.col("collected_at") - pl.duration(hours=2)), outlook.context, "fio2")
    )
    f.add(np.clip((fio2 - earlier) / 20, -1, 1), -0.4, 0.4)
    f.add(np.clip((fio2 - 40) / 40, -0.5, 1.5), -0.3, 0.4)
    return f, now | {"spo2": np.where(charted, pulse["value"].to_numpy(), np.nan)}


def fio2_of(settings: pl.DataFrame) -> np.ndarray:
    """In %, from `nearest`. A setting holds for 12 hours."""
    return np.where(settings["apart"].to_numpy() <= 12, physiology.percent(settings["value"].to_numpy()), np.nan)
