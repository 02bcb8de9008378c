"""The commands that read, simulate, train and screen."""

from pathlib import Path
from typing import Annotated

import typer

from labvigil.cli._options import TABLE, Codes, Context, Inputs, Out, Port, Scheduler, Seed, Settings
from labvigil.cli._service import serve_demo
lazy from labvigil import api
lazy from labvigil.cli import _text
lazy from labvigil.model import load_model


def demo(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to leave the files.")] = Path("labvigil-demo"),
    serve: Annotated[bool, typer.Option("--serve", help="Start the review pages, with results arriving.")] = False,
    port: Port = 8750,
    seed: Seed = 0,
) -> None:
    """Simulate a hospital, train, screen and write the report."""
    if serve:
        serve_demo(port, seed)
        return
    with _text.progress():
        run = api.demo(out, seed=seed)
    _text.show_screening(run.screening)
    typer.echo(
        f"These results are simulated. Open {out / 'report.html'}; the true errors are in {out / 'planted-errors.csv'}."
    )


def simulate(
    specimens: Annotated[int, typer.Option(metavar="N", help="How many specimens.")],
    out: Out,
    context: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the context table.")] = None,
    errors: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the planted errors.")] = None,
    seed: Seed = 0,
) -> None:
    """Write the results of a synthetic hospital."""
    results = api.simulate(specimens, out=out, context=context, errors=errors, seed=seed)
    typer.echo(f"Wrote {results.height:,} simulated results to {out}.")


def convert(
    inputs: Inputs, out: Out, codes: Codes = None, settings: Settings = None, scheduler: Scheduler = None
) -> None:
    """Read exports, and write one results table."""
    api.check_outputs(inputs, codes, settings, tables=[out])
    reading = _text.read_in_parts(inputs, codes, settings, scheduler, may_be_empty=True)
    with _text.progress():
        api.write_results(reading, out)
    typer.echo(f"Wrote {out}.")


def train(
    inputs: Inputs,
    model: Annotated[Path, typer.Option(metavar="PATH", help="The model file to write.")],
    codes: Codes = None,
    context: Context = None,
    settings: Settings = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Learn from a laboratory's history, and save a model."""
    api.check_outputs(inputs, codes, context, settings, others=[model])
    reading = _text.read_in_parts(inputs, codes, settings, scheduler)
    with _text.progress():
        trained = api.train(reading, model=model, context=context, settings=settings, seed=seed)
    _text.show_model(trained)
    typer.echo(f"Wrote {model}.")


def screen(
    inputs: Inputs,
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="Without one, learn from the input.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=f"Write one row per specimen: {TABLE}.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report.")] = None,
    codes: Codes = None,
    context: Context = None,
    settings: Settings = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Check every specimen, and say which look wrong and why."""
    api.check_outputs(inputs, model, codes, context, settings, tables=[out], report=report)
    trained = load_model(model) if model else None
    reading = _text.read_in_parts(inputs, codes, settings, scheduler)
    with _text.progress():
        run = api.examine(reading, model=trained, out=out, report=report, context=context, settings=settings, seed=seed)
    _text.show_screening(run.screening)
    _text.show_written((out, report), "To see the findings, add --report report.html or --out findings.xlsx.")


def oxygenation(
    inputs: Inputs,
    context: Annotated[Path, typer.Option(metavar="FILE", help="FiO2, and SpO2 and arterial pressure if charted.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help=f"Write one row per patient and day: {TABLE}.")],
    gases: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write one row per gas.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="Without one, learn from the input.")] = None,
    codes: Codes = None,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Give P/F ratios and respiratory SOFA scores, with and without gases that look venous."""
    api.check_outputs(inputs, model, codes, context, settings, tables=[out, gases])
    trained = load_model(model) if model else None
    reading = _text.shown(api.read(inputs, codes=codes, settings=settings))
    with _text.progress():
        scores = api.oxygenation(
            reading, context=context, model=trained, out=out, gases=gases, settings=settings, seed=seed
        )
    changed = scores.days["sofa"].ne_missing(scores.days["sofa_without_suspects"]).sum()
    typer.echo(
        f"{scores.gases['suspect'].sum():,} of {scores.gases.height:,} gases entered as arterial look venous; "
        f"{scores.gases['fio2'].null_count():,} have no FiO2. Leaving the suspects out changes the score on "
        f"{changed:,} of {scores.days.height:,} patient-days. Wrote {out}."
    )


COMMANDS = (demo, simulate, convert, train, screen, oxygenation)
