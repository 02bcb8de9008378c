"""A results table as arrays, grouped into patients, draws and tubes, for the numerical code."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import polars as pl

from labvigil.results.groups import changes, members, opener, starts_of
from labvigil.results.scope import Scope
from labvigil.results.table import hours

MOST_RESULTS_IN_A_DRAW = 96  # the joint likelihood costs the cube of this; the commonest analytes are kept
_PER_RESULT = ("row", "analyte", "value", "bound", "venous", "specimen")


@dataclass(frozen=True)
class Draws:
    """A draw is every tube taken from one patient at one time. Sorted by patient, then time."""

    row: np.ndarray  # per result: its row in the table
    analyte: np.ndarray  # its place in the model's list of analytes
    value: np.ndarray
    bound: np.ndarray  # -1 for "less than", 1 for "greater than", else 0
    venous: np.ndarray  # a blood gas entered as any kind of venous
    specimen: np.ndarray
    size: np.ndarray  # per draw: how many results
    patient: np.ndarray
    hours: np.ndarray  # since 1970
    clock: np.ndarray  # the hour of the day
    age: np.ndarray  # NaN where unknown
    sex: np.ndarray  # 1 male, -1 female, 0 unknown
    ward: np.ndarray  # 1 + its place in the model's list of wards; 0 where unknown

    @classmethod
    def of(cls, results: pl.DataFrame, scope: Scope) -> Draws:
        """The results whose analytes are in scope."""

        def place(column: str, names: list[str]) -> pl.Expr:
            return pl.col(column).cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int32)

        side = pl.col("comparator").str.head(1)
        table = (
            results.select(
                "value",
                row=pl.int_range(pl.len()),
                analyte=place("analyte", scope.analytes),
                bound=((side == ">").cast(pl.Int8) - (side == "<").cast(pl.Int8)).fill_null(0),
                venous=pl.col("specimen_type").str.ends_with("venous").fill_null(False),
                specimen=_ranked("specimen_id"),
                patient=_ranked("patient_id"),
                hours=hours(),
                clock=pl.col("collected_at").dt.hour() + pl.col("collected_at").dt.minute() / 60,
                age=pl.col("age").fill_null(np.nan),
                sex=pl.col("sex").replace_strict({"M": 1, "F": -1}, default=0, return_dtype=pl.Int8),
                ward=(place("ward", scope.wards) + 1).fill_null(0),
            )
            .drop_nulls("analyte")
            .sort("patient", "hours", "specimen", "analyte")
        )
        columns = {name: table[name].to_numpy() for name in table.columns}
        opens = changes(columns["patient"], columns["hours"])
        draw = np.cumsum(opens) - 1
        kept = _within_limit(draw, columns["specimen"])
        per_result = {name: columns.pop(name)[kept] for name in _PER_RESULT}
        return cls(**per_result, size=np.bincount(draw[kept]), **{name: c[opens] for name, c in columns.items()})

    def __len__(self) -> int:
        return len(self.size)

    @cached_property
    def starts(self) -> np.ndarray:
        return starts_of(self.size)

    @property
    def first_rows(self) -> np.ndarray:
        """Each draw's first row in the table."""
        return self.row[self.starts[:-1]]

    @cached_property
    def draw(self) -> np.ndarray:
        """Each result's draw."""
        return np.repeat(np.arange(len(self)), self.size)

    @cached_property
    def tube(self) -> np.ndarray:
        """Each result's tube, numbered from 0."""
        return np.cumsum(changes(self.draw, self.specimen)) - 1

    @cached_property
    def tube_starts(self) -> np.ndarray:
        return starts_of(np.bincount(self.tube))

    @cached_property
    def tube_draw(self) -> np.ndarray:
        """Each tube's draw."""
        return self.draw[self.tube_starts[:-1]]

    def sample(self, results: int, rng: np.random.Generator) -> np.ndarray:
        """Random draws that hold about so many results."""
        return rng.integers(len(self), size=max(16, results * len(self) // len(self.value)))

    def take(self, chosen: np.ndarray) -> Draws:
        """The chosen draws, which must be in order."""
        rows, _ = members(self.starts, chosen)
        return Draws(**{f.name: getattr(self, f.name)[rows if f.name in _PER_RESULT else chosen] for f in fields(self)})


def _ranked(column: str) -> pl.Expr:
    """A tube's results mostly come together, so each run of one id is ranked once."""
    ids = pl.col(column)
    return ids.rle().struct.field("value").rank("dense").cast(pl.Int64).gather(ids.rle_id())


def _within_limit(draw: np.ndarray, specimen: np.ndarray) -> np.ndarray | slice:
    """The results to keep, so that an oversized draw keeps the commonest analytes of each tube."""
    if not len(draw) or np.bincount(draw).max() <= MOST_RESULTS_IN_A_DRAW:
        return slice(None)
    rows = np.arange(len(draw))
    order = np.lexsort((rows - opener(changes(draw, specimen)), draw))
    return np.sort(order[rows - opener(changes(draw)) < MOST_RESULTS_IN_A_DRAW])
