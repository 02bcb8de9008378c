"""The `labvigil` command: arguments in, one call, text out."""

import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from labvigil.cli import _administration, _monitoring, _screening, _service, _studies, _validation
from labvigil.results.errors import InputError

app = typer.Typer(
    help="Find wrong results in a clinical laboratory before a doctor acts on them.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print patients' data
)

for _command in (
    *_screening.COMMANDS,
    *_monitoring.COMMANDS,
    *_validation.COMMANDS,
    *_studies.COMMANDS,
    *_service.COMMANDS,
):
    app.command()(_command)
app.add_typer(_administration.app, name="admin")


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"labvigil {version('labvigil')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="labvigil")
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
