"""The verbs that monitor the analysers."""

from pathlib import Path

import polars as pl

from labvigil.api._files import File, Inputs, check_outputs, checked_seed, context_parts, opened, read, write_outputs
from labvigil.formats import Content, Source, check_rows
from labvigil.results.errors import InputError
from labvigil.results.settings import SettingsSource, load_settings
lazy from labvigil.model import Model, Monitoring, State, encode_state, load_state, monitor_whole
lazy from labvigil.reports import monitoring_report


def monitor(
    inputs: Inputs,
    *,
    model: Model | File = None,
    state: File = None,
    out: File = None,
    alarms: File = None,
    reruns: File = None,
    report: File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    scheduler: str | None = None,
) -> pl.DataFrame:
    """One signal per result. `state` names a file from which to carry on, which is then brought up to date."""
    files = {"state": state, "out": out, "alarms": alarms, "reruns": reruns, "report": report}
    return survey(
        inputs, model=model, codes=codes, context=context, settings=settings, seed=seed, scheduler=scheduler, **files
    ).signals


def survey(
    inputs: Inputs,
    *,
    model: Model | File = None,
    state: File = None,
    out: File = None,
    alarms: File = None,
    reruns: File = None,
    report: File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    scheduler: str | None = None,
) -> Monitoring:
    """As `monitor`, but returns the alarms, the specimens to rerun, the analysers' differences and the curves too."""
    check_outputs(inputs, model, codes, context, settings, tables=[out, alarms, reruns], report=report, others=[state])
    if state and not model:
        raise InputError(f"{state}: a state belongs to one model, and none was given. Train one, and give it too.")
    settings, model = load_settings(settings), opened(model)
    saved = load_state(state, model.id) if model and state and Path(state).exists() else None
    reading = read(inputs, codes=codes, settings=settings, in_parts=True, scheduler=scheduler)
    check_rows({out: reading.census.results})
    carried = saved or (State.empty(model.id) if model and state else None)
    events = context_parts(context, settings, reading)
    run = monitor_whole(model, reading.parts, events, settings, checked_seed(seed), carried)
    if state and not saved:
        run.notes.append(f"There was no state in {state}, so this run started without the patients' earlier results.")
    outputs: dict[File, Content] = {out: run.rows}
    if alarms or reruns:
        outputs |= {alarms: run.alarms, reruns: run.reruns}
    if report:
        outputs[report] = monitoring_report(reading, run).encode()
    if state and run.state:
        outputs[state] = encode_state(run.state)
    write_outputs(outputs)
    return run
