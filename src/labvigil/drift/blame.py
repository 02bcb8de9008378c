"""Which stream has changed, when a change in one disturbs the expectation of others."""

import numpy as np
import polars as pl
from scipy import sparse

from labvigil.drift.habits import bounded
from labvigil.drift.points import STREAM

_SUSPICIOUS = 4.0  # evidence, well short of an alarm
_LINKED = 0.08  # correlation, below which one analyte hardly moves another's expectation
_REMEMBERED = 16  # results, since not every draw holds the suspect analyte


def linked_analytes(points: pl.DataFrame, analytes: int) -> np.ndarray:
    """Whether each analyte's residual moves each other's expectation: a row for the one that is moved."""
    place = _draw(points), points["code"].to_numpy()
    moved = ((points["alone"] - points["given"]) / points["given_spread"]).to_numpy().clip(-3, 3)
    moves, own, present = (
        sparse.csr_array((values, place), shape=(points.height, analytes))
        for values in (moved, bounded(points, "given"), np.ones(points.height))
    )
    together = (present.T @ present).toarray() + 20
    strength = np.maximum(np.abs((own.T @ own).toarray()), np.abs((moves.T @ own).toarray())) / together
    return (strength > _LINKED) & ~np.eye(analytes, dtype=bool)


def _draw(points: pl.DataFrame) -> np.ndarray:
    """A number for each point's draw, below the number of points."""
    rows = points.select("patient_id", "hours").with_row_index()
    return rows.select(pl.first("index").over("patient_id", "hours")).to_series().to_numpy().astype(int)


def blamed(points: pl.DataFrame, linked: np.ndarray) -> pl.DataFrame:
    """Adds the `channel` that can be believed at each point, its evidence as `shift`, and `imprecision`.

    The view given the draw is the sharpest, and is used unless another analyte of the draw is the likelier culprit.
    If it is another analyser, whose biased results are in the patients' histories, those patients are left aside.
    """
    given, alone = (pl.col(f"{view}_evidence") for view in ("given", "alone"))
    points = points.with_columns(strongest=pl.when(given.abs() > alone.abs()).then(given).otherwise(alone))
    by_peer, by_analyte = (_lately(points, found) for found in (_by_peer(points), _by_analyte(points, linked)))
    return points.with_columns(
        channel=pl.when(by_peer)
        .then(pl.lit("isolated"))
        .when(by_analyte)
        .then(pl.lit("alone"))
        .otherwise(pl.lit("given")),
        shift=pl.when(by_peer).then("isolated_evidence").when(by_analyte).then(alone).otherwise(given),
        imprecision=pl.when(by_peer).then(0.0).otherwise("scatter_evidence"),
    ).drop("strongest")


def _lately(points: pl.DataFrame, found: np.ndarray) -> pl.Series:
    stream, place = points["stream"].to_numpy(), np.arange(points.height)
    last = np.maximum.accumulate(np.where(found, place, -1))
    return pl.Series((last >= 0) & (place - last < _REMEMBERED) & (stream[last] == stream))


def _by_analyte(points: pl.DataFrame, linked: np.ndarray) -> np.ndarray:
    """A suspect analyte leads another if it also stands further out on its history alone."""
    table = points.select("code", pl.col("strongest", "alone_evidence").abs(), place=pl.int_range(pl.len()))
    table = table.with_columns(draw=_draw(points))
    pairs = table.join(table.filter(pl.col("strongest") > _SUSPICIOUS), on="draw", suffix="_other")
    pairs = pairs.filter(pl.col("alone_evidence_other") > pl.col("alone_evidence").clip(upper_bound=_SUSPICIOUS))
    found = np.zeros(points.height, bool)
    found[pairs["place"].to_numpy()[linked[pairs["code"], pairs["code_other"]]]] = True
    return found


def _by_peer(points: pl.DataFrame) -> np.ndarray:
    """A biased history makes a sound analyser seem to lean the other way, and less far."""
    moved = points.select("analyte", "hours", "strongest", analyser="peer", place=pl.int_range(pl.len()))
    moved, found = moved.drop_nulls("analyser"), np.zeros(points.height, bool)
    if moved.height:
        peers = points.select(*STREAM, "hours", other="strongest")
        moved = moved.sort("hours").join_asof(peers, on="hours", by=STREAM, check_sortedness=False)
        own, other = pl.col("strongest"), pl.col("other")
        found[moved.filter(other.abs() >= own.abs().clip(_SUSPICIOUS), own * other < 0)["place"]] = True
    return found
