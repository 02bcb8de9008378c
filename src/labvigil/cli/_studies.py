"""The command that runs a published method."""

from pathlib import Path
from typing import Annotated

import typer

from labvigil.cli._options import Codes, Context, Inputs, Scheduler, Seed, Settings
lazy from labvigil import api
lazy from labvigil.cli import _text

_NAMES = "bayesian-network, blood-gas, cbc-forest, delta-qc, neural-delta"


def _file(help_text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=help_text)


def study(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of {_NAMES}.")],
    inputs: Inputs,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write report.html and figures.json.")],
    full: Annotated[bool, typer.Option("--full", help="Run every replicate and each whole grid.")] = False,
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="Score this model, and train none.")] = None,
    patients: Annotated[Path | None, _file("bayesian-network: each patient's diabetes and survey weight.")] = None,
    ratings: Annotated[Path | None, _file("bayesian-network: people's ratings of items.csv.")] = None,
    analytes: Annotated[str | None, typer.Option(metavar="A,B", help="cbc-forest, delta-qc: which to study.")] = None,
    search: Annotated[str | None, typer.Option(metavar="WAY", help="cbc-forest: racing, exhaustive or paper.")] = None,
    test_site: Annotated[list[Path] | None, _file("delta-qc: a second site's export. May be repeated.")] = None,
    reviewed: Annotated[Path | None, _file("blood-gas: the true type of the gases that were reviewed.")] = None,
    rules: Annotated[Path | None, _file("neural-delta: your delta rules, as the classic checks.")] = None,
    codes: Codes = None,
    context: Context = None,
    settings: Settings = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Run a published method's whole protocol, beside Labvigil's own check."""
    with _text.progress():
        report = api.study(
            name,
            inputs,
            out=out,
            full=full,
            model=model,
            codes=codes,
            context=context,
            settings=settings,
            seed=seed,
            scheduler=scheduler,
            patients=patients,
            ratings=ratings,
            analytes=analytes,
            search=search,
            test_site=test_site or None,
            reviewed=reviewed,
            rules=rules,
        )
    for line in (*report.summary, *(f"Note: {note}" for note in report.notes)):
        typer.echo(line)
    typer.echo(f"Wrote {out / 'report.html'} and {out / 'figures.json'}.")


COMMANDS = (study,)
