"""Takes the outbox to the LIS, in order, and a heartbeat for as long as specimens are being checked."""

import math
import time
from collections.abc import Callable
from typing import Any

from labvigil.service import outbox
from labvigil.service.configuration import SWITCHES, Configuration, Configurations
from labvigil.service.faults import log
from labvigil.service.lis import AwayError, Line
from labvigil.service.store import Database, Record, now

_PAUSE_WHEN_AWAY = 1.0  # seconds


class Courier:
    def __init__(self, database: Database, known: Configurations, line: Line, checking: Callable[[], bool]) -> None:
        self._database, self._known, self._line, self._checking = database, known, line, checking
        self._beaten, self._tried, self._announced = -math.inf, -math.inf, frozenset[str]()
        self.away: str | None = None

    def step(self) -> bool:
        if self.away and time.monotonic() < self._tried + _PAUSE_WHEN_AWAY:
            return False
        with self._database.reading() as connection:
            configuration, rows = self._known.current(connection), outbox.due(connection)
        answers = list[tuple[Record, str | None]]()
        try:
            self._beat(configuration)
            started = time.monotonic()
            for row in rows:
                answers.append((row, self._send(row.kind, row.body)))
                if time.monotonic() > started + _PAUSE_WHEN_AWAY:  # a switch may have been thrown meanwhile
                    break
        except AwayError as error:
            if not self.away:
                log.error("The LIS cannot be reached: %s. What it is owed is kept.", error)
            self.away, self._tried = str(error), time.monotonic()
        if answers:
            with self._database.writing() as connection:
                outbox.settle(connection, answers)
        return bool(answers) and not self.away

    def _send(self, kind: str, body: dict[str, Any]) -> str | None:
        refusal = self._line.send(kind, body)
        if self.away:
            log.info("The LIS is back.")
        self.away = None
        return refusal

    def _beat(self, configuration: Configuration) -> None:
        """A change of switches is told at once. The last heartbeat before silence says that nothing is live."""
        live, seconds = configuration.live, configuration.settings.lis.heartbeat_seconds
        due = live != self._announced or (live and time.monotonic() >= self._beaten + seconds)
        if due and (not live or self._checking()):
            checks = [name for name in SWITCHES if name in live]
            body = {"id": f"beat{now():%y%m%d%H%M%S}", "revision": 1, "checking": bool(live), "live": checks}
            self._send("heartbeat", body | {"next_in_seconds": seconds if live else None})
            self._beaten, self._announced = time.monotonic(), live
