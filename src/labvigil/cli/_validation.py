"""The command that writes the validation dossier."""

from pathlib import Path
from typing import Annotated

import typer

from labvigil.cli._options import Codes, Context, Inputs, Seed, Settings
lazy from labvigil import api
lazy from labvigil.cli import _text
lazy from labvigil.reports.dossier_words import headlines


def validate(
    inputs: Inputs,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write dossier.html and figures.json.")],
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your delta rules. Without them, reference change values.")
    ] = None,
    confirmed: Annotated[Path | None, typer.Option(metavar="FILE", help="Errors that you have confirmed.")] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Test this model on newer data, instead of training one.")
    ] = None,
    codes: Codes = None,
    context: Context = None,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Show what Labvigil would have done here, against your present rules."""
    files = {"rules": rules, "confirmed": confirmed, "model": model, "codes": codes, "context": context}
    with _text.progress():
        dossier = api.validate(inputs, out=out, settings=settings, seed=seed, on_reading=_text.shown, **files)
    for sentence in headlines(dossier.figures):
        typer.echo(sentence)
    for note in dossier.figures["rules"]["notes"]:
        typer.echo(f"Note: {note}")
    typer.echo(f"Wrote {out}. Open dossier.html there.")


COMMANDS = (validate,)
