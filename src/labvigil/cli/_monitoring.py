"""The command that monitors the analysers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from labvigil.cli._options import TABLE, Codes, Context, Inputs, Scheduler, Seed, Settings
lazy from labvigil import api
lazy from labvigil.cli import _text
lazy from labvigil.model import Monitoring, load_model
lazy from labvigil.reports import alarm_in_words

_MOST_LISTED = 20


def monitor(
    inputs: Inputs,
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="Without one, learn from the input.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="FILE", help="Carry on from this file, and update it.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=f"Write one row per result: {TABLE}.")] = None,
    alarms: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one row per alarm.")] = None,
    reruns: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the specimens to rerun.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report.")] = None,
    codes: Codes = None,
    context: Context = None,
    settings: Settings = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Watch each analyser for shifts, drift and imprecision."""
    api.check_outputs(
        inputs, model, codes, context, settings, tables=[out, alarms, reruns], report=report, others=[state]
    )
    trained = load_model(model) if model else None
    reading = _text.read_in_parts(inputs, codes, settings, scheduler)
    files: dict[str, Any] = {"out": out, "alarms": alarms, "reruns": reruns, "report": report, "state": state}
    with _text.progress():
        run = api.survey(reading, model=trained, context=context, settings=settings, seed=seed, **files)
    _show(run)
    _text.show_written(files.values(), "To see the charts and the reruns, add --report report.html.")


def _show(run: Monitoring) -> None:
    typer.echo(
        f"Monitored {run.monitored[0]:,} of {run.monitored[1]:,} results, "
        f"set for {run.false_alarms_a_month:g} false alarms a month. Alarms: {run.alarms.height:,}."
    )
    for alarm in run.alarms.tail(_MOST_LISTED).iter_rows(named=True):
        where = " on ".join(filter(None, (run.catalogue.label(alarm["analyte"]), alarm["analyser"])))
        typer.echo(f"  {where}: {alarm_in_words(alarm, run.catalogue)} Rerun {alarm['rerun']:,}.")
    if run.alarms.height > _MOST_LISTED:
        typer.echo(f"  Those are the latest {_MOST_LISTED}. For all, add --alarms alarms.xlsx.")
    for note in run.notes:
        typer.echo(f"Note: {note}")


COMMANDS = (monitor,)
