"""The commands of the live service."""

import gc
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from labvigil.cli._options import DATABASE, TABLE, Codes, Context, Database, Inputs, Port, Settings
lazy from labvigil import api
lazy from labvigil.cli import _text
lazy from labvigil.results.progress import ONE_THREAD
lazy from labvigil.service.faults import LOG_FORMAT, log


def _for_small_batches() -> None:
    """Before the libraries are imported."""
    os.environ.update(ONE_THREAD | os.environ)  # on a few specimens, threads cost more than they gain


def _until_stopped() -> None:
    logging.basicConfig(format=LOG_FORMAT)
    log.setLevel(logging.INFO)
    sys.setswitchinterval(0.001)  # an acknowledgement takes many short turns, and waits this long for each
    gc.freeze()  # or each full collection walks the libraries, and delays a verdict
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    while not stopped.wait(1):
        pass


def serve(
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="Put in service if none is yet.")] = None,
    database: Database = DATABASE,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Beyond this machine, it needs TLS.")] = "127.0.0.1",
    port: Port = 8750,
    mllp_port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="For HL7.")] = 2575,
    mllp: Annotated[bool, typer.Option(help="Whether to listen for HL7 over MLLP.")] = True,
    codes: Codes = None,
    settings: Settings = None,
) -> None:
    """Check each result as it arrives from the LIS, and serve the review pages."""
    _for_small_batches()
    ports = {"port": port, "mllp_port": mllp_port if mllp else None}
    with api.serve(model=model, database=database, host=host, codes=codes, settings=settings, **ports) as server:  # type: ignore[arg-type]
        for note in server.notes:
            typer.echo(f"Note: {note}")
        mode = f"Live: {', '.join(sorted(server.live))}." if server.live else "In shadow mode: no hold is asked for."
        typer.echo(f"Model {server.model_id} is in service. {mode}")
        typer.echo(f"Pages and API at {server.url}" + (f" and MLLP on port {server.mllp_port}" if mllp else ""))
        _until_stopped()


def serve_demo(port: int, seed: int) -> None:
    _for_small_batches()
    typer.echo("Training on a synthetic hospital, which takes about a minute.")
    with _text.progress() as bars, api.serve_demo(port=port, seed=seed) as link:
        bars.stop()
        typer.echo(
            f"Simulated results are arriving. This link logs you in once:\n\n    {link}\n\nCtrl-C ends the demo."
        )
        _until_stopped()


def load(
    inputs: Inputs,
    database: Database = DATABASE,
    codes: Codes = None,
    context: Context = None,
    settings: Settings = None,
) -> None:
    """Store an export as the patients' histories, for the service to compare new results with."""
    with _text.progress():
        loaded = api.load(inputs, database=database, codes=codes, context=context, settings=settings)
    _text.shown(loaded.reading)
    typer.echo(f"Stored {loaded.specimens:,} specimens and {loaded.context:,} rows of context.")
    if loaded.known:
        typer.echo(f"{loaded.known:,} specimens were there already, and were left as they were.")
    if loaded.without_unit:
        typer.echo(f"Left out {loaded.without_unit:,} results that have no unit, of tests that are stored in several.")


def export(
    database: Database = DATABASE,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=f"Write the results: {TABLE}.")] = None,
    context: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the context table.")] = None,
    verdicts: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each specimen's last verdict.")] = None,
    confirmed: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the errors that reviewers confirmed.")
    ] = None,
    audit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the audit trail.")] = None,
) -> None:
    """Write out what the service has stored."""
    if not (written := [str(path) for path in (out, context, verdicts, confirmed, audit) if path]):
        raise typer.BadParameter("name a file to write, as in --out results.parquet.")
    results = api.export(database, out=out, context=context, verdicts=verdicts, confirmed=confirmed, audit=audit)
    typer.echo(f"The database holds {results.height:,} results. Wrote {' and '.join(written)}.")


def replay(
    specimen: Annotated[str, typer.Argument(metavar="ID", help="A specimen's id, or a verdict's.")],
    database: Database = DATABASE,
    revision: Annotated[int | None, typer.Option(metavar="N", help="Only this revision.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the results that the last one rested on.")
    ] = None,
) -> None:
    """Work out a verdict again from the model, settings and history that it had."""
    replays = api.replay(specimen, database=database, revision=revision, out=out)
    for one in replays:
        said = one.verdict
        typer.echo(
            f"Verdict {said['id']}, revision {said['revision']}, issued {said['issued_at']}: request {said['request']}"
        )
        if "outcome" in said:
            typer.echo(f"  A reviewer's outcome was {said['outcome']}. The checks had found:")
        for key, value in one.stored.items():
            typer.echo(f"  {key:<20}{value}")
        if one.replayed is None:
            typer.echo("  It cannot be replayed: some of its history has passed the retention period.")
        elif one.same:
            typer.echo(f"  Replayed from {one.history.height:,} results: the same.")
        else:
            typer.echo(f"  Replayed: DIFFERENT. It now gives {one.replayed}")


COMMANDS = (serve, load, export, replay)
