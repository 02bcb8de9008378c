"""Anyone's blood: a mixture of kinds of patient, with one shared covariance and shares by ward."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from labvigil.expectation.joint import LEAST_NOISE, Forecast, Joint
from labvigil.networks import Optimiser, Weights
from labvigil.results.draws import Draws
from labvigil.results.groups import log_sum, members, sum_by

FACTORS = 20
_MOST_KINDS, _PATIENTS_PER_KIND = 24, 8
_STEPS, _BATCH_RESULTS = 300, 1500


@dataclass(frozen=True)
class Fit:
    """How groups of results fit each kind of patient, a column for each kind."""

    log_density: np.ndarray  # per group, over all kinds
    chance: np.ndarray
    distance: np.ndarray
    solved: np.ndarray  # per result


class Anyone:
    """The distribution of consecutive groups of results, had each group come from anyone on its ward."""

    def __init__(self, weights: Weights, analyte: np.ndarray, sizes: np.ndarray, ward: np.ndarray) -> None:
        noise, loadings = np.exp(weights["noise"])[analyte] + LEAST_NOISE, weights["loadings"].take(analyte, 0)
        self.joint = Joint(Forecast(np.zeros_like(noise), loadings, noise), sizes, analyte)
        shares, widths = weights["shares"] + weights["ward_shares"][ward], weights["widths"]
        self.log_shares, self._centres = shares - log_sum(shares), weights["centres"].take(analyte, 0)
        self._log_widths = widths if widths.ndim == 1 else widths[ward]
        self._solved = self.joint.solve(self._centres)

    def fit_of(self, scores: np.ndarray) -> Fit:
        joint, x = self.joint, scores[:, None]
        solved = joint.solve(x) - self._solved
        distance = joint.distance(x - self._centres, solved) * np.exp(-self._log_widths)
        logs = (
            joint.log_density(distance)
            + self.log_shares
            - joint.sizes[:, None].astype(np.float32) / 2 * self._log_widths
        )
        best = logs.max(1, keepdims=True)
        chance = np.exp(np.maximum(logs - best, -30))
        total = chance.sum(1, keepdims=True)
        return Fit((best + np.log(total))[:, 0], chance / total, distance, solved)


def side_by_side(populations: list[Weights]) -> Weights:
    """Several as one, in which each has analytes and wards of its own, numbered on from those of the one before."""
    kinds = max(len(one["shares"]) for one in populations)

    def joined(tables: Iterable[np.ndarray], absent: float) -> np.ndarray:
        return np.vstack([np.pad(t, ((0, 0), (0, kinds - t.shape[1])), constant_values=absent) for t in tables])

    return {name: np.concatenate([one[name] for one in populations]) for name in ("loadings", "noise")} | {
        "centres": joined((one["centres"] for one in populations), 0),
        "widths": joined((one["widths"] + 0 * one["ward_shares"] for one in populations), 0),
        "ward_shares": joined((one["shares"] + one["ward_shares"] for one in populations), -1000),
        "shares": np.zeros(kinds, np.float32),
    }


def fit_population(draws: Draws, scores: np.ndarray, analytes: int, wards: int, rng: np.random.Generator) -> Weights:
    kinds = int(np.clip(len(np.unique(draws.patient)) // _PATIENTS_PER_KIND, 1, _MOST_KINDS))
    weights = {
        "centres": rng.normal(0, 0.3, (analytes, kinds)),
        "loadings": rng.normal(0, 0.1, (analytes, FACTORS)),
        "noise": np.full(analytes, -0.7),
        "shares": np.zeros(kinds),
        "widths": np.zeros(kinds),
        "ward_shares": np.zeros((wards + 1, kinds)),
    }
    weights = {name: w.astype(np.float32) for name, w in weights.items()}
    optimiser = Optimiser(
        weights, steps=_STEPS, rate=0.05, decay={"ward_shares": 0.05, "centres": 0.01, "widths": 0.05}
    )
    for _ in range(_STEPS):
        chosen = draws.sample(_BATCH_RESULTS, rng)
        rows, draw = members(draws.starts, chosen)
        analyte, sizes, ward = draws.analyte[rows], draws.size[chosen], draws.ward[chosen]
        anyone = Anyone(weights, analyte, sizes, ward)
        fit = anyone.fit_of(scores[rows])
        tightness = anyone.joint.tightness(fit.distance) * fit.chance
        # The covariance learns from one kind for each draw, taken at random by its chance.
        kind = (fit.chance.cumsum(1) < rng.random((len(chosen), 1))).sum(1).clip(max=kinds - 1)[draw]
        residuals = (scores[rows] - weights["centres"][analyte, kind]) * np.exp(-weights["widths"][kind] / 2)
        _, by_loadings, by_noise = anyone.joint.gradients(residuals[:, None])
        by_shares = sum_by(ward, np.exp(anyone.log_shares) - fit.chance, wards + 1)
        gradients = {
            "centres": sum_by(analyte, -(tightness * np.exp(-weights["widths"]))[draw] * fit.solved, analytes),
            "loadings": sum_by(analyte, by_loadings, analytes),
            "noise": sum_by(analyte, by_noise[:, 0], analytes) * np.exp(weights["noise"]),
            "shares": by_shares.sum(0),
            "widths": (fit.chance * sizes[:, None] - tightness * fit.distance).sum(0) / 2,
            "ward_shares": by_shares,
        }
        optimiser.step({name: g / len(rows) for name, g in gradients.items()})
    return optimiser.finished()


def main_factors(population: Weights) -> np.ndarray:
    """Loadings for the whole population, kinds and all."""
    between = population["centres"] * np.exp(log_softmax(population["shares"]) / 2)
    directions, sizes, _ = np.linalg.svd(np.hstack([population["loadings"], between]), full_matrices=False)
    loadings = (directions * sizes)[:, :FACTORS]
    return np.pad(loadings, ((0, 0), (0, FACTORS - loadings.shape[1])))
