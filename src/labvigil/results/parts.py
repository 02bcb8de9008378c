"""A results table in parts, each of which has whole patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from labvigil.results.shelf import BY_PATIENT, BY_TIME, Piece, Shelf, cuts_of, discard, loaded, whole
from labvigil.results.table import RESULTS, hours
from labvigil.results.workspace import Workspace

ORDER = "hours", "specimen_id", "analyte"


@dataclass(frozen=True)
class Parts:
    workspace: Workspace
    pieces: list[Piece]  # one for each part, in ORDER
    cuts: list[float]  # of BY_PATIENT

    @property
    def height(self) -> int:
        return sum(int(piece.starts[-1]) for piece in self.pieces)

    @property
    def each(self) -> list[pl.LazyFrame]:
        return list(map(whole, self.pieces))

    @property
    def rows(self) -> pl.LazyFrame:
        """Each patient's are in order."""
        return pl.concat(self.each)

    def beside(self, pieces: Sequence[Piece]) -> list[pl.LazyFrame]:
        """For each part, its patients' rows of a table that was shelved BY_PATIENT."""
        work = partial(_in_one_piece, self.workspace.shelf)  # so that the scans that are kept are each of one file
        return list(map(whole, self.workspace.map_parts("Gathering", work, pieces, self.cuts)))

    def shared_out(self, *tables: Sequence[pl.LazyFrame]) -> list[tuple[pl.LazyFrame, ...]]:
        """Each part with its rows of the tables that are `beside` it, in the workspace's `shares`."""
        parts, count = list(zip(self.each, *tables, strict=True)), self.workspace.shares if len(self.pieces) > 1 else 1
        if count == 1:
            return parts
        shares = [BY_PATIENT % count == place for place in range(count)]
        return [tuple(table.filter(share) for table in part) for part in parts for share in shares]

    def in_order(self) -> pl.LazyFrame:
        return pl.concat(self.by_time(self.workspace.part))

    def by_time(self, most: float) -> list[pl.LazyFrame]:
        """In order, cut between collection times. An input of several parts gives about `most` results in each."""
        if len(self.pieces) == 1:
            return self.each
        workspace = self.workspace
        pieces = workspace.map("Sorting", partial(_by_time, workspace.shelf), self.each)
        ordered = workspace.map_parts("Merging", partial(_ordered, workspace.shelf), pieces, cuts_of(pieces, most))
        discard(pieces)
        return list(map(whole, ordered))

    def sample(self, results: int, seed: int, among: pl.Expr | None = None) -> tuple[pl.DataFrame, float]:
        """Random patients with about so many results, in order, and their share of the whole table's."""
        own = [part if among is None else part.filter(among) for part in self.each]
        total = self.height if among is None else sum(part.select(pl.len()).collect().item() for part in own)
        table = pl.concat(loaded(part.filter(random_patients(results / max(total, 1), seed))) for part in own)
        return table.sort(hours(), *ORDER[1:]), table.height / self.height


def random_patients(share: float, seed: int) -> pl.Expr:
    """About that share of them. With the same seed, a larger share has all the patients of a smaller."""
    return pl.col("patient_id").hash(seed + 1) % 2**32 < 2**32 * share


def _in_one_piece(shelf: Shelf, part: pl.LazyFrame) -> Piece:
    return shelf.put(loaded(part))


def _by_time(shelf: Shelf, part: pl.LazyFrame) -> Piece:
    return shelf.put(loaded(part).with_columns(hours=hours()), BY_TIME)


def _ordered(shelf: Shelf, part: pl.LazyFrame) -> Piece:
    return shelf.put(loaded(part).sort(ORDER)[RESULTS.names()])
