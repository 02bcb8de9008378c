"""The synthetic laboratory: what its analysers report for the blood in a tube."""

import numpy as np

from labvigil.results import physiology

Blood = dict[str, np.ndarray]

# For each tube, its analytes with their unit and decimal places.
REPORTED = {
    "chemistry": {
        "sodium": ("mmol/L", 0), "potassium": ("mmol/L", 1), "chloride": ("mmol/L", 0), "bicarbonate": ("mmol/L", 0),
        "anion_gap": ("mmol/L", 0), "urea_nitrogen": ("mg/dL", 0), "creatinine": ("mg/dL", 2), "glucose": ("mg/dL", 0),
        "calcium": ("mg/dL", 1), "magnesium": ("mg/dL", 1), "phosphate": ("mg/dL", 1), "albumin": ("g/dL", 1),
        "alp": ("U/L", 0), "alt": ("U/L", 0), "ast": ("U/L", 0), "bilirubin": ("mg/dL", 1),
    },
    "blood count": {
        "hemoglobin": ("g/dL", 1), "hematocrit": ("%", 1), "rbc": ("10^6/uL", 2), "mcv": ("fL", 1), "mch": ("pg", 1),
        "mchc": ("g/dL", 1), "rdw": ("%", 1), "wbc": ("10^3/uL", 1), "platelets": ("10^3/uL", 0),
    },
    "coagulation": {"inr": ("ratio", 1), "ptt": ("s", 1)},
    "blood gas": {
        "ph": ("pH", 2), "pco2": ("mmHg", 0), "po2": ("mmHg", 0), "so2": ("%", 0), "bicarbonate_gas": ("mmol/L", 0),
        "base_excess": ("mmol/L", 0), "lactate": ("mmol/L", 1),
    },
    "hba1c": {"hba1c": ("%", 1)},
}  # fmt: skip
ADD_ONS = {("magnesium", "phosphate"): 0.45, ("albumin", "alp", "alt", "ast", "bilirubin"): 0.4}  # share of tubes
ANALYSERS = {"chemistry": 2, "blood count": 2, "coagulation": 1, "blood gas": 2, "hba1c": 1}


def in_the_tube(blood: Blood) -> Blood:
    """The quantities that analysers measure, from those that describe a patient."""
    blood = dict(blood)
    blood["chloride"] = blood["sodium"] - blood["bicarbonate"] - blood.pop("anion_gap")
    blood["rbc"] = 1000 * blood["hemoglobin"] / (blood["mcv"] * blood.pop("mchc"))
    blood["bicarbonate_gas"] = blood["bicarbonate"] - 1
    return blood


def as_reported(blood: Blood, tube: str, rng: np.random.Generator) -> Blood:
    """The tube's results, rounded, with the derived ones computed from the others."""
    out = dict(blood)
    if tube == "chemistry":
        out["anion_gap"] = out["sodium"].round() - out["chloride"].round() - out["bicarbonate"].round()
    elif tube == "blood count":
        out["hematocrit"] = out["rbc"] * out["mcv"] / 10
        out["mch"], out["mchc"] = 10 * out["hemoglobin"] / out["rbc"], 100 * out["hemoglobin"] / out["hematocrit"]
    elif tube == "blood gas":
        out["ph"] = physiology.acidity(out["bicarbonate_gas"], out["pco2"])
        out["base_excess"] = physiology.base_excess(out["bicarbonate_gas"], out["ph"])
        shift = 10 ** (physiology.BOHR * (out["ph"] - 7.4) + rng.normal(0, 0.02, len(out["ph"])))  # the Bohr effect
        out["so2"] = physiology.saturation(out["po2"] * shift)
    return {name: out[name].round(places) + 0.0 for name, (_, places) in REPORTED[tube].items()}
