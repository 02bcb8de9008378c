"""The table of points: one row for each result that bears on its analyser, in streams by analyser and analyte."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from labvigil.drift.residuals import ALONE, GIVEN, Residuals
from labvigil.expectation.ensemble import Outlook
from labvigil.results.groups import changes, opener

UNNAMED = ""  # the analyser of results that name none
STREAM = ["analyser", "analyte"]
VIEWS = {"given": GIVEN, "alone": ALONE}
EARLIER = (1, 2)  # a result's expectation leans chiefly on the patient's last two
FAR = 10**9  # the gap to an earlier result that is not in the stream
MOST_OF_ONE_PATIENT = 24  # a patient's third result among so many of a stream does not count


def points_of(outlook: Outlook, residuals: Residuals) -> pl.DataFrame:
    """`row` is the result's place in the outlook's table.

    For each view there is a distance and a spread, in scores. For each earlier result of the patient and analyte
    there is its `specimen`, its `score` and the `hours` since. `peer` is the other analyser that last measured them.
    Only the judged draws have points. Each is `due` to be weighed; for `closed`, `ended` and `run`, see `Watched`.
    """
    draws, series = outlook.draws, ["patient_id", "analyte"]
    hours, analyser = pl.col("hours"), pl.col("analyser")
    table = outlook.results.select("patient_id", "specimen_id", "collected_at", "analyte", "analyser", "value")
    table = (
        table[draws.row]
        .with_columns(
            analyser.fill_null(UNNAMED),
            *(pl.Series(name, residuals.distance[view]) for name, view in VIEWS.items()),
            *(pl.Series(f"{name}_spread", residuals.spread[view]) for name, view in VIEWS.items()),
            row=draws.row,
            judged=outlook.judged[draws.draw],
            closed=False,
            ended=False,
            run=pl.lit(0, pl.Int32),
            due=True,
            code=draws.analyte,
            hours=draws.hours[draws.draw].round(6),  # so that equal times stay equal, however they were computed
            score=outlook.scaled[0].astype(float),
        )
        .filter(draws.bound == 0)
    )
    person = draws.patient[draws.draw][draws.bound == 0]
    table = table[np.lexsort((table["code"].to_numpy(), person))]
    opens = pl.any_horizontal(pl.col(series).ne_missing(pl.col(series).shift()))
    table = table.with_columns(
        depth=pl.int_range(pl.len()) - pl.when(opens).then(pl.int_range(pl.len())).forward_fill()
    )
    moved = (pl.col("depth") > 0) & (analyser != analyser.shift())
    last_move = pl.when(moved | (pl.col("depth") == 0)).then(pl.int_range(pl.len())).forward_fill()
    return (
        table.with_columns(
            *(
                pl.when(pl.col("depth") >= back).then(value).alias(f"{name}_{back}")
                for back in EARLIER
                for name, value in {
                    "specimen": pl.col("specimen_id").shift(back),
                    "score": pl.col("score").shift(back),
                    "hours": hours - hours.shift(back),
                }.items()
            ),
            peer=pl.when(moved).then(analyser.shift()).gather(last_move),
        )
        .filter("judged")
        .drop("depth", "judged")
    )


def in_streams(points: pl.DataFrame) -> pl.DataFrame:
    """Sorted and numbered by `stream`. `gap_1` and `gap_2` count back from a due point to the patient's earlier."""
    names = points.select(STREAM).unique().sort(STREAM).with_row_index("named")
    named = points.select(STREAM).join(names, on=STREAM, how="left", maintain_order="left")["named"]
    key = named.cast(pl.Int64) * 2**32 + points["run"]
    order = points.select(pl.arg_sort_by(2 * key + ~points["closed"], "hours", "specimen_id")).to_series()
    points = points[order].with_columns(stream=key[order].rle_id())
    place = points.select("stream", "specimen_id", place=pl.int_range(pl.len()))
    due, gaps = points["due"].to_numpy(), []
    for back in EARLIER:
        earlier = points.select("stream", specimen_id=f"specimen_{back}").filter(due)
        found = earlier.join(
            place.filter(pl.col("specimen_id").is_in(earlier["specimen_id"].implode())),
            on=earlier.columns,
            how="left",
            maintain_order="left",
        )["place"]
        gaps.append(revised(points, f"gap_{back}", due, (place["place"].filter(due) - found).fill_null(FAR).to_numpy()))
    return points.with_columns(gaps)


def revised(points: pl.DataFrame, column: str, rows: np.ndarray, values: np.ndarray) -> pl.Series:
    """A column of numbers with new values in some rows. The others keep what they have, or get 0."""
    whole = points[column].fill_null(0).to_numpy().copy() if column in points else np.zeros(points.height, values.dtype)
    whole[rows] = values
    return pl.Series(column, whole)


@dataclass(frozen=True)
class Streams:
    """Consecutive streams of points, and how each point leans on the patient's earlier ones in its stream."""

    stream: np.ndarray
    gaps: np.ndarray  # a row for each of EARLIER
    carry: np.ndarray  # likewise: the share of that result's bias that passes into this one's expectation

    @classmethod
    def of(cls, points: pl.DataFrame) -> Streams:
        gaps, carry = (points.select(f"{name}_{back}" for back in EARLIER).to_numpy().T for name in ("gap", "carry"))
        return cls(points["stream"].to_numpy(), gaps, carry * (gaps < FAR))

    def __len__(self) -> int:
        return len(self.stream)

    def part(self, rows: slice) -> Streams:
        return Streams(self.stream[rows], self.gaps[:, rows], self.carry[:, rows])

    @property
    def position(self) -> np.ndarray:
        return np.arange(len(self)) - opener(changes(self.stream))

    @property
    def counts(self) -> np.ndarray:
        """False where one patient would fill the stream."""
        return self.gaps[-1] >= MOST_OF_ONE_PATIENT

    @property
    def showing(self) -> np.ndarray:
        """The share of a bias that shows in each residual, when none, one or both of the earlier results had it."""
        return np.vstack([np.ones(len(self)), 1 - self.carry.cumsum(0)])

    def shown_since(self, onset: np.ndarray | int) -> np.ndarray:
        """The same, for a bias that began at that position."""
        since = self.position - onset
        return (since >= 0) * (1 - (self.carry * (self.gaps <= since)).sum(0))
