"""The drift monitor on the live stream: control charts, alarms, and their acknowledgement.

Its state is saved now and then with the turn that it had reached. After a crash it goes over the later turns again.
"""

import json
import time
from hashlib import blake2b
from typing import Any

import polars as pl
import sqlalchemy as sa

from labvigil.drift.points import UNNAMED
from labvigil.model import DRIFT, Monitoring, Watched, monitor_live
from labvigil.reports import alarm_in_words
from labvigil.results.errors import InputError
from labvigil.service import audit, outbox
from labvigil.service.configuration import Configuration, Configurations, write_note
from labvigil.service.store import Database, Turn, now
from labvigil.service.store.histories import clock_of, context_of, specimens_by
from labvigil.service.store.packing import unpacked
from labvigil.service.store.schema import alarms, notes, specimens, streams

_STATE, _SAVED_EVERY = "drift", 300  # seconds
_SPECIMENS_AT_ONCE, _CHARTED = 3000, 600
_LIVE = sa.select(specimens.c.specimen_id, specimens.c.patient_id).where(specimens.c.tests.is_not(None))


class Monitor:
    def __init__(self, database: Database, known: Configurations) -> None:
        self._database, self._known, self._saved = database, known, time.monotonic()
        with database.reading() as connection:
            saved = connection.execute(notes.select().where(notes.c.name == _STATE)).first()
        self.turn: int = saved.turn if saved else 0
        self.watched = Watched.decoded(saved.data) if saved else Watched()
        self._unsaved = False

    def step(self) -> bool:
        """Whether it is still behind."""
        with self._database.reading() as connection:
            clock = clock_of(connection)
            later = sa.select(specimens.c.since).where(specimens.c.since > self.turn, specimens.c.tests.is_not(None))
            reach = connection.execute(later.order_by(specimens.c.since).offset(_SPECIMENS_AT_ONCE).limit(1)).scalar()
            end = min(reach or clock.turn, clock.turn)
            noted = alarms.select().where(alarms.c.acknowledged_turn.between(self.turn + 1, end))
            restarts = connection.execute(noted.order_by(alarms.c.acknowledged_turn)).all()
            end = restarts[0].acknowledged_turn if restarts else end
            changed = [
                row
                for turns in (specimens.c.since, specimens.c.until)
                for row in connection.execute(_LIVE.where(turns.between(self.turn + 1, end)))
            ]
            configuration = self._known.numbered(connection, clock.configuration)
            model, watched, run = self._known.model(connection, configuration), self.watched, None
            if changed and model.watch:
                patients = {row.patient_id for row in changed}
                histories = [one for one in specimens_by(connection, "patient_id", patients, end) if not one.error]
                context, ids = (
                    context_of(connection, patients, turn=end),
                    pl.Series([row.specimen_id for row in changed]),
                )
                watched, run = monitor_live(model, watched, unpacked(histories), context, ids, configuration.settings)
        if run and run.points.height:
            charts, found = _charts(run), _alarms(run)
            with self._database.turn() as turn:
                _store_charts(turn, charts)
                _store_alarms(turn, self._known.numbered(turn.connection, turn.configuration), found)
        for alarm in restarts[:1]:
            watched = watched.restarted(alarm.analyser, alarm.analyte)
        self._unsaved |= watched is not self.watched
        self.watched, self.turn = watched, end
        if time.monotonic() > self._saved + _SAVED_EVERY:
            self.save()
        return end < clock.turn

    def forget(self, specimen_ids: list[str]) -> None:
        self.watched, self._unsaved = self.watched.without(specimen_ids), True

    def save(self) -> None:
        if self._unsaved:
            data = self.watched.encoded()
            with self._database.writing() as connection:
                write_note(connection, _STATE, self.turn, now(), data)
        self._saved, self._unsaved = time.monotonic(), False


def _charts(run: Monitoring) -> list[dict[str, Any]]:
    stream = ["analyser", "analyte"]
    seconds, signal = pl.col("collected_at").dt.epoch("s"), pl.col("signal").round(2)
    latest = run.points.filter(pl.col("new").any().over(stream)).group_by(stream)
    table = latest.agg(
        signal.last(), last_at=pl.last("collected_at"), seconds=seconds.tail(_CHARTED), signals=signal.tail(_CHARTED)
    )
    return [row | {"points": [row.pop("seconds"), row.pop("signals")]} for row in table.iter_rows(named=True)]


def _store_charts(turn: Turn, charts: list[dict[str, Any]]) -> None:
    own = (streams.c[name] == sa.bindparam(name) for name in ("analyser", "analyte"))
    if charts:
        turn.execute(
            streams.delete().where(*own), [{key: chart[key] for key in ("analyser", "analyte")} for chart in charts]
        )
        turn.add(streams, [{column.name: chart[column.name] for column in streams.c} for chart in charts])


def _plain(table: pl.DataFrame) -> list[dict[str, Any]]:
    return json.loads(table.with_columns(pl.col(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S")).write_json())


def _alarms(run: Monitoring) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
    return [
        (
            alarm | {"words": alarm_in_words(alarm, run.catalogue)},
            _plain(run.reruns.filter(alarm_id=alarm["alarm_id"]).drop("alarm_id")),
        )
        for alarm in _plain(run.alarms)
    ]


def _store_alarms(turn: Turn, configuration: Configuration, found: list[tuple[dict[str, Any], list[Any]]]) -> None:
    """An alarm is told to the LIS once. Its estimate and its rerun list then grow until it is acknowledged."""
    for body, reruns in found:
        own, values = alarms.c.key == body["alarm_id"], {"body": body, "reruns": reruns}
        if turn.execute(sa.select(alarms.c.id).where(own)).first():
            turn.execute(alarms.update().where(own, alarms.c.acknowledged_at.is_(None)).values(values))
            continue
        stream = {"analyser": body["analyser"] or UNNAMED, "analyte": body["analyte"]}
        turn.add(alarms, [{"key": body["alarm_id"], "at": turn.at} | stream | values])
        said = {key: body[key] for key in ("analyser", "analyte", "onset", "rerun")} | {"reason": body["words"]}
        named = {"id": blake2b(body["alarm_id"].encode(), digest_size=8).hexdigest(), "revision": 1}
        outbox.post(turn, configuration, "alarm", [named | said] * (DRIFT in configuration.live))


def acknowledge(turn: Turn, alarm: int, who: str, note: str) -> None:
    """The stream's signal starts afresh from its next result."""
    if not note:
        raise InputError("Say what was found or done, in the note.")
    said = {"acknowledged_at": turn.at, "acknowledged_by": who, "acknowledged_turn": turn.number, "note": note}
    waiting = alarms.update().where(alarms.c.id == alarm, alarms.c.acknowledged_at.is_(None))
    if not turn.execute(waiting.values(said)).rowcount:
        raise InputError("Nothing was saved: someone has acknowledged that alarm already.")
    audit.record(turn.connection, who, "acknowledged an alarm", f"alarm {alarm}")
