"""A Dask cluster that the user has started."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from operator import call
from pathlib import Path
from typing import Any
lazy from asyncio import CancelledError

lazy from dask import delayed
lazy from distributed import CancelledError as WorkCancelledError
lazy from distributed import Client, KilledWorker, as_completed
lazy from distributed.comm import CommClosedError

from labvigil.results.errors import InputError
from labvigil.results.progress import each, listener

_PATIENCE = 20  # seconds, for the scheduler and for its first worker


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        try:
            self._client: Any = Client(address, timeout=_PATIENCE, set_as_default=False)
        except ImportError:
            raise InputError('--scheduler needs Dask. In the clone, run: pip install ".[dask]"') from None
        except ValueError:
            raise InputError(f"{address}: no Dask scheduler has such an address. Write tcp://host:8786.") from None
        except OSError:
            raise InputError(f"{address}: no Dask scheduler answered within {_PATIENCE} seconds.") from None
        with self._connected():
            try:
                self._client.wait_for_workers(1, _PATIENCE)
            except TimeoutError:
                self.close()
                raise InputError(f"{address}: the scheduler had no worker within {_PATIENCE} seconds.") from None

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Dask has many errors for a lost scheduler, and some of them could also come from the work."""
        try:
            yield
        except InputError:
            raise
        except (Exception, CancelledError) as error:
            cut_off = isinstance(error, CommClosedError | CancelledError | WorkCancelledError)
            if self._client.status == "running" and not cut_off:  # the status changes a moment after the error
                raise
            raise InputError(f"{self._address}: the Dask scheduler was lost. Start it, and run this again.") from None

    def check_shared(self, folder: Path) -> None:
        with self._connected():
            sights = self._client.run(folder.is_dir)
        if blind := [worker for worker, seen in sights.items() if not seen]:
            raise InputError(
                f"The worker {blind[0]} cannot see {folder.parent}. In settings, under [scale], "
                "name as scratch a folder that every machine has at the same path."
            )

    def map[Item, Result](self, label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        with self._connected():
            return self._mapped(label, work, items)

    def _mapped[Item, Result](self, label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        shared, tell = delayed(work, traverse=False), listener.get()  # sent once, and again if its worker is lost
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it is the model
            futures = self._client.compute([delayed(call)(shared, delayed(item, traverse=False)) for item in items])
        try:
            for count, future in enumerate(as_completed(futures, loop=self._client.loop), 1):
                future.result()
                tell(label, count, len(items))
            return self._client.gather(futures)
        except KilledWorker:
            raise InputError(
                "Each worker that took one of the parts was lost. Give them more memory, or set a smaller "
                "part_results in settings, under [scale]."
            ) from None
        finally:
            if self._client.status == "running":
                self._client.cancel(futures)

    def close(self) -> None:
        with suppress(CancelledError, OSError):  # if it was trying to reconnect
            self._client.close()


_searcher: ContextVar[Cluster | None] = ContextVar("searcher", default=None)


@contextmanager
def searching_on(address: str | None) -> Iterator[None]:
    with closing(Cluster(address)) if address else nullcontext() as cluster:
        token = _searcher.set(cluster)
        try:
            yield
        finally:
            _searcher.reset(token)


def spread[Item, Result](label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `each`, but on the cluster that is `searching_on`, if any. So the work must change nothing."""
    return (cluster.map if (cluster := _searcher.get()) else each)(label, work, items)
