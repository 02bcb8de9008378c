"""What the monitor keeps between runs, and its file."""

import io
import json
from dataclasses import dataclass, replace
from os import PathLike

import polars as pl

from labvigil.drift.watched import Watched
from labvigil.model._files import archived, unarchived
from labvigil.results.errors import InputError
from labvigil.results.table import CONTEXT, RESULTS, conform, hours

REACH = 4000  # results of a stream, among which a late or repeated one still takes its place
_FORMAT, _ABOUT, _WATCHED = 2, "state.json", "watched.zip"
_TABLES = ("results", "context")
_RESULT = ["specimen_id", "analyte"]
_MOST_BYTES = 2**35
_MOST_UTC_OFFSET = 14  # hours, by which an event that states none may be earlier than it seems
_SECOND = 1 / 3600  # in hours: a margin for rounding


@dataclass(frozen=True, repr=False)
class State:
    """The patients' results so far, and each stream's recent points with their evidence. It holds patient data."""

    results: pl.DataFrame
    context: pl.DataFrame
    watched: Watched

    @classmethod
    def empty(cls, model_id: str) -> "State":
        return cls(RESULTS.to_frame(), CONTEXT.to_frame(), Watched(model_id))

    def with_results(self, results: pl.DataFrame, context: pl.DataFrame) -> tuple["State", pl.DataFrame]:
        """The state and its news. A result that comes again replaces the one that was kept."""
        events = context.join(self.context, on=CONTEXT.names(), how="anti", nulls_equal=True)
        news = earliest_news(
            [
                results.select("patient_id", hours=hours()),
                self.results.join(results, on=_RESULT, how="semi").select("patient_id", hours=hours()),
                events.select("patient_id", hours=hours("at") - _MOST_UTC_OFFSET),
            ]
        )
        kept = self.results.join(results, on=_RESULT, how="anti", maintain_order="left")
        return replace(self, results=pl.concat([kept, results]), context=pl.concat([self.context, events])), news

    def settled(self, points: pl.DataFrame, alarms: pl.DataFrame) -> "State":
        return replace(self, watched=self.watched.after(points, alarms, REACH))


def earliest_news(moments: list[pl.DataFrame]) -> pl.DataFrame:
    """From tables of `patient_id` and `hours`, the hour `since` which each patient must be judged anew."""
    table = pl.concat(moment.select("patient_id", "hours") for moment in moments)
    return table.group_by("patient_id").agg(since=pl.min("hours") - _SECOND)


def encode_state(state: State) -> bytes:
    files = {_ABOUT: json.dumps({"format": _FORMAT, "model": state.watched.model_id}).encode()}
    for name in _TABLES:
        getattr(state, name).write_parquet(buffer := io.BytesIO())
        files[f"{name}.parquet"] = buffer.getvalue()
    return archived(files | {_WATCHED: state.watched.encoded()})


def load_state(path: "str | PathLike[str]", model_id: str) -> State:
    """Read a state that was saved with this model. Nothing in the file is run as code."""

    def restored(files: dict[str, bytes]) -> State:
        if (saved_with := json.loads(files[_ABOUT])["model"]) != model_id:
            raise InputError(
                f"{path}: the state was saved with model {saved_with}, but this is model {model_id}. "
                "Give that model, or name a new state file."
            )
        try:
            results, context = (pl.read_parquet(files[f"{name}.parquet"]) for name in _TABLES)
            return State(conform(results), conform(context, CONTEXT), Watched.decoded(files[_WATCHED]))
        except (pl.exceptions.PolarsError, InputError) as error:
            raise ValueError("a table in it cannot be read") from error

    return unarchived(path, "state", _ABOUT, _FORMAT, _MOST_BYTES, restored, "start a new one")
