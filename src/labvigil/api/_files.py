"""The inputs and outputs that all verbs share."""

from collections.abc import Mapping, Sequence
from os import W_OK, PathLike, access
from pathlib import Path

import polars as pl

from labvigil.formats import Content, Reading, Source, check_destination, read_results, shelve_context, staged
from labvigil.results.errors import InputError
from labvigil.results.settings import SettingsSource, load_settings
from labvigil.results.shelf import BY_PATIENT, loaded
from labvigil.results.table import CONTEXT
from labvigil.results.workspace import Workspace
lazy from labvigil.model import Model, load_model

type Inputs = Source | Sequence[Source] | Reading
type File = str | PathLike[str] | None


def read(
    inputs: Inputs,
    *,
    codes: Source | None = None,
    settings: SettingsSource = None,
    may_be_empty: bool = False,
    in_parts: bool = False,
    scheduler: str | None = None,
) -> Reading:
    """The results table, with the account of what was read and left out. Every verb takes it as input.

    With `may_be_empty`, HL7 or FHIR without a usable result is no error. With `in_parts`, or a Dask `scheduler`, a
    large input stays in scratch files, where `convert`, `train`, `screen` and `monitor` work through it part by part.
    """
    if not isinstance(inputs, Reading):
        scale = (settings := load_settings(settings)).scale
        workspace = Workspace(scale.part_results, scale.scratch, scheduler) if in_parts or scheduler else None
        inputs = read_results(as_list(inputs), codes, settings, workspace)
    return inputs if may_be_empty else inputs.not_empty()


def check_outputs(
    *inputs: object, tables: Sequence[File] = (), report: File = None, others: Sequence[File] = ()
) -> None:
    """Refuse, before any long work, outputs that cannot be written or would overwrite a file of the same run."""
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: the report is a web page, so end its name in .html. A browser can print it.")
    taken = [*as_list(group) for group in inputs]
    for place, path in enumerate([*tables, report, *others]):
        if path is not None:
            check_destination(path, taken, table=place < len(tables))
            taken.append(path)


def as_list(inputs: object) -> list[Source]:
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def opened(model: Model | File) -> Model | None:
    return load_model(model) if isinstance(model, str | PathLike) else model


def checked_seed(seed: int) -> int:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, but is {seed}.")
    return seed


def write_outputs(outputs: Mapping[File, Content]) -> None:
    with staged() as write:
        for path, content in outputs.items():
            if path is not None:
                write(path, content)


def check_folder(folder: Path, names: Sequence[str], *inputs: object) -> None:
    """As `check_outputs`, for files in a folder that is made only once there is something to put in it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: it is a file. Give the name of a folder.")
    if not access(nearest, W_OK):
        raise InputError(f"{nearest}: it cannot be written to. Choose another folder.")
    if nearest == folder:
        check_outputs(*inputs, others=[folder / name for name in names])


def write_folder(folder: Path, outputs: Mapping[str, pl.DataFrame | bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: the folder could not be made: {error.strerror}.") from error
    write_outputs({folder / name: content for name, content in outputs.items()})


def context_table(context: Source | None, settings: SettingsSource, reading: Reading) -> pl.DataFrame:
    """With the context that came in the reading's messages, and under the ids that its merges left."""
    return loaded(pl.concat(context_parts(context, settings, reading)))


def context_parts(context: Source | None, settings: SettingsSource, reading: Reading) -> list[pl.LazyFrame]:
    """The same, for each of the reading's parts."""
    workspace = reading.parts.workspace
    pieces = [] if context is None else shelve_context(context, load_settings(settings), reading.merged, workspace)
    parts = reading.parts.beside([*pieces, workspace.shelf.put(reading.context, BY_PATIENT)])
    return [part.unique().sort(CONTEXT.names()) for part in parts]
