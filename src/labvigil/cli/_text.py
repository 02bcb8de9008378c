"""What the command prints. It is counts and names of columns, never a patient's data."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TimeElapsedColumn
from typer import echo

from labvigil import api
from labvigil.formats import Reading
from labvigil.results.progress import listener
from labvigil.results.wording import counted, listed
lazy from labvigil.model import Model, Screening


@contextmanager
def progress() -> Iterator[Progress]:
    """Bars for long work, where standard error is a terminal."""
    console = Console(stderr=True)
    bars = Progress(
        "{task.description}",
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    tasks: dict[str, TaskID] = {}

    def advance(label: str, done: int, total: int) -> None:
        if label not in tasks:
            tasks[label] = bars.add_task(label, total=total)
        bars.update(tasks[label], completed=done)
        if done == total:
            bars.remove_task(tasks.pop(label))

    token = listener.set(advance)
    try:
        with bars:
            yield bars
    finally:
        listener.reset(token)


def read_in_parts(
    inputs: list[Path], codes: Path | None, settings: Path | None, scheduler: str | None, may_be_empty: bool = False
) -> Reading:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the scratch files are removed
    with progress():
        reading = api.read(
            inputs, codes=codes, settings=settings, may_be_empty=may_be_empty, in_parts=True, scheduler=scheduler
        )
    shown(reading)
    if (parts := len(reading.parts.pieces)) > 1:
        echo(f"Working in {parts:,} parts, " + (f"on the cluster at {scheduler}." if scheduler else "on this machine."))
    elif scheduler:
        echo("The input fits in one part, so this machine does the work.")
    return reading


def shown(reading: Reading) -> Reading:
    for sheet in reading.sheets:
        echo(f"{sheet.name}: {counted(sheet.entries, 'entry', 'entries')}, {sheet.layout}")
        if sheet.columns:
            echo("  " + ", ".join(role if role == name else f"{role} = {name}" for role, name in sheet.columns.items()))
        if sheet.unused:
            echo(f"  not used: {', '.join(sheet.unused)}")
    census = reading.census
    kinds = map(
        counted,
        (census.specimens, census.patients, len(census.analytes)),
        ("specimen", "patient", "analyte"),
        strict=True,
    )
    echo(f"Read {counted(census.results, 'result')}: {', '.join(kinds)}.")
    for reason, count, tests in reading.reasons:
        echo(f"  left out {count:>9,}  {reason}" + (f" (such as {listed(tests)})" if tests else ""))
    _notes(reading.notes)
    return reading


def show_written(paths: Iterable[Path | None], otherwise: str) -> None:
    written = [str(path) for path in paths if path]
    echo(f"Wrote {', '.join(written)}." if written else otherwise)


def show_model(model: Model) -> None:
    manifest = model.manifest
    echo(
        f"Model {model.id}: {manifest.patients:,} patients, {manifest.specimens:,} specimens, "
        f"{len(manifest.scope.units)} analytes."
    )
    for name, record in manifest.checks.items():
        echo(f"  {name}: set for {record.budget:g} false alerts per 1,000, on {record.specimens:,} specimens")
    for name, why in manifest.left_out.items():
        echo(f"  {name}: left out, because {why}")


def show_screening(screening: Screening) -> None:
    tally = screening.tally
    echo(f"Screened {counted(int(tally['count'].sum()), 'specimen')}.")
    for status, by in (("flagged", "cause"), ("passed", None), ("not_checked", "why")):
        some = tally.filter(status=status)
        echo(f"  {status.replace('_', ' '):<12}{some['count'].sum():>9,}")
        for kind, count in (
            some.group_by(by).agg(pl.sum("count")).sort("count", by, descending=True).rows() if by else ()
        ):
            echo(f"  {count:>21,}  {kind}")
    _notes(screening.notes)


def _notes(notes: list[str]) -> None:
    for note in notes:
        echo(f"Note: {note}")
