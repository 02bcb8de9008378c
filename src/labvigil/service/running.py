"""The service at work: what the listeners and the pages share, and the threads that move messages on."""

import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

import sqlalchemy as sa

from labvigil.formats.messages.live import Form
from labvigil.service import background, children
from labvigil.service.configuration import Configurations
from labvigil.service.courier import Courier
from labvigil.service.examiner_process import ExaminerProcess
from labvigil.service.faults import Persistent, log
from labvigil.service.health import LONGEST_SILENCE, LONGEST_WAIT, Health, standing
from labvigil.service.intake import REFUSED, WAITING, Receipt, receive
from labvigil.service.lis import Line
from labvigil.service.screener import file_waiting, store_verdicts
from labvigil.service.store import Database, Record, UnavailableError
from labvigil.service.store.schema import due, messages

_IDLE, _STOPPING = 0.25, 20  # seconds: between looks for other processes' work, and for the monitor to save its state
_BACK_TO_BACK, _GATHERING = 0.005, 0.25  # seconds: between the messages of a backlog, and that they are gathered for
_PROGRESS = sa.select(
    messages.c.state, messages.c.reason, sa.exists().where(due.c.turn <= messages.c.turn).label("pending")
).where(messages.c.id == sa.bindparam("number"))


class Service:
    def __init__(self, database: Database, line: Line | None) -> None:
        self.database, self.known, self._line = database, Configurations(), line
        self.received = Counter[tuple[str, str]]()  # since the start, by form and fate
        self._stages = Persistent("filing messages"), Persistent("checking specimens")
        self._courier = Courier(database, self.known, line, lambda: not self.health().unchecked) if line else None
        self._arrived, self._filed, self._posted, self._stopped = (threading.Event() for _ in range(4))
        self._moved, self._steps = threading.Condition(), 0
        self._threads: list[threading.Thread] = []
        self._background: subprocess.Popen[bytes] | None = None
        self._cannot_store, self._started = False, time.monotonic()

    def start(self) -> None:
        self._examiner = ExaminerProcess(self.database)
        loops = [
            (self._stages[0], self._file, self._arrived, _IDLE),
            (self._stages[1], self._judge, self._filed, _IDLE),
            (Persistent("keeping the monitor running"), self._supervise, self._stopped, 2.0),
        ]
        if self._courier:
            loops.append((Persistent("delivering to the LIS"), self._courier.step, self._posted, _IDLE))
        for work, step, woken, pause in loops:
            self._threads.append(
                threading.Thread(target=work.repeat, args=(step, woken, self._stopped, pause), daemon=True)
            )
            self._threads[-1].start()

    def stop(self) -> None:
        for event in (self._stopped, self._arrived, self._filed, self._posted):
            event.set()
        for thread in self._threads:
            thread.join(_STOPPING)
        self._examiner.close()
        if process := self._background:
            with process, suppress(OSError, subprocess.TimeoutExpired):
                children.tell(process, "stop")
                process.wait(_STOPPING)
        if self._line:
            self._line.close()

    def receive(self, form: Form, body: bytes, sender: str, *, too_long: bool = False) -> Receipt:
        try:
            receipt = receive(self.database, self.known, form, body, sender, too_long=too_long)
        except UnavailableError as error:
            if not self._cannot_store:
                log.error("A message could not be stored, and was not acknowledged: %s.", error)
            self._cannot_store = True
            self.received[form, "not_stored"] += 1
            raise
        self._cannot_store &= receipt.repeated
        self.received[form, "repeated" if receipt.repeated else "refused" if receipt.refusal else "stored"] += 1
        self._arrived.set()
        return receipt

    def wake(self) -> None:
        """After anything that may have left a verdict to give or to deliver."""
        for event in (self._arrived, self._filed, self._posted):
            event.set()

    def wait_for(self, message: int, seconds: float) -> Record | None:
        """The message's `state` and `reason` once it is refused or has its verdicts. None if that takes too long."""
        deadline = time.monotonic() + seconds
        while True:
            seen = self._steps
            with self.database.reading() as connection:
                row = connection.execute(_PROGRESS, {"number": message}).one()
            if row.state == REFUSED or not (row.state == WAITING or row.pending):
                return row
            with self._moved:
                if not self._moved.wait_for(lambda: self._steps != seen, deadline - time.monotonic()):  # noqa: B023
                    return None

    def health(self) -> Health:
        try:
            with self.database.reading() as connection:
                stands = standing(connection)
        except UnavailableError:
            return Health(["The database is unavailable."], [], None)
        alive = min(
            time.monotonic() - self._started, LONGEST_SILENCE + 1 if stands.last_pulse is None else stands.last_pulse
        )
        refused = stands.counts["outbox_refused"]
        unchecked = {
            "Messages cannot be stored. The disk may be full.": self._cannot_store,
            **{f"Checking has stopped: {stage.failure}.": stage.failure for stage in self._stages},
            "Checking has stopped.": sum(thread.is_alive() for thread in self._threads[:2]) < len(self._stages),
            f"Verdicts are over {LONGEST_WAIT} seconds behind.": (stands.oldest_unchecked or 0) > LONGEST_WAIT,
        }
        impaired = {
            "The LIS cannot be reached, so new holds are not in force.": self._courier and self._courier.away,
            f"The LIS has refused {refused:,} of its messages, which will be offered again.": refused,
            "Analysers are not being monitored, nor holds escalated. See the log.": alive > LONGEST_SILENCE,
        }
        return Health([w for w, so in unchecked.items() if so], [w for w, so in impaired.items() if so], stands)

    def _file(self) -> bool:
        if self._cannot_store:
            with self.database.turn():
                pass
            self._cannot_store = False
        if worked := self._passed_on(file_waiting(self.database, self.known), self._filed):
            # Storing waits for filing, so a sender with a backlog would otherwise get one message in each time.
            deadline = time.monotonic() + _GATHERING
            while self._arrived.is_set() and time.monotonic() < deadline:
                self._arrived.clear()
                self._arrived.wait(_BACK_TO_BACK)
        return worked

    def _judge(self) -> bool:
        return self._passed_on(store_verdicts(self.database, self.known, self._examiner.examine()), self._posted)

    def _passed_on(self, worked: bool, next_stage: threading.Event) -> bool:
        if worked:
            next_stage.set()
            with self._moved:
                self._steps += 1
                self._moved.notify_all()
        return worked

    def _supervise(self) -> bool:
        if self._background and self._background.poll() is None:
            return False
        if self._background and self._background.stdin:
            log.error(
                "The monitor's process ended with status %s, and is being started again.", self._background.returncode
            )
            self._background.stdin.close()
        self._background = children.start(background.__name__, self.database)
        return False
