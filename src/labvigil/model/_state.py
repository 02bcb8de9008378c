"""What the monitor keeps between runs, and its file."""

import io
import json
from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np
import polars as pl

from labvigil.model._files import archived, unarchived
from labvigil.results.errors import InputError
from labvigil.results.table import CONTEXT, RESULTS, conform, hours

_FORMAT, _ABOUT = 1, "state.json"
_TABLES = ("results", "context", "points")
_RESULT = ["specimen_id", "analyte"]
_MOST_BYTES = 2**35
_SECOND = 1 / 3600  # in hours: a margin for rounding


@dataclass(frozen=True, repr=False)
class State:
    """The patients' results so far, and each stream's points with their evidence. It holds patient data."""

    model_id: str
    results: pl.DataFrame
    context: pl.DataFrame
    points: pl.DataFrame
    unsettled: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))  # patients with news
    since: float = np.inf  # the hour of the earliest news

    @classmethod
    def empty(cls, model_id: str) -> "State":
        return cls(model_id, RESULTS.to_frame(), CONTEXT.to_frame(), pl.DataFrame())

    def with_results(self, results: pl.DataFrame, context: pl.DataFrame) -> "State":
        """A result that comes again replaces the one that was kept, and a late one takes its place in time."""
        if self.results.is_empty():
            return replace(
                self, results=results, context=context, unsettled=results["patient_id"].unique(), since=-np.inf
            )
        events = context.join(self.context, on=CONTEXT.names(), how="anti", nulls_equal=True)
        news = pl.concat(
            [
                results.select("patient_id", hours=hours()),
                self.results.join(results, on=_RESULT, how="semi").select("patient_id", hours=hours()),
                events.select("patient_id", hours=hours("at")),
            ]
        )
        return replace(
            self,
            results=pl.concat([self.results.join(results, on=_RESULT, how="anti", maintain_order="left"), results]),
            context=pl.concat([self.context, events]),
            unsettled=news["patient_id"].unique(),
            since=news["hours"].to_numpy().min(initial=np.inf) - _SECOND,
        )

    def settled(self, points: pl.DataFrame) -> "State":
        return State(self.model_id, self.results, self.context, points)


def encode_state(state: State) -> bytes:
    files = {_ABOUT: json.dumps({"format": _FORMAT, "model": state.model_id}).encode()}
    for name in _TABLES:
        getattr(state, name).write_parquet(buffer := io.BytesIO())
        files[f"{name}.parquet"] = buffer.getvalue()
    return archived(files)


def load_state(path: "str | PathLike[str]", model_id: str) -> State:
    """Read a state that was saved with this model. Nothing in the file is run as code."""

    def restored(files: dict[str, bytes]) -> State:
        if (saved_with := json.loads(files[_ABOUT])["model"]) != model_id:
            raise InputError(
                f"{path}: the state was saved with model {saved_with}, but this is model {model_id}. "
                "Give that model, or name a new state file."
            )
        try:
            results, context, points = (pl.read_parquet(files[f"{name}.parquet"]) for name in _TABLES)
            return State(model_id, conform(results), conform(context, CONTEXT), points)
        except pl.exceptions.PolarsError as error:
            raise ValueError("a table in it cannot be read") from error

    return unarchived(path, "state", _ABOUT, _FORMAT, _MOST_BYTES, restored, "start a new one")
