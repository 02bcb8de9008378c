"""What goes wrong between the synthetic hospital's bedsides and its analysers."""

from dataclasses import dataclass

import numpy as np

from labvigil.results import physiology
from labvigil.results.catalogue import Catalogue
from labvigil.results.fluids import all_fluids
from labvigil.simulation.dilution import Mixer
from labvigil.simulation.laboratory import REPORTED, Blood
from labvigil.simulation.schedule import TUBES, Schedule

_NEIGHBOUR_HOURS = 1.0
_BEDSIDE_SHARE, _TWO_WAY_SHARE = 0.7, 0.6  # of mix-ups
_VENOUS_SHARE, _HAEMOLYSED_SHARE = 0.12, 0.015  # of gases; of chemistry tubes
_RELEASED_BY_HAEMOLYSIS = {
    "potassium": 0.004,
    "ast": 0.08,
    "alt": 0.02,
    "phosphate": 0.0015,
    "magnesium": 0.0005,
}  # per mg/dL
_CHEMISTRY = TUBES.index("chemistry")


def mix_ups(schedule: Schedule, rate: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each draw and tube, the draw whose blood it holds; and whether the whole draw was mixed up."""
    source = np.repeat(np.arange(len(schedule.hours))[:, None], len(TUBES), axis=1)
    bedside, involved = np.zeros((2, len(source)), bool)
    order = np.lexsort((schedule.hours, schedule.ward))
    first, second = order[:-1], order[1:]
    neighbours = (schedule.ward[first] == schedule.ward[second]) & (schedule.patient[first] != schedule.patient[second])
    neighbours &= schedule.hours[second] - schedule.hours[first] <= _NEIGHBOUR_HOURS
    neighbours &= (schedule.tubes[first] & schedule.tubes[second]).any(1)
    wanted = round(rate * schedule.tubes.sum())
    for place in rng.permutation(np.flatnonzero(neighbours)):
        pair = rng.permutation([first[place], second[place]])
        if wanted <= 0:
            break
        if involved[pair].any():
            continue
        involved[pair], bedside[pair] = True, rng.random() < _BEDSIDE_SHARE
        tubes = (
            np.arange(len(TUBES)) if bedside[pair[0]] else rng.choice(np.flatnonzero(schedule.tubes[pair].all(0)), 1)
        )
        for label, donor in (pair, pair[::-1])[: 1 + (rng.random() < _TWO_WAY_SHARE)]:
            source[label, tubes] = donor
            wanted -= schedule.tubes[label, tubes].sum()
    return source, bedside


@dataclass(frozen=True)
class Fluids:
    """For each draw, the fluid in its tubes and its share, which is mostly 0."""

    names: list[str]
    analytes: list[str]
    mixer: Mixer
    fluid: np.ndarray
    share: np.ndarray

    @classmethod
    def planted(
        cls, schedule: Schedule, blood: Blood, rate: float, spared: np.ndarray, rng: np.random.Generator
    ) -> Fluids:
        """`rate` is a share of all specimens. Only inpatients have lines."""
        catalogue, fluids = Catalogue(), all_fluids({})
        units = {name: unit for tube in REPORTED.values() for name, (unit, _) in tube.items() if name in blood}
        factors = {
            name: (catalogue.conversion(name, catalogue[name].unit, unit) or (1, 0))[0] for name, unit in units.items()
        }
        mixer = Mixer.of(fluids, factors, units, catalogue)
        fluid, share = mixer.random(schedule.hours.shape, rng)
        lined = rng.permutation(np.flatnonzero(schedule.tubes[:, _CHEMISTRY] & (schedule.each("draws") > 2) & ~spared))
        hit = np.zeros(len(share), bool)
        hit[lined[: round(rate * schedule.tubes.sum())]] = True
        return cls(list(fluids), list(units), mixer, fluid, share * hit)

    def reach(self, tube: int) -> np.ndarray:
        """The share in that tube of each draw. A line's fluid is in the blood count too; gases come from elsewhere."""
        return self.share * ((tube == _CHEMISTRY) | ((TUBES[tube] == "blood count") & ~self.mixer.is_blood[self.fluid]))

    def mixed_into(self, blood: Blood, tube: int, drawn: np.ndarray) -> Blood:
        fluid, share = self.fluid[drawn], self.reach(tube)[drawn]
        return {
            name: self.mixer.mixed(np.array(self.analytes.index(name)), level, fluid, share)
            for name, level in blood.items()
        }


def haemolysed(blood: Blood, rng: np.random.Generator) -> tuple[Blood, np.ndarray]:
    """The chemistry after some red cells have burst, and each tube's haemolysis index."""
    count = len(blood["potassium"])
    index = np.where(
        rng.random(count) < _HAEMOLYSED_SHARE, 50 + rng.exponential(130, count), rng.gamma(2, 4, count).clip(max=45)
    )
    return blood | {name: blood[name] + gain * index for name, gain in _RELEASED_BY_HAEMOLYSIS.items()}, index.round()


def gas_types(count: int, rate: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Whether each gas is venous, and whether it is entered as the other type. `rate` is a share of gases."""
    venous, wrong = rng.random(count) < _VENOUS_SHARE, rng.random(count) < rate
    return np.where(wrong, rng.random(count) < 0.85, venous), wrong


def from_a_vein(blood: Blood, venous: np.ndarray, rng: np.random.Generator) -> Blood:
    """The tissues take about a quarter of the oxygen, and add carbon dioxide."""
    taken = np.clip(rng.normal(0.28, 0.09, len(venous)), 0.06, 0.65)
    changed = {
        "po2": physiology.tension(physiology.saturation(blood["po2"]) * (1 - taken)),
        "pco2": blood["pco2"] + 22 * taken,
        "bicarbonate_gas": blood["bicarbonate_gas"] + 5 * taken,
    }
    return blood | {name: np.where(venous, level, blood[name]) for name, level in changed.items()}
