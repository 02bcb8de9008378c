"""The verb that scores oxygenation."""

from labvigil.api._files import File, Inputs, check_outputs, checked_seed, context_table, opened, read, write_outputs
from labvigil.formats import Source
from labvigil.results.errors import InputError
from labvigil.results.settings import SettingsSource, load_settings
lazy from labvigil.checks.oxygenation import Oxygenation
lazy from labvigil.model import Model
lazy from labvigil.model._oxygenation import gas_model, score_oxygenation


def oxygenation(
    inputs: Inputs,
    *,
    context: Source,
    model: Model | File = None,
    out: File = None,
    gases: File = None,
    codes: Source | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
) -> Oxygenation:
    """P/F ratios and respiratory SOFA scores with and without suspect gases, as `.days` and `.gases`."""
    check_outputs(inputs, model, codes, context, settings, tables=[out, gases])
    settings, model = load_settings(settings), opened(model)
    reading = read(inputs, codes=codes, settings=settings)
    results, events = reading.results, context_table(context, settings, reading)
    if "fio2" not in events.join(results, on="patient_id", how="semi")["kind"]:
        raise InputError(
            'A P/F ratio needs FiO2, but the context table has no row of kind "fio2" for a patient of the export. '
            "Check that both use the same ids, leading zeros included."
        )
    scores = score_oxygenation(
        model or gas_model(results, events, settings, checked_seed(seed)), results, events, settings
    )
    write_outputs({out: scores.days, gases: scores.gases})
    return scores
