"""Each result's distance from its expectation: given the draw's other results, and on its history alone."""

from dataclasses import dataclass, replace

import numpy as np

from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.forecaster import Inputs
from labvigil.expectation.joint import FREEDOM, LEAST_NOISE, Joint
from labvigil.results.progress import each

GIVEN, ALONE = range(2)  # the two views of a result
_LEAST_VARIANCE_LEFT = 0.8
_LEAST_NOISE = 0.06**2  # below the forecast's own floor, which would understate the most telling results
_BATCH_RESULTS = 10_000


@dataclass(frozen=True)
class Residuals:
    """In scores, for each result of an outlook's draws that are judged. There is a row for each view."""

    distance: np.ndarray
    spread: np.ndarray


def standing_apart(outlook: Outlook, sources: dict[str, list[str]]) -> np.ndarray:
    """Bounds, and results calculated from others of their draw, which would only repeat or hide a bias."""
    draws, place = outlook.draws, outlook.expectation.scope.analytes.index
    apart = draws.bound != 0
    for name, its_sources in sources.items():
        rows = draws.analyte == place(name)
        present = [np.isin(draws.draw[rows], draws.draw[draws.analyte == place(source)]) for source in its_sources]
        apart[rows] |= np.all(present, 0)
    return apart


def residuals_of(outlook: Outlook, apart: np.ndarray) -> Residuals:
    """Results that stand `apart` neither inform the others nor are informed by them.

    In training, each draw is judged by the member that never saw its patient; otherwise by all.
    """
    draws, everyone = outlook.draws, list(outlook.expectation.members)
    groups = (
        [(everyone, np.flatnonzero(outlook.judged))]
        if outlook.fold is None
        else [([member], np.flatnonzero(outlook.judged & (outlook.fold == member))) for member in everyone]
    )
    batches = [
        (members, batch)
        for members, chosen in groups
        if len(chosen)
        for batch in np.array_split(chosen, draws.size[chosen].sum() // _BATCH_RESULTS + 1)
    ]
    out = np.ones((2, 2, len(draws.analyte)))

    def fill(batch: tuple[list[int], np.ndarray]) -> None:
        members, chosen = batch
        inputs = Inputs.of(outlook.history, chosen)
        distance, spread = np.stack([_by_member(outlook, member, inputs, apart) for member in members], 1)
        out[:, :, inputs.rows] = distance.mean(0), narrowed(spread.mean(0), distance.var(0))

    each("Comparing with what was expected", fill, batches)
    return Residuals(*out)


def narrowed(spread: np.ndarray, disagreement: np.ndarray) -> np.ndarray:
    """Averaging networks removes the variance among them. Limits are set on one at a time, so this must come off."""
    return np.sqrt(np.maximum(spread**2 - disagreement, _LEAST_VARIANCE_LEFT * spread**2))


def _by_member(outlook: Outlook, member: int, inputs: Inputs, apart: np.ndarray) -> np.ndarray:
    forecast = outlook.expectation.forecast(member, inputs)
    forecast = replace(forecast, noise=np.maximum(forecast.noise - LEAST_NOISE, 0) + _LEAST_NOISE)
    distance = outlook.scaled[0, inputs.rows] - forecast.mean
    out = np.array([[distance] * 2, [forecast.spread] * 2])
    if len(joined := np.flatnonzero(~apart[inputs.rows])):
        sizes = np.unique(inputs.draw[joined], return_counts=True)[1]
        joint = Joint(forecast.take(joined), sizes)
        solved = joint.solve(distance[joined, None])
        given = solved[:, 0] / joint.precision
        # A draw whose other results lie far out, as in a contaminated tube, says little about this one.
        others = np.maximum(joint.distance(distance[joined, None], solved)[joint.group, 0] - given * solved[:, 0], 0)
        out[0, GIVEN, joined] = given
        out[1, GIVEN, joined] = np.sqrt((FREEDOM + others) / (FREEDOM + sizes[joint.group] - 1) / joint.precision)
    return out
