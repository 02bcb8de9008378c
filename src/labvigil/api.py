"""The verbs, as Python functions. Inputs are files or data frames; outputs are Polars data frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from labvigil.formats import Reading, Source, check_destination, encode_table, read_results, staged
from labvigil.results.errors import InputError
from labvigil.results.settings import SettingsSource, load_settings

if TYPE_CHECKING:
    from labvigil.model import Model, Screening

Inputs: TypeAlias = "Source | Sequence[Source] | Reading"
File: TypeAlias = "str | PathLike[str] | None"
_DEMO_SPECIMENS = 6_000


@dataclass(frozen=True)
class Screened:
    """Everything about one run of `screen`."""

    reading: Reading
    screening: "Screening"


def read(inputs: Inputs, *, codes: "Source | None" = None, settings: SettingsSource = None) -> Reading:
    """The results table, with the account of what was read and left out. Every verb takes it as input."""
    if isinstance(inputs, Reading):
        return inputs
    return read_results(_listed(inputs), codes, load_settings(settings))


def convert(
    inputs: Inputs, *, out: File = None, codes: "Source | None" = None, settings: SettingsSource = None
) -> pl.DataFrame:
    """Read exports into a results table."""
    check_outputs(inputs, codes, settings, tables=[out])
    results = read(inputs, codes=codes, settings=settings).results
    _write({out: results})
    return results


def simulate(
    specimens: int, *, out: File = None, context: File = None, errors: File = None, seed: int = 0
) -> pl.DataFrame:
    """A synthetic hospital's results. `context` and `errors` name files for its context table and planted errors."""
    from labvigil.simulation.hospital import simulate_hospital

    check_outputs(tables=[out, context, errors])
    hospital = simulate_hospital(specimens, seed=_checked(seed))
    _write({out: hospital.results, context: hospital.context, errors: hospital.errors})
    return hospital.results


def train(
    inputs: Inputs,
    *,
    model: File = None,
    codes: "Source | None" = None,
    context: "Source | None" = None,
    settings: SettingsSource = None,
    seed: int = 0,
) -> "Model":
    """Learn from a laboratory's history, and save the model if `model` names a file."""
    from labvigil.model import encode_model, train_model

    check_outputs(inputs, codes, context, settings, others=[model])
    settings = load_settings(settings)
    trained = train_model(read(inputs, codes=codes, settings=settings).results, settings, _checked(seed))
    _write({model: encode_model(trained)} if model else {})
    return trained


def screen(
    inputs: Inputs,
    *,
    model: "Model | File" = None,
    out: File = None,
    report: File = None,
    codes: "Source | None" = None,
    context: "Source | None" = None,
    settings: SettingsSource = None,
    seed: int = 0,
) -> pl.DataFrame:
    """One finding per specimen. Without a model, each patient is screened by one learnt from the other patients."""
    run = examine(
        inputs, model=model, out=out, report=report, codes=codes, context=context, settings=settings, seed=seed
    )
    return run.screening.findings


def examine(
    inputs: Inputs,
    *,
    model: "Model | File" = None,
    out: File = None,
    report: File = None,
    codes: "Source | None" = None,
    context: "Source | None" = None,
    settings: SettingsSource = None,
    seed: int = 0,
) -> Screened:
    """As `screen`, but returns the expected ranges, the models and the notes as well."""
    from labvigil.model import load_model, screen_unseen, screen_with

    check_outputs(inputs, model, codes, context, settings, tables=[out], others=[report])
    settings, model = load_settings(settings), load_model(model) if isinstance(model, str | PathLike) else model
    reading = read(inputs, codes=codes, settings=settings)
    screening = (
        screen_with(model, reading.results, settings)
        if model
        else screen_unseen(reading.results, settings, _checked(seed))
    )
    outputs: dict[File, pl.DataFrame | bytes] = {out: screening.findings}
    if report:
        from labvigil.reports import screening_report

        outputs[report] = screening_report(reading, screening, settings.catalogue).encode()
    _write(outputs)
    return Screened(reading, screening)


def demo(folder: "str | PathLike[str]" = "labvigil-demo", *, seed: int = 0) -> Screened:
    """Train on one synthetic hospital and screen another, leaving every file in `folder`."""
    from labvigil.simulation.hospital import simulate_hospital

    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: the folder could not be made: {error.strerror}.") from error
    past = simulate_hospital(2 * _DEMO_SPECIMENS, seed=_checked(seed) + 1)
    now = simulate_hospital(_DEMO_SPECIMENS, seed=seed, wrong_blood=5)
    export, context = folder / "simulated-results.csv", folder / "simulated-context.csv"
    _write({export: now.results, context: now.context, folder / "planted-errors.csv": now.errors})
    model = train(past.results, model=folder / "demo.model", context=past.context, seed=seed)
    return examine(export, model=model, context=context, out=folder / "findings.xlsx", report=folder / "report.html")


def check_outputs(*inputs: object, tables: Sequence[File] = (), others: Sequence[File] = ()) -> None:
    """Refuse, before any long work, outputs that cannot be written or would overwrite a file of the same run."""
    taken = [item for group in inputs for item in _listed(group)]
    for place, path in enumerate([*tables, *others]):
        if path is not None:
            check_destination(path, taken, table=place < len(tables))
            taken.append(path)


def _listed(inputs: object) -> list["Source"]:
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def _checked(seed: int) -> int:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, but is {seed}.")
    return seed


def _write(outputs: "dict[File, pl.DataFrame | bytes]") -> None:
    with staged() as write:
        for path, content in outputs.items():
            if path is not None:
                write(path, content if isinstance(content, bytes) else encode_table(content, path))
