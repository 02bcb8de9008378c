"""A patient's results at one time are a bundle. Every two within ten days are a pair, and have a mislabelled twin."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from labvigil.results.groups import starts_of
from labvigil.studies.pairs import Pairs, Samples

FEWEST_ANALYTES, MOST_ANALYTES, MOST_DAYS = 5, 130, 10
INTERVALS = {"under 1.5": 1.5, "1.5–2.5": 2.5, "2.5–3.5": 3.5, "3.5–5": 5.0, "5–10": np.inf}  # days, by their ends
SHARES = (0.8, 0.1, 0.1)

_BASIC = ("sodium", "potassium", "chloride", "bicarbonate", "urea_nitrogen", "creatinine", "glucose", "calcium")
_LIVER = ("albumin", "total_protein", "bilirubin", "alp", "alt", "ast")
_PANELS = {
    "Basic metabolic": _BASIC,
    "Comprehensive metabolic": (*_BASIC, *_LIVER),
    "Renal": (*_BASIC, "albumin", "phosphate"),
    "Hepatic": (*_LIVER, "bilirubin_direct"),
}
_OFTEN_LEFT_OFF = ("total_protein", "bilirubin_direct")
OPEN = {"5–8 analytes": (5, 8), "9–12 analytes": (9, 12), "13 or more analytes": (13, np.inf)}


@dataclass(frozen=True)
class Kind:
    """A kind of network: the columns that it sees, and the bundles that may be a pair's first and second."""

    name: str
    columns: list[int]
    first: np.ndarray
    second: np.ndarray
    without: tuple[str, ...] = ()  # what a panel does without, since this laboratory seldom reports it


@dataclass(frozen=True)
class Bundles:
    samples: Samples
    analytes: list[str]
    values: np.ndarray

    @classmethod
    def of(cls, results: pl.DataFrame) -> Bundles:
        counts = results["analyte"].value_counts().sort("count", "analyte", descending=True)
        analytes, moment = counts["analyte"].head(MOST_ANALYTES).to_list(), ["patient_id", "collected_at"]
        kept = results.filter(pl.col("analyte").is_in(analytes), pl.struct(*moment, "analyte").is_first_distinct())
        samples = Samples.of(kept.filter(pl.len().over(moment) >= FEWEST_ANALYTES), "collected_at")
        return cls(samples, analytes, samples.values(analytes))

    def days(self, pairs: Pairs) -> np.ndarray:
        return ((self.samples.hours[pairs.second] - self.samples.hours[pairs.first]) / 24).round(6)

    def inputs(self, pairs: Pairs, kind: Kind) -> np.ndarray:
        return np.column_stack([pairs.side_by_side(self.values[:, kind.columns]), self.days(pairs)])

    def in_cell(self, pairs: Pairs, kind: Kind, interval: int) -> np.ndarray:
        own = np.searchsorted(list(INTERVALS.values()), self.days(pairs), "right") == interval
        return own & kind.first[pairs.first] & kind.second[pairs.second]

    def kinds(self) -> list[Kind]:
        """The four panels, and then the three open-ended kinds."""
        there, found = ~np.isnan(self.values), []
        column = {name: place for place, name in enumerate(self.analytes)}
        if "urea" in column:
            column.setdefault("urea_nitrogen", column["urea"])

        def having(names: list[str]) -> np.ndarray:
            return there[:, [column[name] for name in names if name in column]].all(1) & (set(names) <= set(column))

        for name, panel in _PANELS.items():
            core = [analyte for analyte in panel if analyte not in _OFTEN_LEFT_OFF]
            without = tuple(a for a in panel if 2 * having([*core, a]).sum() < having(core).sum())
            used = [analyte for analyte in panel if analyte not in without]
            found.append(Kind(name, [column[a] for a in used if a in column], having(used), having(used), without))
        count, any_first = there.sum(1), np.ones(len(there), bool)
        everything = list(range(len(self.analytes)))
        return found + [Kind(n, everything, any_first, (count >= a) & (count <= b)) for n, (a, b) in OPEN.items()]

    def pairs(self, chosen: np.ndarray, rng: np.random.Generator, most: float = np.inf) -> Pairs:
        """Among the chosen patients' bundles: each correct pair, or a sample of `most`, and then their twins."""
        rows = np.flatnonzero(chosen)
        hours = self.samples.hours[rows] - self.samples.hours.min()
        clock = np.round(3600 * hours) + self.samples.patient[rows] * np.round(3600 * (hours.max(initial=0) + 1000))
        later = np.searchsorted(clock, clock + MOST_DAYS * 86_400, "right") - np.arange(len(rows)) - 1
        starts = starts_of(later)
        picked = np.arange(starts[-1]) if starts[-1] <= most else np.sort(rng.choice(starts[-1], int(most), False))
        first = np.searchsorted(starts, picked, "right") - 1
        second = first + 1 + picked - starts[first]
        donor = self._donors(rows, second, rng)
        first, second, donor = (rows[place[donor >= 0]] for place in (first, second, donor))
        return Pairs(np.tile(first, 2), np.tile(second, 2), np.concatenate([second, donor]))

    def _donors(self, rows: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each, any other patient's bundle of exactly the same analytes, as a place in `rows`; -1 if none."""
        tests = np.unique(np.isnan(self.values[rows]), axis=0, return_inverse=True)[1]
        own = tests * (self.samples.patient.max() + 1) + self.samples.patient[rows]
        order = np.argsort(own, kind="stable")
        (low, high), (own_low, own_high) = (
            [np.searchsorted(key[order], key[second], side) for side in ("left", "right")] for key in (tests, own)
        )
        others = (high - low) - (own_high - own_low)
        place = low + (rng.random(len(second)) * others).astype(int)
        place += (place >= own_low) * (own_high - own_low)
        return np.where(others > 0, order[place.clip(max=len(order) - 1)], -1)


def thirds(count: int, rng: np.random.Generator) -> np.ndarray:
    """0 for a random 80%, which train; 1 for 10%, which validate; 2 for the 10% that test."""
    return np.searchsorted(np.cumsum(SHARES)[:-1] * count, rng.permutation(count), "right")
