"""The verbs that read, simulate, train and screen."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import polars as pl

from labvigil.api._files import (
    File,
    Inputs,
    check_outputs,
    checked_seed,
    context_parts,
    opened,
    read,
    write_folder,
    write_outputs,
)
from labvigil.formats import Content, Reading, Source, check_rows
from labvigil.results.settings import SettingsSource, load_settings
lazy from labvigil.model import Model, Screening, encode_model, learning_from, screen_whole, train_model
lazy from labvigil.reports import screening_report
lazy from labvigil.simulation.hospital import simulate_hospital

_DEMO_SPECIMENS = 4_000


@dataclass(frozen=True)
class Screened:
    """Everything about one run of `screen`."""

    reading: Reading
    screening: Screening


def convert(
    inputs: Inputs,
    *,
    out: File = None,
    codes: Source | None = None,
    settings: SettingsSource = None,
    scheduler: str | None = None,
) -> pl.DataFrame:
    """Read exports into a results table."""
    check_outputs(inputs, codes, settings, tables=[out])
    reading = read(inputs, codes=codes, settings=settings, may_be_empty=True, scheduler=scheduler)
    write_outputs({out: reading.results})
    return reading.results


def write_results(reading: Reading, out: File) -> None:
    """As `convert`, without ever holding them all."""
    check_rows({out: reading.census.results})
    write_outputs({out: reading.parts.in_order()})


def simulate(
    specimens: int, *, out: File = None, context: File = None, errors: File = None, seed: int = 0
) -> pl.DataFrame:
    """A synthetic hospital's results. `context` and `errors` name files for its context table and planted errors."""
    check_outputs(tables=[out, context, errors])
    hospital = simulate_hospital(specimens, seed=checked_seed(seed))
    write_outputs({out: hospital.results, context: hospital.context, errors: hospital.errors})
    return hospital.results


def train(
    inputs: Inputs,
    *,
    model: File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    scheduler: str | None = None,
) -> Model:
    """Learn from a laboratory's history, and save the model if `model` names a file."""
    check_outputs(inputs, codes, context, settings, others=[model])
    settings = load_settings(settings)
    reading = read(inputs, codes=codes, settings=settings, in_parts=True, scheduler=scheduler)
    results, events, share = learning_from(reading.parts, context_parts(context, settings, reading), checked_seed(seed))
    trained = train_model(results, events, settings, seed, share=share)
    write_outputs({model: encode_model(trained)} if model else {})
    return trained


def screen(
    inputs: Inputs,
    *,
    model: Model | File = None,
    out: File = None,
    report: File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    scheduler: str | None = None,
) -> pl.DataFrame:
    """One finding per specimen. Without a model, each patient is screened by one learnt from the other patients."""
    run = examine(
        inputs,
        model=model,
        out=out,
        report=report,
        codes=codes,
        context=context,
        settings=settings,
        seed=seed,
        scheduler=scheduler,
    )
    return run.screening.findings


def examine(
    inputs: Inputs,
    *,
    model: Model | File = None,
    out: File = None,
    report: File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    scheduler: str | None = None,
) -> Screened:
    """As `screen`, but returns the expected ranges, the models and the notes as well."""
    check_outputs(inputs, model, codes, context, settings, tables=[out], report=report)
    settings, model = load_settings(settings), opened(model)
    reading = read(inputs, codes=codes, settings=settings, in_parts=True, scheduler=scheduler)
    check_rows({out: reading.census.specimens})
    screening = screen_whole(
        model, reading.parts, context_parts(context, settings, reading), settings, checked_seed(seed)
    )
    outputs: dict[File, Content] = {out: screening.rows}
    if report:
        outputs[report] = screening_report(reading, screening, settings.catalogue).encode()
    write_outputs(outputs)
    return Screened(reading, screening)


def demo(folder: str | PathLike[str] = "labvigil-demo", *, seed: int = 0) -> Screened:
    """Train on one synthetic hospital and screen another, leaving every file in `folder`."""
    folder = Path(folder)
    past = simulate_hospital(_DEMO_SPECIMENS, seed=checked_seed(seed) + 1)
    now = simulate_hospital(_DEMO_SPECIMENS, seed=seed, wrong_blood=5, contamination=3, sample_type=20)
    export, context = "simulated-results.csv", "simulated-context.csv"
    write_folder(folder, {export: now.results, context: now.context, "planted-errors.csv": now.errors})
    model = train_model(past.results, past.context, load_settings(None), seed, quick=True)
    write_outputs({folder / "demo.model": encode_model(model)})
    out, report = folder / "findings.xlsx", folder / "report.html"
    return examine(folder / export, model=model, context=folder / context, out=out, report=report)
