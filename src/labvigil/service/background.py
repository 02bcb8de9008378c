"""The work that must not delay a verdict, in a process of its own: drift, partners, escalation and retention."""

import os
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from labvigil.service import children
from labvigil.service.analysers import Monitor
from labvigil.service.configuration import Configurations, write_note
from labvigil.service.faults import Persistent
from labvigil.service.health import PULSE
from labvigil.service.partners import look_for_partners
from labvigil.service.retention import purge
from labvigil.service.store import Database, now
from labvigil.service.switches import escalate, overdue

_ROUND, _DRIFT_EVERY, _PULSE_EVERY, _PURGE_EVERY = 1.0, 5.0, 10.0, 600.0  # seconds
_DRIFT_REST = 4  # times as long as the monitor last took, so that it leaves the cores to the verdicts
_NICENESS = 10


class Background:
    def __init__(self, database: Database) -> None:
        self._database, self._known = database, Configurations()
        self._monitor = Monitor(database, self._known)
        self._next = dict.fromkeys(("drift", "purge", "pulse"), 0.0)
        self._jobs: list[tuple[Persistent, Callable[[], bool | None]]] = [
            (Persistent("looking for partners"), lambda: look_for_partners(database, self._known)),
            (Persistent("monitoring the analysers"), self._drift),
            (Persistent("escalating holds"), self._escalate),
            (Persistent("deleting old data"), self._purge),
            (Persistent("tidying the database"), database.checkpoint),
            (Persistent("saying that the monitor runs"), self._pulse),
        ]

    def round(self) -> bool:
        """Whether any job has more to do."""
        more = [job.attempt(step) for job, step in self._jobs]
        return any(more)

    def finish(self) -> bool:
        self._monitor.save()
        return False

    def _is_time(self, job: str, every: float) -> bool:
        if ripe := time.monotonic() >= self._next[job]:
            self._next[job] = time.monotonic() + every
        return ripe

    def _drift(self) -> bool:
        started = time.monotonic()
        if started < self._next["drift"]:
            return False
        before, behind = self._monitor.watched, self._monitor.step()
        if self._monitor.watched is before:
            return behind
        self._next["drift"] = (
            0 if behind else time.monotonic() + max(_DRIFT_EVERY, _DRIFT_REST * (time.monotonic() - started))
        )
        return behind

    def _escalate(self) -> bool:
        with self._database.reading() as connection:
            configuration = self._known.current(connection)
            late = connection.execute(overdue(configuration, now()).limit(1)).first()
        if late:
            with self._database.turn() as turn:
                escalate(turn, configuration)
        return False

    def _purge(self) -> bool:
        if not self._is_time("purge", _PURGE_EVERY):
            return False
        with self._database.turn() as turn:
            days = self._known.numbered(turn.connection, turn.configuration).settings.service.keep_days
            gone, more = purge(turn, turn.at - timedelta(days=days)) if days else ([], False)
        if gone:
            self._monitor.forget(gone)
        if more:
            self._next["purge"] = 0
        return False  # the pause between rounds leaves room for the verdicts' turns

    def _pulse(self) -> bool:
        if not any(job.failure for job, _ in self._jobs[:-1]) and self._is_time("pulse", _PULSE_EVERY):
            with self._database.writing() as connection:
                write_note(connection, PULSE, self._monitor.turn, now())
        return False


def _main() -> None:
    url, stopped = children.begin(), threading.Event()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)

    def wait_for_parent() -> None:
        if sys.stdin.readline():
            stopped.set()
            sys.stdin.read()
        os._exit(0)  # a second service may be starting already, and nothing that is unsaved is lost

    threading.Thread(target=wait_for_parent, daemon=True).start()

    def run() -> bool:
        with Database(url) as database:
            background = Background(database)
            while not stopped.is_set():
                if not background.round():
                    stopped.wait(_ROUND)
            return background.finish()

    Persistent("starting the monitor").repeat(run, stopped, stopped, 0)
    os._exit(0)


if __name__ == "__main__":
    _main()
