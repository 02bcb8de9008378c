"""Long work, spread over the cores, with its progress told to whoever listens."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache

from threadpoolctl import threadpool_limits
lazy from loky import cpu_count

_MOST_CORES = 8
ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")  # for a process

# Called with a label, the steps done and the steps in all.
listener: ContextVar[Callable[[str, int, int], None]] = ContextVar("listener", default=lambda *_: None)


@cache
def cores() -> int:
    """To use, of those that a container or the scheduler allows."""
    return min(cpu_count(), _MOST_CORES)


def in_turn[Item](label: str, items: Sequence[Item]) -> Iterator[Item]:
    tell = listener.get()
    for done, item in enumerate(items):
        tell(label, done, len(items))
        yield item
    tell(label, len(items), len(items))


def each[Item, Result](label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on every item, in threads. NumPy and LightGBM release the interpreter's lock."""
    if len(items) < 2:
        return [work(item) for item in items]
    tell, done = listener.get(), []
    tell(label, 0, len(items))
    pool = ThreadPoolExecutor(cores())
    try:
        with threadpool_limits(1, "blas"):
            for result in pool.map(work, items):
                done.append(result)
                tell(label, len(done), len(items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return done
