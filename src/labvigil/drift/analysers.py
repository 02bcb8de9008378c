"""Differences between analysers that measure the same analyte."""

import numpy as np
import polars as pl
from scipy import sparse

from labvigil.drift.allowable import allowable_error
from labvigil.drift.habits import BOUND
from labvigil.drift.points import EARLIER, FAR, UNNAMED, Streams
from labvigil.expectation.ensemble import Expectation
from labvigil.results.catalogue import Catalogue

DIFFERENCES = pl.Schema(
    {
        "analyte": pl.String(),
        "analyser": pl.String(),
        "against": pl.String(),
        "results": pl.Int64(),
        "unit": pl.String(),
    }
    | dict.fromkeys(("level", "difference", "low", "high", "allowable_error"), pl.Float64())
)
_FEWEST_RESULTS, _MOST_ANALYSERS = 50, 40
_DEPENDENCE = 2  # residuals are not independent: on simulated results, estimates scatter about twice as widely


def differences(points: pl.DataFrame, expectation: Expectation, catalogue: Catalogue) -> pl.DataFrame:
    """Each analyser against the busiest for its analyte, with a 95% interval, at a usual level."""
    rows = []
    for (analyte,), own in points.filter(pl.col("analyser") != UNNAMED).group_by("analyte", maintain_order=True):
        counts = own["analyser"].value_counts().filter(pl.col("count") >= _FEWEST_RESULTS)
        counts = counts.sort("count", "analyser", descending=[True, False]).head(_MOST_ANALYSERS)
        if counts.height < 2:
            continue
        names = counts["analyser"].to_list()
        offset, error = _against_first(own.filter(pl.col("analyser").is_in(names)), names)
        scores = np.append(0, offset[:, None] + _DEPENDENCE * error[:, None] * [0, -1.96, 1.96])
        level, *values = expectation.scale.values(own["code"][:1].to_numpy(), scores[None])[0]
        allowed = allowable_error(analyte, level, expectation.scope, catalogue)
        for (name, count), figures in zip(counts.rows()[1:], np.reshape(values, (-1, 3)) - level, strict=True):
            rows.append((analyte, name, names[0], count, expectation.scope.units[analyte], level, *figures, allowed))
    return pl.DataFrame(rows, DIFFERENCES, orient="row").fill_nan(None).sort("analyte", "analyser")


def _against_first(points: pl.DataFrame, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Robust least squares. A residual shows its analyser's offset, less what the patient's history carries in."""
    own, peer = (
        points[column].replace_strict(names, range(len(names)), default=-1).fill_null(-1).to_numpy()
        for column in ("analyser", "peer")
    )
    earlier = points.select(pl.col(f"specimen_{back}").is_not_null() for back in EARLIER).to_numpy().T
    carry = points.select(f"carry_{back}" for back in EARLIER).to_numpy().T * earlier
    elsewhere = (carry * (Streams.of(points).gaps == FAR)).sum(0) * (peer >= 0)
    place, spread = np.arange(points.height), points["alone_spread"].to_numpy()
    shares = np.concatenate([1 - carry.sum(0) + elsewhere, -elsewhere]) / np.tile(spread, 2)
    design = sparse.csr_array(
        (shares, (np.tile(place, 2), np.concatenate([own, peer.clip(0)]))), (len(own), len(names))
    )
    residual, offset = (points["alone"] + points["offset"]).to_numpy() / spread, np.zeros(len(names))
    inverse = np.linalg.inv((design.T @ design).toarray() + 1e-6 * np.eye(len(names)))
    for _ in range(12):
        left = residual - design @ offset
        offset += inverse @ (design.T @ left.clip(-BOUND, BOUND))
    scale = np.mean(left.clip(-BOUND, BOUND) ** 2) / max(np.mean(np.abs(left) < BOUND), 0.1) ** 2
    return offset[1:] - offset[0], np.sqrt(scale * (inverse.diagonal()[1:] + inverse[0, 0] - 2 * inverse[0, 1:]))
