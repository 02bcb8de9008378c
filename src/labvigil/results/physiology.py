"""Equations that tie one result to others."""

import numpy as np


def saturation(po2: np.ndarray) -> np.ndarray:
    """Oxygen saturation in % at a pO2 in mmHg (Severinghaus, 1979)."""
    return 100 / (23_400 / (po2**3 + 150 * po2) + 1)


def acidity(bicarbonate: np.ndarray, pco2: np.ndarray) -> np.ndarray:
    """pH by Henderson and Hasselbalch, from mmol/L and mmHg."""
    return 6.1 + np.log10(bicarbonate / (0.0307 * pco2))


def base_excess(bicarbonate: np.ndarray, ph: np.ndarray) -> np.ndarray:
    """Standard base excess in mmol/L, by Siggaard-Andersen's Van Slyke equation."""
    return 0.9287 * (bicarbonate - 24.4 + 14.83 * (ph - 7.4))
