"""The arguments that commands share."""

import logging
from pathlib import Path
from typing import Annotated

import typer


def _without_dask_s_log(address: str | None) -> str | None:
    """It has tracebacks for what the command says in a sentence, and some come even as the command ends."""
    if address:
        logging.disable()
    return address


TABLE = "a .parquet, .csv, .tsv or .xlsx file"
Inputs = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="CSV, TSV, gzip, xlsx, Parquet, HL7 v2 or FHIR.")
]
Codes = Annotated[Path | None, typer.Option(metavar="FILE", help="A list of local test codes.")]
Context = Annotated[Path | None, typer.Option(metavar="FILE", help="Transfusions, dialysis and vital signs.")]
Settings = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")]
Database = Annotated[
    str,
    typer.Option(metavar="URL", envvar="LABVIGIL_DATABASE", help="A SQLite file, or postgresql://user@host/name."),
]
DATABASE = "labvigil.db"
Port = Annotated[
    int, typer.Option(metavar="N", min=0, max=65535, help="For the pages and the API; 0 takes any free one.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", callback=_without_dask_s_log, help="Spread large work over a Dask cluster."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="The same input and seed give the same output.")]
Out = Annotated[Path, typer.Option(metavar="FILE", help=f"Where to write: {TABLE}.")]
