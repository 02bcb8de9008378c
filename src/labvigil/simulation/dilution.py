"""Contamination: part of a specimen is a fluid, and the analyser reports the mixture."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from labvigil.results.catalogue import Catalogue
from labvigil.results.fluids import Fluid
from labvigil.results.groups import sum_by
from labvigil.results.units import parse_unit

MOST_SHARE = 0.8
_GAP_SIGNS = {"sodium": 1, "chloride": -1, "bicarbonate": -1}  # the parts of the anion gap
_PLACE, _PLACE_SPREAD = (1.3, 1.7), 0.28  # a share's place in its fluid's range, on a log scale, as a beta variable
_CONCENTRATIONS = ("mass", "moles", "charge", "activity", "cells")
_SWELLING = 3e-5  # red cells in dextrose: the relative rise in volume for each mg/dL of glucose
_BY_CELL_VOLUME = {"mcv": 1, "hematocrit": 1, "mchc": -1}


@dataclass(frozen=True)
class Mixer:
    """Fluids as arrays over some analytes, in those analytes' units."""

    contents: np.ndarray  # by fluid and analyte
    displaced: np.ndarray  # whether the fluid takes the place of blood for that analyte
    swelling: np.ndarray  # the relative change through swollen red cells, at a share of 1
    floor: np.ndarray  # per analyte
    shares: np.ndarray  # per fluid: least and most
    chance: np.ndarray
    is_blood: np.ndarray

    @classmethod
    def of(
        cls,
        fluids: Mapping[str, Fluid],
        factors: Mapping[str, float],
        units: Mapping[str, str | None],
        catalogue: Catalogue,
    ) -> Mixer:
        """`factors` take each analyte from the catalogue's unit to its own."""
        names = [catalogue[name].like or name for name in units]
        diluted = [_is_diluted(name, unit, catalogue) for name, unit in units.items()]
        amounts = [_with_derived(fluid) for fluid in fluids.values()]
        weights = np.array([fluid.weight for fluid in fluids.values()])
        return cls(
            np.array([[amount.get(name, 0) for name in names] for amount in amounts])
            * [factors.get(n, 0) for n in units],
            np.array([[name in f.contents for name in names] if f.is_blood else diluted for f in fluids.values()]),
            np.outer(
                [amount.get("glucose", 0) * _SWELLING for amount in amounts], [_BY_CELL_VOLUME.get(n, 0) for n in units]
            ),
            np.array([-np.inf if name in ("anion_gap", "base_excess") else 0 for name in names]),
            np.array([sorted(fluid.shares) for fluid in fluids.values()]),
            weights / weights.sum(),
            np.array([fluid.is_blood for fluid in fluids.values()]),
        )

    def random(self, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Fluids and their shares. Small shares are commoner."""
        fluid = rng.choice(len(self.chance), shape, p=self.chance)
        low, high = self.shares[fluid, 0], self.shares[fluid, 1]
        return fluid, low * (high / low) ** rng.beta(*_PLACE, shape)

    def log_density(self, fluid: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Of the shares that `random` gives, smoothed so that one beyond a fluid's range is not impossible."""
        low, high = self.shares[fluid, 0], self.shares[fluid, 1]
        span = np.log(high / low).clip(0.5)
        off = (np.log(share / low) / span - _PLACE[0] / sum(_PLACE)) / _PLACE_SPREAD
        return -(off**2) / 2 - np.log(share * span * _PLACE_SPREAD * np.sqrt(2 * np.pi))

    def mixed(
        self,
        analyte: np.ndarray,
        value: np.ndarray,
        fluid: np.ndarray,
        share: np.ndarray,
        swell: np.ndarray | float = 1,
    ) -> np.ndarray:
        """The arguments broadcast together. `swell` is how far the red cells have had time to swell."""
        out = value + share * self.displaced[fluid, analyte] * (self.contents[fluid, analyte] - value)
        return np.maximum(
            out * (1 + swell * share * self.swelling[fluid, analyte]), np.minimum(self.floor[analyte], value)
        )

    def unmixed(
        self, analyte: np.ndarray, reported: np.ndarray, fluid: np.ndarray, share: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The reverse of `mixed`, with cells half swollen; and how far the reported value follows the true one."""
        displaced, swollen = share * self.displaced[fluid, analyte], 1 + share / 2 * self.swelling[fluid, analyte]
        kept = 1 - displaced
        return (reported / swollen - displaced * self.contents[fluid, analyte]) / kept, kept * swollen


def _with_derived(fluid: Fluid) -> dict[str, float]:
    amount = dict(fluid.contents)
    bicarbonate = amount.get("bicarbonate", 0)
    gap = amount.get("sodium", 0) - amount.get("chloride", 0) - bicarbonate
    return {
        "anion_gap": gap,
        "total_co2": bicarbonate,
        "bicarbonate_gas": bicarbonate,
        "base_excess": bicarbonate - 24,
    } | amount


def _is_diluted(name: str, unit: str | None, catalogue: Catalogue) -> bool:
    if catalogue[name].diluted is not None:
        return bool(catalogue[name].diluted)
    spelling = catalogue[name].unit or unit
    return spelling is None or ((parsed := parse_unit(spelling)) is not None and parsed.kind in _CONCENTRATIONS)


def with_anion_gap(
    analytes: list[str], analyte: np.ndarray, tube: np.ndarray, recorded: np.ndarray, reported: np.ndarray
) -> np.ndarray:
    """The `reported` mixtures, one a column, with each tube's anion gap moved exactly as far as its parts."""
    sign, tubes = np.array([_GAP_SIGNS.get(name, 0) for name in analytes])[analyte], tube.max() + 1
    complete = sum_by(tube, np.abs(sign), tubes) == len(_GAP_SIGNS)
    gap = np.array([name == "anion_gap" for name in analytes])[analyte] & complete[tube]
    moved = sum_by(tube, sign[:, None] * (reported - recorded), tubes)[tube]
    return np.where(gap[:, None], recorded + moved, reported)


def reporting_steps(analyte: np.ndarray, value: np.ndarray, analytes: int) -> np.ndarray:
    """For each analyte, the coarsest decimal step that nine results in ten lie on."""
    steps, count = np.full(analytes, 1e-4), np.bincount(analyte, minlength=analytes)
    for places in (3, 2, 1, 0):
        steps[np.bincount(analyte, np.abs(value - value.round(places)) < 1e-6, analytes) >= 0.9 * count] = 10.0**-places
    return steps


def rounded(value: np.ndarray, step: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As reported, so that extra digits give nothing away. The true value lay anywhere within its step."""
    return (np.floor(value / step + rng.uniform(0.001, 0.999, value.shape)) * step).round(6)
