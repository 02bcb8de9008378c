"""Equations that tie one result to others."""

import numpy as np

BOHR = 0.48  # the rise in log10 of the effective pO2 for each unit of pH


def saturation(po2: np.ndarray) -> np.ndarray:
    """Oxygen saturation in % at a pO2 in mmHg (Severinghaus, 1979)."""
    return 100 / (23_400 / (po2**3 + 150 * po2) + 1)


def acidity(bicarbonate: np.ndarray, pco2: np.ndarray) -> np.ndarray:
    """pH by Henderson and Hasselbalch, from mmol/L and mmHg."""
    return 6.1 + np.log10(bicarbonate / (0.0307 * pco2))


def base_excess(bicarbonate: np.ndarray, ph: np.ndarray) -> np.ndarray:
    """Standard base excess in mmol/L, by Siggaard-Andersen's Van Slyke equation."""
    return 0.9287 * (bicarbonate - 24.4 + 14.83 * (ph - 7.4))


def tension(so2: np.ndarray) -> np.ndarray:
    """pO2 in mmHg at a saturation below 100%: the inverse of `saturation`.

    >>> tension(saturation(np.array([27.0, 90.0]))).round(6)
    array([27., 90.])
    """
    half = 11_700 / (100 / so2 - 1)
    root = np.sqrt(half**2 + 50**3)
    return np.cbrt(root + half) - np.cbrt(root - half)


def tension_from_excess(excess: np.ndarray, ph: np.ndarray) -> np.ndarray:
    """pCO2 in mmHg, from `base_excess` and `acidity` solved for it."""
    return np.maximum(excess / 0.9287 + 24.4 - 14.83 * (ph - 7.4), 1) / (0.0307 * 10 ** (ph - 6.1))


def acidity_from_excess(excess: np.ndarray, pco2: np.ndarray) -> np.ndarray:
    """pH, from the same two equations, by bisection.

    >>> acidity_from_excess(base_excess(np.array([12.0]), acidity(np.array([12.0]), 30)), 30).round(3)
    array([7.215])
    """
    ph = np.where(np.isnan(excess + pco2), np.nan, 7.2)
    for step in 0.5 ** np.arange(1, 15):
        ph = ph + np.where(tension_from_excess(excess, ph) > pco2, step, -step)
    return ph


def percent(fraction_or_percent: np.ndarray) -> np.ndarray:
    """FiO2 is charted both as 0.4 and as 40."""
    return np.where(fraction_or_percent <= 1, 100 * fraction_or_percent, fraction_or_percent)
