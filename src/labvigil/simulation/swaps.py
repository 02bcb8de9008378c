"""Wrong blood: another patient's values under a specimen's time and list of analytes."""

import numpy as np

from labvigil.results.draws import Draws
from labvigil.results.groups import starts_of

_TRIES = 6
_FEW = 30  # a ward with fewer results of an analyte borrows donors from the whole hospital


class Donors:
    """Finds other patients, on the same ward where there are enough, who had the same tests."""

    def __init__(self, draws: Draws, analytes: int) -> None:
        self._draws, self._analytes = draws, analytes
        self._result = np.full((len(draws), analytes), -1, np.int32)
        self._result[draws.draw, draws.analyte] = np.arange(len(draws.analyte))
        self._measured = self._bits(self._result >= 0)
        self._wards = int(draws.ward.max()) + 1
        cell = draws.analyte * self._wards + draws.ward[draws.draw]
        self._pool = draws.draw[np.argsort(cell, kind="stable")]
        self._starts = starts_of(np.bincount(cell, minlength=analytes * self._wards))

    def results_for(self, rows: np.ndarray, group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each result, the donor's result that takes its place. Consecutive groups share a donor.

        What the best donor found lacks comes from a further donor, and failing that stays as it is.
        """
        out, left = rows.copy(), np.arange(len(rows))
        for _ in range(4):
            _, firsts, place = np.unique(group[left], return_index=True, return_inverse=True)
            analyte = self._draws.analyte[rows[left]]
            wanted = np.zeros((len(firsts), self._analytes), bool)
            wanted[place, analyte] = True
            donor = self._best(self._draws.draw[rows[left[firsts]]], wanted, rng)[place]
            found = np.where(donor < 0, -1, self._result[donor, analyte])
            out[left[found >= 0]] = found[found >= 0]
            left = left[found < 0]
            if not len(left):
                break
        return out

    def _best(self, draw: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Of a few draws that have the rarest analyte wanted, the one that lacks least; -1 if none."""
        cell = (self._analytes - 1 - wanted[:, ::-1].argmax(1)) * self._wards
        low, high = (self._starts[cell + self._draws.ward[draw] + end] for end in (0, 1))
        few = high - low < _FEW
        low, high = np.where(few, self._starts[cell], low), np.where(few, self._starts[cell + self._wards], high)
        tried = self._pool[low[:, None] + (rng.random((len(draw), _TRIES)) * (high - low)[:, None]).astype(int)]
        lacking = np.bitwise_count(self._bits(wanted)[:, None] & ~self._measured[tried]).sum(2, dtype=float)
        lacking[self._draws.patient[tried] == self._draws.patient[draw, None]] = np.inf
        return np.where(np.isinf(lacking.min(1)), -1, tried[np.arange(len(draw)), lacking.argmin(1)])

    @staticmethod
    def _bits(mask: np.ndarray) -> np.ndarray:
        return np.packbits(np.pad(mask, ((0, 0), (0, -mask.shape[1] % 64))), axis=1).view(np.uint64)
