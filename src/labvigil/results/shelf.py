"""A table too large for memory: pieces that are each in order of a key, read back a range of keys at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import numpy as np
import polars as pl

from labvigil.results.errors import InputError

_BUCKETS = 2**14
_ROW_GROUPS, _ROWS_IN_A_GROUP = 64, (2**10, 2**14)  # a slice reads whole groups, and the index of them all


def bucket(names: pl.Expr) -> pl.Expr:
    """A key under which equal names meet, and the rest are spread evenly."""
    return (names.hash() % _BUCKETS).cast(pl.Int64)


def plain_id() -> pl.Expr:
    return pl.col("patient_id").str.to_lowercase().str.strip_chars_start("0")


BY_PATIENT = bucket(plain_id())  # ids that only look alike meet too, so that they can be pointed out
KEYS_AN_HOUR = 6
BY_TIME = (pl.col("hours") * KEYS_AN_HOUR).floor().cast(pl.Int64)


@dataclass(frozen=True)
class Piece:
    content: pl.DataFrame | Path
    keys: np.ndarray  # distinct and rising
    starts: np.ndarray  # the first row of each key, and then the number of rows

    def between(self, low: float, high: float) -> pl.LazyFrame:
        start, end = map(int, self.starts[np.searchsorted(self.keys, [low, high])])
        rows = (
            self.content.lazy() if isinstance(self.content, pl.DataFrame) else pl.scan_parquet(self.content, glob=False)
        )
        return rows.slice(start, end - start)


@dataclass(frozen=True)
class Shelf:
    folder: Path | None  # without one, pieces stay in memory, and make a single part

    def put(self, table: pl.DataFrame, key: pl.Expr | None = None) -> Piece:
        """Rows of one key keep their order. Without a key, the piece can only be read whole."""
        if not self.folder or key is None:
            return Piece(self.written(table) if self.folder else table, np.zeros(1), np.array([0, table.height]))
        keys = table.select(key).to_series().to_numpy()
        order = np.argsort(keys, kind="stable")
        distinct, starts = np.unique(keys[order], return_index=True)
        return Piece(self.written(table[order]), distinct, np.append(starts, table.height))

    def new_file(self) -> Path:
        assert self.folder
        return self.folder / token_hex(12)

    def written(self, table: pl.DataFrame) -> Path:
        path, rows = self.new_file(), int(np.clip(table.height // _ROW_GROUPS, *_ROWS_IN_A_GROUP))
        try:
            table.write_parquet(path, compression="lz4", statistics=False, row_group_size=rows)
        except (OSError, pl.exceptions.ComputeError) as error:
            raise self.no_room(error) from error
        return path

    def no_room(self, error: Exception) -> InputError:
        return InputError(
            f"{self.folder and self.folder.parent}: the scratch files could not be written ({error}). "
            "In settings, under [scale], name as scratch a folder with more room."
        )


def cuts_of(pieces: Sequence[Piece], most: float) -> list[float]:
    """Keys that divide the pieces into parts of like size, with about `most` rows or fewer."""
    keys, place = np.unique(np.concatenate([piece.keys for piece in pieces]), return_inverse=True)
    rows = np.bincount(place, np.concatenate([np.diff(piece.starts) for piece in pieces]), len(keys))
    total = rows.sum()
    part = (rows.cumsum() - rows) * np.ceil(total / most) // max(total, 1)
    return [-np.inf, *keys[1:][np.diff(part) > 0], np.inf]


def between(pieces: Sequence[Piece], low: float, high: float) -> pl.LazyFrame:
    """The rows from one key up to another, in the order of the pieces."""
    having = [piece for piece in pieces if np.ptp(np.searchsorted(piece.keys, [low, high]))]
    return pl.concat([piece.between(low, high) for piece in having or pieces[:1]])


def whole(piece: Piece) -> pl.LazyFrame:
    return piece.between(-np.inf, np.inf)


def loaded(part: pl.LazyFrame) -> pl.DataFrame:
    return part.collect(engine="in-memory").rechunk()


def compact(table: pl.DataFrame) -> pl.DataFrame:
    """A few rows to keep. As they were taken from a large table, they would keep all of its text in memory."""
    return pl.read_ipc(table.write_ipc(None).getvalue())


def discard(pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        if isinstance(piece.content, Path):
            piece.content.unlink()
