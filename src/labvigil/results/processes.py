"""Parts worked on side by side on this machine. Work of many short steps gains little from threads."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from typing import Any

lazy from loky import BrokenProcessPool, ProcessPoolExecutor

from labvigil.results import progress
from labvigil.results.errors import InputError

_ENVIRONMENT = progress.ONE_THREAD | {
    "LOKY_MAX_CPU_COUNT": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12",  # or a larger part than the first would be taken for a leak
    # By default glibc hands each large array's memory back, and a tenth of the time goes on getting it again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_ARENA_MAX": "1",
    "PYTHONSAFEPATH": "1",  # or a file in the working folder could pass for a library
}
_WORTH_A_PROCESS = 50_000
_work: Callable[[Any], Any]  # in the new process, so that its model is sent and made ready only once


def teach[Result](label: str, fit: Callable[[int], Result], networks: range, results: int) -> list[Result]:
    """Fit each network, in processes if it learns from enough results to repay starting them and copying its data."""
    apart = results >= _WORTH_A_PROCESS and progress.cores() > 1
    return (in_processes if apart else progress.each)(label, fit, networks)


def in_processes[Item, Result](label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on every item. Unlike the standard library's, these processes do not run the user's script again."""
    tell, count = progress.listener.get(), min(progress.cores(), len(items))
    tell(label, 0, len(items))
    pool = ProcessPoolExecutor(count, initializer=_begin, initargs=(os.getpid(), work), env=_ENVIRONMENT)
    futures = [pool.submit(_worked, item) for item in items]
    try:
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            tell(label, done, len(items))
        return [future.result() for future in futures]
    except BrokenProcessPool:
        raise InputError(
            "A process that worked on one of the parts was ended, perhaps for lack of memory. "
            "Set a smaller part_results in settings, under [scale]."
        ) from None
    finally:
        pool.shutdown(kill_workers=not all(future.done() for future in futures))


def _begin(parent: int, work: Callable[[Any], Any]) -> None:
    """In the new process, which holds patients' data and must not outlive a command that was killed."""
    global _work
    _work = work

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _worked(item: Any) -> Any:
    return _work(item)
