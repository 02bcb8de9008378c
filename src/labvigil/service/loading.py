"""An export into the store, as history. Its specimens get no verdict, and one that is there already stays as it is."""

from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from labvigil.formats import Reading, without_repeat
from labvigil.formats.messages import Merge, Message, Patient
from labvigil.results.progress import in_turn
from labvigil.service import audit, patients
from labvigil.service.charting import chart
from labvigil.service.configuration import Configurations
from labvigil.service.filing import regrouped, resettle
from labvigil.service.specimen_ids import with_own_ids
from labvigil.service.store import Database, Turn
from labvigil.service.store.histories import replace, specimens_by
from labvigil.service.store.packing import packed
from labvigil.service.store.schema import due, specimens

_RESULTS_A_TURN, _EVENTS_A_TURN = 20_000, 10_000  # few enough that a running service hardly waits
_HAS_VERDICTS = sa.exists().where(specimens.c.patient_id == due.c.patient_id, specimens.c.tests.is_not(None))
_NOTHING_DUE = due.delete().where(due.c.turn == sa.bindparam("number"), ~_HAS_VERDICTS)


@dataclass(frozen=True)
class Loaded:
    reading: Reading
    specimens: int  # that were new
    known: int  # specimens that were there already
    context: int  # new rows
    without_unit: int  # results left out, since the store has their test in several units


def load_history(database: Database, reading: Reading, context: pl.DataFrame, who: str, *, zoned: bool) -> Loaded:
    """Each patient's specimens are stored whole, so a load that was cut short is finished by repeating it."""
    known = Configurations()
    with database.turn() as turn:
        configuration, usage = known.numbered(turn.connection, turn.configuration), known.changeable(turn)
        results, context = (usage.on_its_clock(table, zoned) for table in (reading.results, context))
        results = usage.in_its_units(results, configuration.settings.catalogue)
        known.keep(turn, usage)
        audit.record(turn.connection, who, "loaded history", f"{results.height:,} results")
        merges = [Merge(Patient(old), Patient(new)) for old, new in reading.merged.items()]
        patients.register(turn, Message([], [], merges, []), configuration.settings)
        _regroup(turn, known, patients.merge(turn, list(reading.merged.items()), configuration.settings))
    results = results.sort("patient_id", maintain_order=True)
    first_row = pl.int_range(pl.len()).first().over("patient_id")
    sizes = results.select((first_row // _RESULTS_A_TURN).rle().struct.field("len")).to_series()
    added = offered = charted = 0
    for end, size in in_turn("Storing", list(zip(sizes.cum_sum(), sizes, strict=True))):
        some = packed(results.slice(end - size, size))
        some = some.with_columns(given_id=without_repeat(pl.col("specimen_id")))
        with database.turn() as turn:
            added, offered = added + _store(turn, known, some), offered + some.height
    for events in context.sort("patient_id", "at").iter_slices(_EVENTS_A_TURN):
        with database.turn() as turn:
            charted += chart(turn, events)
            turn.execute(_NOTHING_DUE, {"number": turn.number})
    return Loaded(reading, added, offered - added, charted, reading.results.height - results.height)


def _store(turn: Turn, known: Configurations, some: pl.DataFrame) -> int:
    goes_by = patients.going_by(turn.connection, some["patient_id"])
    offered = some.with_columns(pl.col("patient_id").replace(goes_by), given_patient_id="patient_id").rows(named=True)
    standing = specimens_by(turn.connection, "given_id", some["given_id"])
    # They are stored under the id that the export gave and then moved, so that a merge can be undone.
    new = [
        one | {"patient_id": one["given_patient_id"], "stored_at": turn.at}
        for one, old in with_own_ids(turn.connection, offered, standing, merged=False)
        if not old
    ]
    replace(turn, specimens, [], new)
    turn.execute(_NOTHING_DUE, {"number": turn.number})
    _regroup(turn, known, set(goes_by))
    return len(new)


def _regroup(turn: Turn, known: Configurations, ids: set[str]) -> None:
    if ids:
        resettle(
            turn, regrouped(turn, ids), known.numbered(turn.connection, turn.configuration), known.changeable(turn)
        )
