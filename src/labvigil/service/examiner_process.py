"""The examiner in a process of its own, so that the checks have a core to themselves and delay no acknowledgement."""

import gc
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import cache

from labvigil.service import children
from labvigil.service.examiner import Examined, Examiner
from labvigil.service.faults import Persistent, StoppedError, log
from labvigil.service.store import Database


class ExaminerProcess:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._process = children.start(__name__, database, subprocess.PIPE)

    def examine(self) -> Examined | None:
        assert self._process.stdout
        try:
            children.tell(self._process, "examine")
            examined, failure = pickle.load(self._process.stdout)  # from our own child, through a private pipe
        except EOFError, OSError, pickle.UnpicklingError:
            self.close()
            log.error("The checks' process ended with status %s, and is being started again.", self._process.returncode)
            self._process = children.start(__name__, self._database, subprocess.PIPE)
            raise StoppedError("the checks' process ended") from None
        if failure:
            raise StoppedError(failure)
        return examined

    def close(self) -> None:
        with self._process:
            self._process.kill()  # it writes nothing


def _main() -> None:
    url, answers, work = children.begin(), os.fdopen(os.dup(1), "wb"), Persistent("judging specimens")
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    examiner = cache(lambda: Examiner(Database(url)))
    gc.freeze()  # or each full collection walks the libraries, and delays a verdict
    with suppress(BrokenPipeError):
        while sys.stdin.readline():
            pickle.dump((work.attempt(lambda: examiner().examine()), work.failure), answers)
            answers.flush()
    os._exit(0)


if __name__ == "__main__":
    _main()
