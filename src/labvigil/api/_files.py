"""The inputs and outputs that all verbs share."""

from collections.abc import Mapping, Sequence
from os import W_OK, PathLike, access
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from labvigil.formats import Reading, Source, check_destination, encode_table, read_context, read_results, staged
from labvigil.results.errors import InputError
from labvigil.results.settings import SettingsSource, load_settings
from labvigil.results.table import CONTEXT

if TYPE_CHECKING:
    from labvigil.model import Model

Inputs: TypeAlias = "Source | Sequence[Source] | Reading"
File: TypeAlias = "str | PathLike[str] | None"


def read(
    inputs: Inputs, *, codes: "Source | None" = None, settings: SettingsSource = None, may_be_empty: bool = False
) -> Reading:
    """The results table, with the account of what was read and left out. Every verb takes it as input.

    With `may_be_empty`, HL7 or FHIR without a usable result is no error.
    """
    reading = inputs if isinstance(inputs, Reading) else read_results(as_list(inputs), codes, load_settings(settings))
    return reading if may_be_empty else reading.not_empty()


def check_outputs(
    *inputs: object, tables: Sequence[File] = (), report: File = None, others: Sequence[File] = ()
) -> None:
    """Refuse, before any long work, outputs that cannot be written or would overwrite a file of the same run."""
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: the report is a web page, so end its name in .html. A browser can print it.")
    taken = [item for group in inputs for item in as_list(group)]
    for place, path in enumerate([*tables, report, *others]):
        if path is not None:
            check_destination(path, taken, table=place < len(tables))
            taken.append(path)


def as_list(inputs: object) -> list["Source"]:
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def opened(model: "Model | File") -> "Model | None":
    from labvigil.model import load_model

    return load_model(model) if isinstance(model, str | PathLike) else model


def checked_seed(seed: int) -> int:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, but is {seed}.")
    return seed


def write_outputs(outputs: "dict[File, pl.DataFrame | bytes]") -> None:
    with staged() as write:
        for path, content in outputs.items():
            if path is not None:
                write(path, content if isinstance(content, bytes) else encode_table(content, path))


def check_folder(folder: Path, names: Sequence[str], *inputs: object) -> None:
    """As `check_outputs`, for files in a folder that is made only once there is something to put in it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: it is a file. Give the name of a folder.")
    if not access(nearest, W_OK):
        raise InputError(f"{nearest}: it cannot be written to. Choose another folder.")
    if nearest == folder:
        check_outputs(*inputs, others=[folder / name for name in names])


def write_folder(folder: Path, outputs: "Mapping[str, pl.DataFrame | bytes]") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: the folder could not be made: {error.strerror}.") from error
    write_outputs({folder / name: content for name, content in outputs.items()})


def context_table(context: "Source | None", settings: SettingsSource, reading: Reading | None = None) -> pl.DataFrame:
    """With the context that came in the reading's messages, and under the ids that its merges left."""
    events = CONTEXT.to_frame() if context is None else read_context(context, load_settings(settings))
    if not reading:
        return events
    events = events.with_columns(pl.col("patient_id").replace(reading.merged))
    return pl.concat([events, reading.context]).unique(maintain_order=True)
