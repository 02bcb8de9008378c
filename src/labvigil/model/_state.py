"""What the monitor keeps between runs, and its file."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike

import polars as pl

from labvigil.drift.watched import Watched
from labvigil.model._files import archived, unarchived
from labvigil.results.errors import InputError
from labvigil.results.shelf import compact
from labvigil.results.table import CONTEXT, RESULTS, conform, hours

REACH = 4000  # results of a stream, among which a late or repeated one still takes its place
_FORMAT, _ABOUT, _WATCHED, _CONTEXT, _PIECE = 3, "state.json", "watched.zip", "context.parquet", "results"
_RESULT = ["specimen_id", "analyte"]
_MOST_BYTES, _PIECE_RESULTS = 2**35, 500_000
_MOST_UTC_OFFSET = 14  # hours, by which an event that states none may be earlier than it seems
_SECOND = 1 / 3600  # in hours: a margin for rounding


@dataclass(frozen=True, repr=False)
class State:
    """The patients' results so far, and each stream's recent points with their evidence. It holds patient data."""

    pieces: list[bytes]  # the results as Parquet, in which they take a fortieth of the room
    context: pl.DataFrame
    watched: Watched

    @classmethod
    def empty(cls, model_id: str) -> State:
        return cls([], CONTEXT.to_frame(), Watched(model_id))

    def started(self, parts: Iterable[pl.DataFrame], context: pl.DataFrame) -> State:
        """An empty state, with its first results. None of them can replace another, so no piece is searched."""
        pieces = [*map(_packed, part.iter_slices(_PIECE_RESULTS)) for part in parts]
        return replace(self, pieces=pieces, context=context)

    def with_results(self, results: pl.DataFrame, context: pl.DataFrame) -> tuple[State, pl.DataFrame]:
        """The state and its news. A result that comes again replaces the one that was kept."""
        events = context.join(self.context, on=CONTEXT.names(), how="anti", nulls_equal=True)
        moments = [
            results.select("patient_id", hours=hours()),
            events.select("patient_id", hours=hours("at") - _MOST_UTC_OFFSET),
        ]
        pieces, again = list(self.pieces), pl.col("specimen_id").is_in(results["specimen_id"].unique().implode())
        for place, piece in enumerate(pieces):
            replaced = pl.scan_parquet(piece).filter(again).collect().join(results, on=_RESULT, how="semi")
            if replaced.height:
                moments.append(replaced.select("patient_id", hours=hours()))
                pieces[place] = _packed(pl.read_parquet(piece).join(replaced, on=_RESULT, how="anti"))
        last = [pl.read_parquet(pieces.pop())] if pieces else []
        pieces += map(_packed, pl.concat([*last, results]).iter_slices(_PIECE_RESULTS))
        return replace(self, pieces=pieces, context=pl.concat([self.context, events])), earliest_news(moments)

    def of(self, patients: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Their results and their context."""
        theirs = pl.col("patient_id").is_in(patients.implode())
        found = (pl.scan_parquet(piece).filter(theirs).collect() for piece in self.pieces)
        return pl.concat([RESULTS.to_frame(), *map(compact, found)], rechunk=True), self.context.filter(theirs)

    def settled(self, points: pl.DataFrame, alarms: pl.DataFrame) -> State:
        return replace(self, watched=self.watched.after(points, alarms, REACH))


def earliest_news(moments: list[pl.DataFrame]) -> pl.DataFrame:
    """From tables of `patient_id` and `hours`, the hour `since` which each patient must be judged anew."""
    table = pl.concat(moment.select("patient_id", "hours") for moment in moments)
    return table.group_by("patient_id").agg(since=pl.min("hours") - _SECOND)


def encode_state(state: State) -> bytes:
    files = {_ABOUT: json.dumps({"format": _FORMAT, "model": state.watched.model_id}).encode()}
    files |= {f"{_PIECE}-{place}.parquet": piece for place, piece in enumerate(state.pieces)}
    return archived(files | {_CONTEXT: _packed(state.context), _WATCHED: state.watched.encoded()})


def _packed(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def load_state(path: str | PathLike[str], model_id: str) -> State:
    """Read a state that was saved with this model. Nothing in the file is run as code."""

    def restored(files: dict[str, bytes]) -> State:
        if (saved_with := json.loads(files[_ABOUT])["model"]) != model_id:
            raise InputError(
                f"{path}: the state was saved with model {saved_with}, but this is model {model_id}. "
                "Give that model, or name a new state file."
            )
        try:
            pieces = [data for name, data in files.items() if name.startswith(_PIECE)]
            return State(pieces, conform(pl.read_parquet(files[_CONTEXT]), CONTEXT), Watched.decoded(files[_WATCHED]))
        except (pl.exceptions.PolarsError, InputError) as error:
            raise ValueError("a table in it cannot be read") from error

    return unarchived(path, "state", _ABOUT, _FORMAT, _MOST_BYTES, restored, "start a new one")
