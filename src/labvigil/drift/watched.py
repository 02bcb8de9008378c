"""What is remembered of the streams from one run to the next, in a size that does not grow."""

import io
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from labvigil.drift.alarms import ALARMS
from labvigil.drift.blame import CONDEMNED, DOUBTS
from labvigil.drift.points import EARLIER, MOST_OF_ONE_PATIENT, STREAM, UNNAMED
from labvigil.drift.windows import WINDOWS
from labvigil.results.errors import InputError

_LEAD_IN = int(WINDOWS[-1]) + MOST_OF_ONE_PATIENT  # points, on which the evidence at the next one depends
_MOST_DOUBTS = 50_000
_TABLES = ("points", "alarms", "doubts")
_MODEL = "model"
_POINT = [*STREAM, "specimen_id"]


@dataclass(frozen=True, repr=False)
class Watched:
    """Each stream's recent points. They name patients and specimens, but hold no patient's history.

    The latest points are open: news may replace them or come between them. Those before are `closed`, and serve
    only to weigh the open ones. A stream's `run` counts its restarts, and `ended` marks the points before the last.
    """

    model_id: str = ""
    points: pl.DataFrame = field(default_factory=pl.DataFrame)
    alarms: pl.DataFrame = field(default_factory=ALARMS.to_frame)  # as last stated, while any of their points is kept
    doubts: pl.DataFrame = field(default_factory=DOUBTS.to_frame)  # of results that are no longer among the points

    def encoded(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MODEL), self.model_id)
            for name in _TABLES:
                # Parquet writes only the rows that are left, where Arrow's buffers could still hold an erased id.
                getattr(self, name).write_parquet(table := io.BytesIO(), compression="lz4", statistics=False)
                archive.writestr(zipfile.ZipInfo(name), table.getvalue())
        return buffer.getvalue()

    @classmethod
    def decoded(cls, data: bytes) -> Watched:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return cls(archive.read(_MODEL).decode(), *(pl.read_parquet(archive.read(name)) for name in _TABLES))
        except (zipfile.BadZipFile, KeyError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError("The monitor's record of the analysers is damaged. Start a new one.") from error

    def restarted(self, analyser: str | None, analyte: str) -> Watched:
        """The stream starts afresh from its next result. Patients with a result to rerun are left aside for a time."""
        if self.points.is_empty():
            return self
        own = (pl.col("analyser").fill_null(UNNAMED) == (analyser or UNNAMED)) & (pl.col("analyte") == analyte)
        listed = pl.lit(False)
        for start, end, ongoing in self.alarms.filter(own).select("rerun_from", "rerun_to", "ongoing").rows():
            listed |= (pl.col("collected_at") >= start) & ((pl.col("collected_at") <= end) | ongoing)
        points = self.points.with_columns(
            closed=pl.col("closed") | own,
            ended=pl.col("ended") | own,
            doubt=pl.when(own & listed).then(CONDEMNED).otherwise("doubt"),
        )
        return replace(self, points=points, alarms=self.alarms.filter(~own))

    def without(self, specimen_ids: Iterable[str] | pl.Series) -> Watched:
        """With no trace of these specimens. The signals of the other points stand."""
        gone = pl.Series(specimen_ids if isinstance(specimen_ids, pl.Series) else list(specimen_ids), dtype=pl.String)
        kept, points = ~pl.col("specimen_id").is_in(gone.implode()), self.points
        if points.height:
            earlier = (pl.col(f"specimen_{back}") for back in EARLIER)
            points = points.filter(kept).with_columns(pl.when(~id_.is_in(gone.implode())).then(id_) for id_ in earlier)
        return replace(self, points=points, doubts=self.doubts.filter(kept))

    def merged(self, fresh: pl.DataFrame, news: pl.DataFrame, reach: int) -> pl.DataFrame:
        """The points, with the `fresh` ones in place of each patient's from the hour of their `news` on.

        `due` marks those that must be weighed. A result before the last `reach` points of its stream is left out.
        """
        kept = self.points
        if kept.is_empty():
            return fresh
        since = kept.select("patient_id").join(news, on="patient_id", how="left", maintain_order="left")["since"]
        reached = (kept["hours"] >= since).fill_null(False)
        outdated = reached & ~kept["closed"]
        earliest = kept["hours"].filter(outdated).to_numpy().min(initial=np.inf)
        parts = [kept.filter(~outdated)]
        if fresh.height:
            streams = kept.group_by(STREAM).agg(
                run=pl.last("run") + pl.last("ended"),
                opens=pl.when(pl.len() > reach).then(pl.col("hours").tail(reach).min()),
            )
            fresh = (
                fresh.drop("run")
                .join(streams, on=STREAM, how="left")
                .filter((pl.col("hours") >= pl.col("opens")).fill_null(True))
                .join(kept.filter(reached & kept["closed"]), on=_POINT, how="anti")
            )
            parts.append(fresh.drop("opens").with_columns(pl.col("run").fill_null(0)))
            earliest = fresh["hours"].to_numpy().min(initial=earliest)
        return pl.concat(parts, how="diagonal").with_columns(due=~pl.col("closed") & (pl.col("hours") >= earliest))

    def after(self, points: pl.DataFrame, alarms: pl.DataFrame, reach: int) -> Watched:
        """What is kept of a run's weighed points and its alarms: `reach` open points a stream, and their lead-in."""
        if points.is_empty():
            return replace(self, points=pl.DataFrame())
        later = points.select(pl.int_range(pl.len(), 0, -1).over(STREAM) - 1).to_series()
        kept = later < reach + _LEAD_IN
        doubts = points.select(*DOUBTS, "hours").filter(~kept, pl.col("doubt") > 0).sort("hours").drop("hours")
        points = points.with_columns(closed=pl.col("closed") | (later >= reach)).filter(kept)
        starts = points.group_by(STREAM).agg(start=pl.min("collected_at"))
        alarms = (
            pl.concat([self.alarms, alarms])
            .unique("alarm_id", keep="last", maintain_order=True)
            .join(starts, left_on=[pl.col("analyser").fill_null(UNNAMED), "analyte"], right_on=STREAM)
            .filter(pl.col("rerun_to") >= pl.col("start"))
        )
        return replace(
            self,
            points=points.drop("due", "new"),
            alarms=alarms.select(ALARMS.names()).sort("raised_at", "alarm_id"),
            doubts=pl.concat([self.doubts, doubts]).tail(_MOST_DOUBTS),
        )
