"""Which stream has changed, when a change in one disturbs the expectation of others."""

import numpy as np
import polars as pl
from scipy import sparse

from labvigil.drift.habits import bounded
from labvigil.drift.points import EARLIER, revised
from labvigil.results.groups import changes, opener, starts_of

DOUBTS = pl.Schema({"specimen_id": pl.String(), "code": pl.Int32(), "doubt": pl.Float64()})
CONDEMNED = np.inf  # the doubt of a result that a person agreed was faulty
_SUSPICIOUS = 4.0  # evidence, well short of an alarm
_LINKED = 0.08  # correlation, below which one analyte hardly moves another's expectation
_GROSS = 50.0  # evidence, beyond which even a faint link matters
_LED_RESULTS = 16  # for which a lead is remembered, since not every draw holds the suspect analyte
_FAULTY = 9.0  # evidence, beyond which a result may mislead the patient's next ones
_SCATTER_OVERSTATES, _ECHO_IS_WEAKER = 2.5, 1.5
_ECHOES, _ECHO_RESULTS = 4, 400  # so many doubtful histories, among so many results, could raise an alarm


def linked_analytes(points: pl.DataFrame, analytes: int) -> np.ndarray:
    """How far each analyte moves another's expectation, as a correlation: a row for the one that is moved."""
    place = _draw(points), points["code"].to_numpy()
    moved = ((points["alone"] - points["given"]) / points["given_spread"]).to_numpy().clip(-3, 3)
    moves, own, present = (
        sparse.csr_array((values, place), shape=(points.height, analytes))
        for values in (moved, bounded(points, "given"), np.ones(points.height))
    )
    together = (present.T @ present).toarray() + 20
    strength = np.maximum(np.abs((own.T @ own).toarray()), np.abs((moves.T @ own).toarray())) / together
    return strength.clip(max=1)


def _draw(points: pl.DataFrame) -> np.ndarray:
    """A number for each point's draw, below the number of points."""
    rows = points.select("patient_id", "hours").with_row_index()
    return rows.select(pl.first("index").over("patient_id", "hours")).to_series().to_numpy().astype(int)


def suspected(points: pl.DataFrame, linked: np.ndarray, calculated: list[str], doubts: pl.DataFrame) -> pl.DataFrame:
    """Adds what might disturb the expectation of each point that is `due`.

    `led` is the evidence against a linked analyte of its draw that stands further out on its history alone.
    `doubt` is the evidence of a fault, in this or a linked analyte, if that is enough to mislead.
    `echo` is the doubt of the patient's earlier results, be they among the points or the `doubts`.
    """
    due, hours = points["due"].to_numpy(), points["hours"].to_numpy()
    drawn = hours >= hours[due].min(initial=np.inf)  # a draw may be due in one stream and closed in another
    found = _in_draws(points if drawn.all() else points.filter(drawn), linked, calculated)
    points = points.with_columns(revised(points, name, due, values[due[drawn]]) for name, values in found.items())
    doubtful = pl.concat([doubts, points.select(DOUBTS.names()).filter(pl.col("doubt") > 0)])
    doubtful = doubtful.group_by("specimen_id", "code").agg(pl.max("doubt"))
    echoes = [
        points.select("code", specimen_id=f"specimen_{back}")
        .filter(due)
        .join(doubtful, on=["specimen_id", "code"], how="left", maintain_order="left")["doubt"]
        .fill_null(0)
        for back in EARLIER
    ]
    return points.with_columns(revised(points, "echo", due, np.max(echoes, 0)))


def _in_draws(points: pl.DataFrame, linked: np.ndarray, calculated: list[str]) -> dict[str, np.ndarray]:
    given, alone, scatter = (pl.col(f"{channel}_evidence").abs() for channel in ("given", "alone", "scatter"))
    table = points.select(
        "code",
        "analyte",
        alone=alone,
        suspect=pl.max_horizontal(given, alone),
        fault=pl.max_horizontal(given, alone, scatter / _SCATTER_OVERSTATES),
        place=pl.int_range(pl.len()),
        draw=_draw(points),
    )
    suspects = table.filter((pl.col("suspect") > _SUSPICIOUS) | (pl.col("fault") > _FAULTY))
    suspects = suspects.filter(~pl.col("analyte").is_in(calculated)).drop("analyte", "place")
    pairs = table.select("draw", "code", "place", "alone").join(suspects, on="draw", suffix="_other")
    pairs = pairs.filter(pl.col("code") != pl.col("code_other"))
    strength = linked[pairs["code"].to_numpy(), pairs["code_other"].to_numpy()]
    leads = (pl.col("suspect") > _SUSPICIOUS) & (pl.col("alone_other") > pl.col("alone").clip(upper_bound=_SUSPICIOUS))
    leading = pairs.filter(leads, (pl.col("suspect") > _GROSS) | pl.Series(strength > _LINKED))
    led, doubt = np.zeros(points.height), table["fault"].to_numpy().copy()
    np.maximum.at(led, leading["place"].to_numpy(), leading["alone_other"].to_numpy())
    np.maximum.at(doubt, pairs["place"].to_numpy(), pairs["fault"].to_numpy() * strength**2)
    return {"led": led, "doubt": doubt * (doubt > _FAULTY), "fault": table["fault"].to_numpy()}


def blamed(points: pl.DataFrame) -> pl.DataFrame:
    """Adds the `channel` that can be believed at each point, its evidence as `shift`, and `imprecision`.

    The view given the draw is the sharpest, and is used unless another analyte leads. A mere suspicion of the
    other can only lower this one's evidence. Where the patients' histories hold a far stronger fault, of which this
    stream would show the echo, those patients are left aside.
    """
    echoes = (points["echo"] > _ECHO_IS_WEAKER * points["fault"]).to_numpy()
    by_echo = _lately(points, echoes, _ECHO_RESULTS) >= _ECHOES
    by_echo |= _lately(points, points["echo"].to_numpy() == CONDEMNED, _ECHO_RESULTS) > 0
    suspect, faulty = (_lately(points, (points["led"] > least).to_numpy(), _LED_RESULTS) > 0 for least in (0, _FAULTY))
    by_analyte = faulty | (suspect & (points["alone_evidence"].abs() < points["given_evidence"].abs()))
    channel = pl.when(by_echo).then(pl.lit("isolated")).when(by_analyte).then(pl.lit("alone"))
    shift = pl.when(by_echo).then("isolated_evidence").when(by_analyte).then("alone_evidence")
    return points.with_columns(
        channel=channel.otherwise(pl.lit("given")),
        shift=shift.otherwise("given_evidence"),
        imprecision=pl.when(by_echo).then("isolated_scatter_evidence").otherwise("scatter_evidence"),
    )


def _lately(points: pl.DataFrame, found: np.ndarray, results: int) -> pl.Series:
    """How many were found among the last so many results of each point's stream."""
    total, place = starts_of(found), np.arange(points.height)
    first = np.maximum(place + 1 - results, opener(changes(points["stream"].to_numpy())))
    return pl.Series(total[place + 1] - total[first])
