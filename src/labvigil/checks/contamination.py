"""Contamination: a specimen drawn from or above an infusion, or with EDTA carried over from another tube."""

import json
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl
from scipy.special import expit, logsumexp

from labvigil.checks import contamination_reasons
from labvigil.checks.comparison import Comparison, Suspects, Weighed
from labvigil.checks.evidence import Evidence, deltas_of, evidence_of
from labvigil.checks.fluid_fit import FluidFit
from labvigil.checks.hindsight import held_fluid
from labvigil.checks.interface import UnsupportedError
from labvigil.checks.judge_trees import ON_DELTAS
from labvigil.checks.judges import PREVIOUS_WRONG, Judges, either, gather_cases, members_for
from labvigil.checks.tube_density import TubeDensity
from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Stored, nested, within
from labvigil.results.catalogue import Catalogue
from labvigil.results.fluids import all_fluids
from labvigil.results.groups import log_sum
from labvigil.results.progress import each
from labvigil.results.settings import Settings
from labvigil.simulation.dilution import Mixer, reporting_steps, rounded, with_anion_gap
from labvigil.simulation.swaps import Donors

SOLUTES = (
    "sodium",
    "potassium",
    "chloride",
    "bicarbonate",
    "calcium",
    "glucose",
    "urea_nitrogen",
    "urea",
    "creatinine",
    "magnesium",
    "phosphate",
)
_FEWEST_SOLUTES, _FEWEST_SUSPECTS, _MOST_SUSPECTS, _MOST_AGAINST_SWAPS = 3, 100, 40_000, 6_000
_PLANTED_IN_ALL, _PLANTED_EACH = 150_000, (3, 16)
_WORTH_A_CLOSER_LOOK = -1.0  # a log ratio
_CLOSER_RESULTS_AT_ONCE = 2000  # each is tried in many versions
_CLOSER_SHARE, _CLOSER_MEMBERS = 0.4, 4  # its share of the opinion, and how many members give it


@dataclass(frozen=True)
class Contamination:
    name: ClassVar[str] = "contamination"
    head_start: ClassVar[float] = 0.0
    gives_way: ClassVar[bool] = True
    fluids: list[str]
    mixer: Mixer
    solute: np.ndarray  # per analyte: whether it helps to tell one fluid from another
    judges: Judges
    against_swaps: Judges  # contamination against wrong blood, for specimens that are surely one or the other
    density: TubeDensity
    held: np.ndarray | None = None  # per training tube: whether hindsight shows a fluid. It is not stored.

    @classmethod
    def fit(cls, training: Outlook, settings: Settings, rng: np.random.Generator) -> Self:
        scope, draws, catalogue = training.expectation.scope, training.draws, settings.catalogue
        factors, fluids = scope.factors(catalogue), all_fluids(settings.fluids)
        solute = np.array([(catalogue[name].like or name) in SOLUTES and name in factors for name in scope.analytes])
        suspects = _suspects(training, solute)
        if len(suspects) < _FEWEST_SUSPECTS or not fluids:
            raise UnsupportedError(
                f"it needs a fluid, and {_FEWEST_SUSPECTS} specimens with {_FEWEST_SOLUTES} results that are known "
                f"to be electrolytes, glucose, urea or creatinine, but there are {len(suspects):,}"
            )
        mixer, held = Mixer.of(fluids, factors, scope.units, catalogue), np.zeros(len(draws.tube_draw), bool)
        held[suspects.tube] = held_fluid(training, suspects, mixer)
        suspects = suspects.take(rng.permutation(np.flatnonzero(~held[suspects.tube]))[:_MOST_SUSPECTS])
        steps, donors = reporting_steps(draws.analyte, draws.value, len(solute)), Donors(draws, len(solute))
        versions = int(np.clip(_PLANTED_IN_ALL / len(suspects), *_PLANTED_EACH))

        def contaminated(c: Comparison, count: int, rng: np.random.Generator) -> np.ndarray:
            fluid, share = (per_tube[c.case] for per_tube in mixer.random((len(c.size), count), rng))
            swell = rng.uniform(-1, 1.5, (len(c.size), count)).clip(0)[c.case]
            mixed = rounded(mixer.mixed(c.analyte[:, None], c.values, fluid, share, swell), steps[c.analyte, None], rng)
            return with_anion_gap(scope.analytes, c.analyte, c.case, c.values, mixed)

        def against_none(c: Comparison, rng: np.random.Generator) -> tuple[Evidence, np.ndarray, np.ndarray]:
            values = np.column_stack([draws.value[c.rows], contaminated(c, versions, rng)])
            return _cases(c, mixer, values, 1, rng)

        def against_swaps(c: Comparison, rng: np.random.Generator) -> tuple[Evidence, np.ndarray, np.ndarray]:
            swapped = [draws.value[donors.results_for(c.rows, c.case, rng)] for _ in range(3)]
            return _cases(c, mixer, np.column_stack([*swapped, contaminated(c, 3, rng)]), 3, rng)

        few = suspects.take(np.arange(len(suspects))[:_MOST_AGAINST_SWAPS])
        cases = gather_cases(
            "Planting fluids", [(training, suspects), (training.without_previous, few)], against_none, rng
        )
        judges = Judges.fit("Learning to see contamination", cases, training, rng, kind=ON_DELTAS)
        cases = gather_cases("Planting fluids and swaps", [(training, few)], against_swaps, rng)
        apart = Judges.fit("Learning to tell them apart", cases, training, rng, brief=True)
        density = TubeDensity.fit(training, suspects, _measured(scope.analytes, catalogue, mixer), steps, rng)
        return cls(list(fluids), mixer, solute, judges, apart, density, held)

    def assess(self, outlook: Outlook) -> pl.DataFrame:
        suspects = _suspects(outlook, self.solute)
        ratio, against = np.full((2, len(outlook.draws.tube_draw)), np.nan)
        ratio[suspects.tube] = self.judges.log_ratios("Checking for fluids", outlook, suspects, self._evidence)
        doubtful = suspects.take(np.flatnonzero(ratio[suspects.tube] > _WORTH_A_CLOSER_LOOK))
        # The density has seen no planted case, so its mistakes are not the judges'.
        closer, against[doubtful.tube] = self._closer_look(outlook, doubtful)
        both = (1 - _CLOSER_SHARE) * ratio[doubtful.tube] + _CLOSER_SHARE * closer
        ratio[doubtful.tube] = both.clip(_WORTH_A_CLOSER_LOOK)
        against[ratio <= 0] = np.nan
        doubtful = suspects.take(np.flatnonzero(ratio[suspects.tube] > 0))
        # A correct tube after a wrong one can look like a dilution of it, but fits the draws before.
        without = self.judges.log_ratios(
            "Checking for fluids again", outlook.without_previous, doubtful, self._evidence
        )
        ratio[doubtful.tube] = either(ratio[doubtful.tube], without, PREVIOUS_WRONG).clip(0)
        table = pl.DataFrame({"log_ratio": ratio, "against_wrong_blood": against}, nan_to_null=True)
        return table if outlook.fold is None else table.with_columns(true_error=self.held)

    def _closer_look(self, outlook: Outlook, suspects: Suspects) -> np.ndarray:
        """Two log ratios: against no error, under the density, and against a swap."""

        def opinions(member: int, some: Suspects) -> tuple[np.ndarray, np.ndarray]:
            c = Comparison(outlook, member, some)
            weighed = c.recorded()
            fits, closer = FluidFit(c, self.mixer).closely(self.density, member, weighed)
            return closer, self.against_swaps.log_ratio_of(member, self._as_recorded(c, weighed, fits[:, None]))

        def look(batch: np.ndarray) -> np.ndarray:
            some = suspects.take(batch)
            return np.mean([opinions(member, some) for member in members_for(outlook, some)[:_CLOSER_MEMBERS]], 0)

        batches, out = suspects.batches(outlook, _CLOSER_RESULTS_AT_ONCE), np.empty((2, len(suspects)))
        for batch, ratios in zip(batches, each("Looking closer for fluids", look, batches), strict=True):
            out[:, batch] = ratios
        return out

    def _evidence(self, c: Comparison) -> Evidence:
        weighed = c.recorded()
        return self._as_recorded(c, weighed, FluidFit(c, self.mixer).by_fluid(c.values, weighed))

    def _as_recorded(self, c: Comparison, weighed: Weighed, fits: np.ndarray) -> Evidence:
        return _with_fits(c, self.mixer, c.values, weighed, fits, (np.arange(len(fits)), np.zeros(len(fits), int)))

    def explain(self, outlook: Outlook, flagged: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, pl.DataFrame]:
        return contamination_reasons.explain_contamination(
            outlook, flagged, self.fluids, self.mixer, settings.catalogue
        )

    def stored(self) -> Stored:
        parts = {
            "judges": self.judges.stored(),
            "against_swaps": self.against_swaps.stored(),
            "density": self.density.stored(),
            "mixer": vars(self.mixer),
        }
        return nested(parts) | {"fluids": json.dumps(self.fluids), "solute": self.solute}

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        mixer = Mixer(*(stored[f"mixer/{field.name}"] for field in fields(Mixer)))
        judges = Judges.restore(within(stored, "judges"), ON_DELTAS), Judges.restore(within(stored, "against_swaps"))
        return cls(
            json.loads(stored["fluids"]),
            mixer,
            stored["solute"],
            *judges,
            TubeDensity.restore(within(stored, "density")),
        )


def _measured(analytes: list[str], catalogue: Catalogue, mixer: Mixer) -> np.ndarray:
    """The analytes that a fluid moves, that are never negative, and that do not follow from the others."""
    parts = [set(catalogue[name].derived_from) for name in analytes]
    derived = np.array([bool(names) and names <= set(analytes) for names in parts])
    return mixer.displaced.any(0) & (mixer.floor == 0) & ~derived


def _suspects(outlook: Outlook, solute: np.ndarray) -> Suspects:
    """Tubes with enough chemistry. A diluted blood count alone looks like bleeding."""
    draws = outlook.draws
    enough = np.bincount(draws.tube, solute[draws.analyte]) >= _FEWEST_SOLUTES
    tubes = np.flatnonzero(enough & outlook.judged[draws.tube_draw])
    return Suspects(draws.tube_draw[tubes], tubes)


def _cases(
    c: Comparison, mixer: Mixer, values: np.ndarray, clean: int, rng: np.random.Generator
) -> tuple[Evidence, np.ndarray, np.ndarray]:
    """The first `clean` versions hold no fluid. Contaminations that are obvious are mostly left out."""
    weighed = c.weigh(c.outlook.expectation.scale.scaled(c.analyte, values), c.outlook.draws.bound[c.rows])
    fits = FluidFit(c, mixer).by_fluid(values, weighed)
    kept = (2 * expit(1.5 - logsumexp(fits, 2, mixer.chance) / 2)).clip(0.15 if clean == 1 else 1, 1)
    kept[:, :clean] = 1
    suspect, version = np.nonzero(rng.random(kept.shape) < kept)
    evidence = _with_fits(c, mixer, values, weighed, fits, (suspect, version))
    return evidence, version >= clean, 1 / kept[suspect, version]


def _with_fits(
    c: Comparison,
    mixer: Mixer,
    values: np.ndarray,
    weighed: Weighed,
    fits: np.ndarray,
    chosen: tuple[np.ndarray, np.ndarray],
) -> Evidence:
    """The evidence on the `chosen` suspects and versions, with each fluid's fit and the deltas."""
    evidence, fits = evidence_of(c, weighed, *chosen), fits[chosen]
    any_fluid = log_sum(fits + np.log(mixer.chance))
    against_anyone = any_fluid - 10 * evidence.overall[:, -2:-1]
    extra = np.arcsinh(np.hstack([fits, against_anyone, any_fluid]) / 2).astype(np.float32)
    return replace(evidence, overall=np.hstack([evidence.overall, extra]), deltas=deltas_of(c, values, *chosen))
