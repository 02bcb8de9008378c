"""Where work on a large input is done: in parts, kept in a scratch folder, here or on a Dask cluster."""

import math
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl

from labvigil.results.cluster import Cluster
from labvigil.results.errors import InputError
from labvigil.results.processes import in_processes
from labvigil.results.progress import cores, in_turn
from labvigil.results.shelf import Piece, Shelf, between


@dataclass
class Held:
    """A table in memory, or in a file once the workspace has outgrown memory."""

    content: pl.DataFrame | Path

    def load(self) -> pl.DataFrame:
        return self.content if isinstance(self.content, pl.DataFrame) else pl.read_parquet(self.content, glob=False)


class Workspace:
    """Nothing is written until the input has more results than one part. The folder goes when this object does."""

    def __init__(self, part: float = math.inf, scratch: Path | None = None, scheduler: str | None = None) -> None:
        if scratch and not scratch.is_dir():  # said at once, or a small trial would pass
            raise InputError(f"{scratch}: the scratch folder does not exist. Make it, or name another in settings.")
        self.part, self.shelf, self._scratch = part, Shelf(None), scratch
        self._held: list[tuple[weakref.ref[Held], int]] = []
        self._cluster = None
        if scheduler:
            self._cluster = Cluster(scheduler)
            weakref.finalize(self, self._cluster.close)

    def __reduce__(self) -> tuple[type[Workspace], tuple[()]]:
        """A copy, as for another process, has neither the folder nor the cluster."""
        return Workspace, ()

    def hold(self, table: pl.DataFrame, results: int) -> Held:
        """For a table that stands for so many results."""
        held = Held(table)
        self._held = [(kept, size) for kept, size in [*self._held, (weakref.ref(held), results)] if kept()]
        if self.shelf.folder or sum(size for _, size in self._held) > self.part:
            for each in (kept() for kept, _ in self._held):
                if each:
                    each.content = self.on_disk().written(each.load())
            self._held = []
        return held

    def on_disk(self) -> Shelf:
        """The shelf, which from now on has a folder."""
        if self.shelf.folder:
            return self.shelf
        try:
            folder = Path(tempfile.mkdtemp(prefix="labvigil-", dir=self._scratch)).absolute()
        except OSError as error:
            raise InputError(f"{self._scratch}: the scratch folder cannot be used: {error.strerror}.") from error
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.shelf = Shelf(folder)
        if self._cluster:
            self._cluster.check_shared(folder)
        return self.shelf

    def map[Item, Result](self, label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`work` on each part. It may be run twice on one, or in another process, and changes nothing but new files."""
        if not self.shelf.folder:
            return [work(item) for item in items]
        if self._cluster:
            return self._cluster.map(label, work, items)
        # Copied as if from another process. Else a few rows of a part's table would keep all of its text in memory.
        return [pickle.loads(pickle.dumps(work(item))) for item in in_turn(label, items)]

    def map_parts[Result](
        self, label: str, work: Callable[[pl.LazyFrame], Result], pieces: Sequence[Piece], cuts: Sequence[float]
    ) -> list[Result]:
        """On the rows between each cut and the next.

        Their scans are made in turn and let go: a scan that has run keeps the index of its whole file in memory.
        """
        return self.map(label, partial(_on_part, work, pieces), list(pairwise(cuts)))

    @property
    def shares(self) -> int:
        """Into which a part is divided for `share_out`, so that those in hand together take the memory of one."""
        return cores() if self.shelf.folder and not self._cluster else 1

    def share_out[Item, Result](
        self, label: str, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """As `map`, for work that is mostly Python and so gains from a process on each core."""
        if min(self.shares, len(items)) < 2:
            return self.map(label, work, items)
        return in_processes(label, work, items)


def _on_part[Result](
    work: Callable[[pl.LazyFrame], Result], pieces: Sequence[Piece], span: tuple[float, float]
) -> Result:
    return work(between(pieces, *span))
