"""Large sheets in slices that can be read apart. Each comes with a sample of the whole, which settles what only the
whole can show, such as the order of day and month."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import polars as pl

from labvigil.formats._sheets import Sheet
from labvigil.results.shelf import compact
from labvigil.results.workspace import Held, Workspace

_FROM_A_SLICE, _IN_A_SAMPLE = 1000, 5000  # rows


@dataclass(frozen=True)
class Slice:
    number: int  # of its sheet
    blank: Sheet  # that has the sample as its cells, starting with the sheet's first row
    held: Held

    def sheet(self) -> Sheet:
        sample, cells = self.blank.cells, self.held.load()
        if sample.is_empty():
            return replace(self.blank, cells=cells)
        first = sample.head(int(self.blank.before > 0))  # where a wide table may have its units
        return replace(
            self.blank, cells=pl.concat([first, cells, sample]), own=range(first.height, first.height + cells.height)
        )


@dataclass
class _Stack:
    sheet: Sheet
    held: list[tuple[int, Held]] = field(default_factory=list)  # each with the rows before it
    samples: list[pl.DataFrame] = field(default_factory=list)


def sliced(blocks: Iterable[Sheet], workspace: Workspace, results_in_a_row: Callable[[Sheet], int]) -> list[Slice]:
    """A sheet is a single slice for as long as everything fits in memory."""
    stacks = list[_Stack]()
    for block in blocks:
        if not block.before:
            stacks.append(_Stack(replace(block, cells=block.cells.clear())))
        each = results_in_a_row(block)
        step = int(min(max(workspace.part / max(each, 1), 1), max(block.cells.height, 1)))
        for start in range(0, max(block.cells.height, 1), step):
            cells = block.cells.slice(start, step)
            stacks[-1].held.append((block.before + start, workspace.hold(cells, cells.height * each)))
            stacks[-1].samples.append(compact(cells.gather_every(cells.height // _FROM_A_SLICE + 1)))
    return [one for number, stack in enumerate(stacks) for one in _slices(number, stack, workspace)]


def _slices(number: int, stack: _Stack, workspace: Workspace) -> list[Slice]:
    if len(stack.held) == 1:
        return [Slice(number, stack.sheet, stack.held[0][1])]
    if not workspace.shelf.folder:
        return [Slice(number, stack.sheet, Held(pl.concat(held.load() for _, held in stack.held)))]
    sample = pl.concat(stack.samples)
    sample = compact(sample.gather_every(sample.height // _IN_A_SAMPLE + 1))
    return [Slice(number, replace(stack.sheet, cells=sample, before=before), held) for before, held in stack.held]
