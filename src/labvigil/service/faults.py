"""Logging what went wrong. An exception's own message may quote a patient's data, so it is never logged."""

import logging
import threading
import traceback
from collections.abc import Callable

from labvigil.service.store import UnavailableError

log = logging.getLogger("labvigil")
LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"
UNFORESEEN = "This is a fault in Labvigil, which its log locates."
_RETRY_SECONDS = 1.0


class StoppedError(Exception):
    """Work has failed for a reason that is in the log already. The message holds no patient data."""


def log_fault(doing: str, error: BaseException) -> None:
    where = (f"  {step.filename}:{step.lineno}, in {step.name}" for step in traceback.extract_tb(error.__traceback__))
    log.error("%s while %s, at:\n%s", type(error).__name__, doing, "\n".join(where))


class Persistent:
    """Work that is tried again and again. A failure is logged when it starts and when it ends."""

    def __init__(self, doing: str) -> None:
        self.doing = doing
        self.failure: str | None = None

    def attempt[Result](self, step: Callable[[], Result]) -> Result | None:
        """None if it fails."""
        try:
            result = step()
        except StoppedError as error:
            self.failure = str(error)
            return None
        except UnavailableError as error:
            if not self.failure:
                log.error("The database is unavailable while %s: %s.", self.doing, error)
            self.failure = "the database is unavailable"
            return None
        except Exception as error:
            if self.failure != type(error).__name__:
                log_fault(self.doing, error)
            self.failure = type(error).__name__
            return None
        if self.failure:
            log.info("Recovered: %s again.", self.doing)
        self.failure = None
        return result

    def repeat(self, step: Callable[[], bool], woken: threading.Event, stopped: threading.Event, pause: float) -> None:
        """The step says whether there is more to do at once."""
        while not stopped.is_set():
            woken.clear()
            if not self.attempt(step):
                stopped.wait(_RETRY_SECONDS) if self.failure else woken.wait(pause)
