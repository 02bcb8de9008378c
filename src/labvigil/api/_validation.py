"""The verb that writes the validation dossier."""

import json
from collections.abc import Callable
from pathlib import Path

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
from labvigil.results.settings import SettingsSource, load_settings
lazy from labvigil.formats.confirmed import read_confirmed
lazy from labvigil.formats.rules import read_rules
lazy from labvigil.model import Model, encode_model
lazy from labvigil.reports.dossier import dossier_report
lazy from labvigil.validation import Dossier, checksums, compile_dossier

PAGE, FIGURES = "dossier.html", "figures.json"


def validate(
    inputs: Inputs,
    *,
    out: File = None,
    rules: Source | None = None,
    confirmed: Source | None = None,
    model: Model | File = None,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    on_reading: Callable[[Reading], object] | None = None,
) -> Dossier:
    """What Labvigil would have done with these results, against the present rules. `out` names a folder.

    Without a model, one is trained on the earlier part. `on_reading` is given the reading before the long work.
    """
    sources = {"results": as_list(inputs), "codes": [codes], "context": [context], "rules": [rules]}
    sources |= {"confirmed": [confirmed], "model": [model], "settings": [settings]}
    if folder := None if out is None else Path(out):
        check_folder(folder, [PAGE, FIGURES], *sources.values())
    seed, settings = checked_seed(seed), load_settings(settings)
    model = opened(model)
    reading = read(inputs, codes=codes, settings=settings)
    if on_reading:
        on_reading(reading)
    dossier = compile_dossier(
        reading,
        context_table(context, settings, reading),
        settings,
        seed,
        model=model,
        rules=None if rules is None else read_rules(rules, reading.results, settings),
        confirmed=None if confirmed is None else read_confirmed(confirmed, reading.results, settings),
        files=checksums(sources),
    )
    if folder:
        outputs = {
            PAGE: dossier_report(dossier.figures).encode(),
            FIGURES: json.dumps(dossier.figures, indent=1, ensure_ascii=False, allow_nan=False).encode(),
        }
        if dossier.model and not model:
            outputs[f"{dossier.model.id}.model"] = encode_model(dossier.model)
        write_folder(folder, outputs)
    return dossier
