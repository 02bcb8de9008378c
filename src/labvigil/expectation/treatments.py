"""A recorded transfusion or dialysis shifts and widens the expectation.

Physiology gives the starting point, so that it works where training saw none. The forecaster learns the rest.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from labvigil.expectation.joint import Forecast
from labvigil.expectation.scale import Scale
from labvigil.results.context import nearest
from labvigil.results.draws import Draws
from labvigil.results.scope import Scope

# By analyte, as changes of its logarithm: the shift, its spread shared with the others, and its own spread.
_RED_CELLS = (0.09, 0.1, 0.0)  # a unit raises haemoglobin by about 1 g/dL, unless the patient is bleeding
EFFECTS = {
    "transfusion": {
        **dict.fromkeys(("hemoglobin", "hematocrit", "rbc"), _RED_CELLS),
        "mcv": (-0.005, 0, 0.015),
        "mch": (0, 0, 0.015),
        "mchc": (0.005, 0, 0.01),
        "rdw": (0, 0, 0.04),
        "rdw_sd": (0, 0, 0.04),
        "platelets": (-0.03, 0, 0.12),
    },
    "dialysis": {
        **dict.fromkeys(("urea_nitrogen", "urea"), (-0.35, 0.35, 0.05)),
        "creatinine": (-0.28, 0.28, 0.05),
        "urate": (-0.35, 0.35, 0.1),
        "potassium": (-0.08, 0.08, 0.06),
        "phosphate": (-0.2, 0.2, 0.1),
        "magnesium": (-0.05, 0.05, 0.04),
        "bicarbonate": (0.06, -0.06, 0.05),
        "anion_gap": (-0.1, 0.1, 0.1),
    },
}
_LASTS_HOURS = np.array([14 * 24.0, 48.0])
_MOST_EVENTS = 6


@dataclass(frozen=True)
class Treatments:
    """For each draw and kind of treatment: how many the patient has had, and the hours since the last."""

    count: np.ndarray
    since: np.ndarray
    assumed: np.ndarray | None = None  # a least strength, for asking what an unrecorded one would explain

    @classmethod
    def of(cls, draws: Draws, results: pl.DataFrame, context: pl.DataFrame) -> Treatments:
        count, since = np.zeros((2, len(draws), len(EFFECTS)))
        for k, kind in enumerate(EFFECTS):
            if kind in context["kind"]:
                last = nearest(results[draws.first_rows], context, kind).fill_null(0)
                count[:, k], since[:, k] = last["number"], last["apart"]
        return cls(count, since)

    def between(self, earlier: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """The strength of each kind of treatment since the earlier draws: 1 for a single one just now."""
        events = np.minimum(self.count[draw] - self.count[earlier], _MOST_EVENTS).clip(0)
        strength = np.sqrt(events) * np.exp(-np.minimum(self.since[draw] / _LASTS_HOURS, 20))
        return strength if self.assumed is None else np.maximum(strength, self.assumed[draw])


def effects_in_scores(scope: Scope, scale: Scale) -> np.ndarray:
    """EFFECTS for the model's analytes: by analyte, kind, and the three figures."""
    analytes = np.arange(len(scale))
    usual = scale.values(analytes, np.zeros(len(scale)))
    below, above = scale.scores(analytes, usual[:, None] * np.exp([-0.1, 0.1])).T
    logs = [[by.get(name.removesuffix("_gas"), (0, 0, 0)) for by in EFFECTS.values()] for name in scope.analytes]
    return (np.array(logs) * ((above - below) / 0.2)[:, None, None]).astype(np.float32)


def after_treatment(forecast: Forecast, effects: np.ndarray, strength: np.ndarray) -> Forecast:
    """`effects` and `strength` have a row for each result. One more shared factor stands for each kind."""
    shift, shared, own = (effects * strength[:, :, None]).transpose(2, 0, 1)
    return Forecast(
        forecast.mean + shift.sum(1), np.hstack([forecast.loadings, shared]), forecast.noise + (own**2).sum(1)
    )
