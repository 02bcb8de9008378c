"""A network from evidence to the log likelihood ratio of an error."""

import numpy as np
from scipy.special import expit

from labvigil.checks.evidence import Evidence
from labvigil.expectation.forecaster import forget_demographics
from labvigil.networks import Node, Optimiser, Tape, Weights, dense_layer, dropout

_RESULT_WIDTH, _CASE_WIDTH = 32, 64
_HALF_BATCH, _STEPS = 192, (150, 2500)
_UNDETECTED = 0.0015  # the share of recorded specimens that training takes to be errors too


def log_ratios(weights: Weights, evidence: Evidence) -> np.ndarray:
    return _network(Tape(weights), evidence, evidence.by_analyte(0)).value[:, 0]


def _network(tape: Tape, x: Evidence, by_analyte: np.ndarray) -> Node:
    count = len(x.size)
    first = tape.relu(tape.linear("result", x.by_result), tape.rows("first", x.analyte))
    second = tape.relu(tape.linear("hidden", first), tape.rows("second", x.analyte))
    pooled = tape.times(tape.pool(second, x.case, count), np.full((count, _RESULT_WIDTH), 0.2, np.float32))
    whole = tape.relu(
        tape.linear("pooled", pooled),
        tape.linear("overall", x.overall),
        tape.linear("by_analyte", by_analyte.reshape(count, -1)),
        tape.rows("ward", x.ward),
    )
    last = tape.relu(tape.linear("last", whole))
    return tape.add(
        tape.linear("out", last), tape.linear("direct", 3 * x.overall[:, -1:]), tape.linear("summed", pooled)
    )


def loss(log_ratio: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each case's log loss and its gradient.

    Recorded cases hide some errors, so their odds against planted ones level off at 1 / _UNDETECTED,
    and one that is plainly wrong stops pulling.
    """
    excess = log_ratio + np.log(_UNDETECTED)
    seen = log_ratio - np.logaddexp(0, excess)
    return np.logaddexp(0, np.where(wrong, -seen, seen)), (expit(seen) - wrong) * expit(-excess)


def fit_network(
    cases: Evidence,
    wrong: np.ndarray,
    weight: np.ndarray,
    taught: np.ndarray,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    passes: int,
) -> Weights:
    """Learn from the `taught` cases. `shape` is the number of analytes, wards and patients."""
    analytes, wards, patients = shape
    weights = {name: np.zeros((analytes, _RESULT_WIDTH), np.float32) for name in ("first", "second")}
    weights["ward"] = np.zeros((wards + 1, _CASE_WIDTH), np.float32)
    for name, inputs, outputs, gain in (
        ("result", cases.by_result.shape[1], _RESULT_WIDTH, 1),
        ("hidden", _RESULT_WIDTH, _RESULT_WIDTH, 1),
        ("pooled", _RESULT_WIDTH, _CASE_WIDTH, 0.7),
        ("overall", cases.overall.shape[1], _CASE_WIDTH, 0.7),
        ("by_analyte", cases.take(taught[:1]).by_analyte(0).size, _CASE_WIDTH, 0.2),
        ("last", _CASE_WIDTH, _RESULT_WIDTH, 1),
        ("out", _RESULT_WIDTH, 1, 0.1),
        ("summed", _RESULT_WIDTH, 1, 0.1),
        ("direct", 1, 1, 0),
    ):
        weights |= dense_layer(name, inputs, outputs, rng, gain)
    weights["direct"][:] = 0.6
    sides = taught[~wrong[taught]], taught[wrong[taught]]
    steps, scarcity = int(np.clip(passes * len(sides[0]) / _HALF_BATCH, *_STEPS)), (1000 / patients) ** 0.5
    decay = {name: 0.07 * scarcity for name in weights if not name.endswith(".bias") and name != "direct"}
    optimiser = Optimiser(weights, steps=steps, rate=0.007, decay=decay | {"by_analyte": scarcity})
    share = np.repeat([len(side) / weight[side].sum() / _HALF_BATCH for side in sides], _HALF_BATCH)
    for _ in range(steps):
        chosen = np.concatenate([rng.choice(side, _HALF_BATCH) for side in sides])
        tape, x = Tape(weights, learning=True), cases.take(chosen)
        forget_demographics(x.overall, x.ward, rng)
        out = _network(tape, x, x.by_analyte(0) * dropout((*x.other_tubes.shape, 1), 0.25, rng))
        _, gradient = loss(out.value[:, 0], wrong[chosen])
        out.receive((gradient * weight[chosen] * share).astype(np.float32)[:, None])
        optimiser.step(tape.gradients())
    return optimiser.finished()
