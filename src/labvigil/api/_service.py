"""The verbs of the live service."""

import getpass
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from os import PathLike
from pathlib import Path

import polars as pl

from labvigil.api._files import File, Inputs, check_outputs, checked_seed, context_table, opened, read, write_outputs
from labvigil.formats import Source
from labvigil.results.errors import InputError
from labvigil.results.settings import SettingsSource, load_settings
lazy from labvigil.formats.feed import read_codes
lazy from labvigil.model import Model, train_model
lazy from labvigil.service import accounts, demonstration, records, switches
lazy from labvigil.service import audit as auditing
lazy from labvigil.service.configuration import SWITCHES, Configurations
lazy from labvigil.service.loading import Loaded, load_history
lazy from labvigil.service.records import Replay
lazy from labvigil.service.server import Server, running
lazy from labvigil.service.store import Database, UnavailableError
lazy from labvigil.simulation.hospital import simulate_hospital

type Place = str | PathLike[str]  # a database's URL, or the path of a SQLite file
DATABASE = "labvigil.db"
_DEMO_SPECIMENS = 12_000


def operator() -> str:
    """Who the audit trail says ran a command."""
    try:
        return f"{getpass.getuser()} (command line)"
    except KeyError, OSError:
        return "command line"


@contextmanager
def store(database: Place, *, create: bool = False) -> Iterator[Database]:
    with Database(database, create=create) as own:
        try:
            yield own
        except UnavailableError as error:
            raise InputError(f"{own.name}: the database is unavailable: {error}.") from None


@contextmanager
def serve(
    *,
    model: Model | File = None,
    database: Place = DATABASE,
    host: str = "127.0.0.1",
    port: int = 8750,
    mllp_port: int | None = 2575,
    codes: Source | None = None,
    settings: SettingsSource = None,
) -> Iterator[Server]:
    """Run the service for as long as the `with` block lasts. Settings and codes that are not given stay as stored."""
    given, model = None if settings is None else load_settings(settings), opened(model)
    tests = None if codes is None else read_codes(codes, load_settings(given))
    with (
        store(database, create=model is not None) as own,
        running(own, model, given, tests, operator(), host, port, mllp_port) as server,
    ):
        yield server


def load(
    inputs: Inputs,
    *,
    database: Place = DATABASE,
    codes: Source | None = None,
    context: Source | None = None,
    settings: SettingsSource = None,
) -> Loaded:
    """Store an export as the patients' histories. The settings and codes are for reading it, and are not stored."""
    settings = None if settings is None else load_settings(settings)
    with store(database, create=True) as own:
        with own.reading() as connection:
            settings = settings or Configurations().current(connection).settings
        reading = read(inputs, codes=codes, settings=settings)
        events = context_table(context, settings, reading)
        return load_history(own, reading, events, operator(), zoned=bool(settings.time_zone))


def export(
    database: Place = DATABASE,
    *,
    out: File = None,
    context: File = None,
    verdicts: File = None,
    confirmed: File = None,
    audit: File = None,
) -> pl.DataFrame:
    """The results that the service holds. The other arguments name files for its other tables."""
    others = {context: records.context_table, verdicts: records.verdicts_table, confirmed: records.outcomes_table}
    with store(database) as own:
        check_outputs(own.file, tables=[out, context, verdicts, confirmed, audit])
        results = records.results_table(own)
        outputs: dict[File, pl.DataFrame | bytes] = {path: table(own) for path, table in others.items() if path}
        if audit:
            with own.reading() as connection:
                outputs[audit] = auditing.trail(connection)
    write_outputs(outputs | {out: results})
    return results


def replay(
    specimen_id: str, *, database: Place = DATABASE, revision: int | None = None, out: File = None
) -> list[Replay]:
    """Work out a verdict's revisions again, each from the model, settings and histories that it had.

    `out` names a file for the results that the last of them rested on.
    """
    with store(database) as own:
        check_outputs(own.file, tables=[out])
        replays = records.replay(own, specimen_id, revision)
    write_outputs({out: replays[-1].history})
    return replays


@contextmanager
def serve_demo(*, port: int = 8750, seed: int = 0) -> Iterator[str]:
    """The service on a synthetic hospital, in a database that goes when it ends. Gives a one-time login."""
    past = simulate_hospital(_DEMO_SPECIMENS, seed=checked_seed(seed) + 1)
    model = train_model(past.results, past.context, load_settings(None), seed)
    hospital = simulate_hospital(_DEMO_SPECIMENS, seed=seed, wrong_blood=12, contamination=3, sample_type=20)
    history, context, burst, trickle = demonstration.staged(hospital, datetime.now())
    stopped = threading.Event()
    with tempfile.TemporaryDirectory(prefix="labvigil-demo-") as folder:
        load(history, database=(database := Path(folder) / DATABASE), context=context)
        with store(database) as own, own.turn() as turn:
            ticket = accounts.add_user(turn.connection, operator(), "demo", accounts.ADMINISTRATOR)
            switches.switch(turn, Configurations().current(turn.connection), operator(), SWITCHES)
        with serve(model=model, database=database, port=port, mllp_port=0) as server:
            address = server.host, server.mllp_port
            threading.Thread(target=demonstration.play, args=(address, burst, trickle, stopped), daemon=True).start()
            try:
                yield f"{server.url}{accounts.WELCOME}{ticket}"
            finally:
                stopped.set()
