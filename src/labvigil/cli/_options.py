"""The arguments that commands share."""

from pathlib import Path
from typing import Annotated

import typer

TABLE = "a .parquet, .csv, .tsv or .xlsx file"
Inputs = Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Exports: CSV, TSV, gzip, xlsx or Parquet.")]
Codes = Annotated[Path | None, typer.Option(metavar="FILE", help="A list of local test codes.")]
Context = Annotated[Path | None, typer.Option(metavar="FILE", help="Transfusions, dialysis and vital signs.")]
Settings = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The same input and seed give the same output.")]
Out = Annotated[Path, typer.Option(metavar="FILE", help=f"Where to write: {TABLE}.")]
