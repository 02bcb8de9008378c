"""The verb that runs a published method."""

import warnings
from pathlib import Path
from typing import Any

from labvigil.api._files import (
    File,
    Inputs,
    as_list,
    check_folder,
    checked_seed,
    context_table,
    opened,
    read,
    write_folder,
)
from labvigil.formats import Reading, Source
from labvigil.results.cluster import searching_on
from labvigil.results.settings import SettingsSource, load_settings
from labvigil.results.table import CONTEXT
lazy from labvigil.model import Model
lazy from labvigil.studies import protocol
lazy from labvigil.studies.report import Report
lazy from labvigil.studies.request import Request

_PAGE, _FIGURES = "report.html", "figures.json"


def study(
    name: str,
    inputs: Inputs,
    *,
    out: File = None,
    full: bool = False,
    model: Model | File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    scheduler: str | None = None,
    **options: Any,
) -> Report:
    """Run a paper's protocol, and write report.html and figures.json if `out` names a folder.

    `full` runs every replicate and the whole of each grid. `options` are the study's own.
    """
    options = {option: value for option, value in options.items() if value is not None}
    run, used = protocol(name, options), (inputs, model, codes, context, settings, *options.values())
    folder = None if out is None else Path(out)
    if folder:
        check_folder(folder, [_PAGE, _FIGURES], *used)
    settings = load_settings(settings)
    # A survey file is not a results table, so the study reads the inputs itself unless they are needed here.
    needed = context is not None or isinstance(inputs, Reading)
    reading = read(inputs, codes=codes, settings=settings) if needed else None
    request = Request(
        inputs=reading or as_list(inputs),
        codes=codes,
        context=context_table(context, settings, reading) if reading else CONTEXT.to_frame(),
        settings=settings,
        model=opened(model),
        seed=checked_seed(seed),
        full=full,
    )
    # scikit-learn's forests reset the warning filters, so in threads they warn, wrongly, of how they were called.
    with warnings.catch_warnings(record=True) as raised, searching_on(scheduler):
        report = run(request, **options)
    for warning in raised:
        if "sklearn.utils.parallel.delayed" not in str(warning.message):
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    report.headline = {"study": name, "seed": seed, "full": full} | report.headline
    if folder:
        files = {_PAGE: report.html.encode(), _FIGURES: report.json.encode()} | report.files
        check_folder(folder, list(files), *used)
        write_folder(folder, files)
    return report
