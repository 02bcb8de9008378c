"""A small network that corrects each residual's centre and spread, where the joint forecast is too plain."""

import numpy as np

from labvigil.drift.residuals import ALONE, GIVEN, Residuals, narrowed
from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Node, Optimiser, Tape, Weights, dense_layer
from labvigil.results.progress import each

_FREEDOM = 6.0  # of the Student t that refined residuals are taken to follow
_WIDTH, _COMMON = 64, 32
_BATCH, _PASSES, _STEPS = 1000, 8, (100, 2000)
_CHUNK = 4000


class _Sight:
    """What the network sees of a result. Its own value is never among it."""

    def __init__(self, outlook: Outlook, residuals: Residuals, apart: np.ndarray) -> None:
        draws = outlook.draws
        self._outlook, self._residuals, self._apart = outlook, residuals, apart
        self._common = min(len(outlook.expectation.scale), _COMMON)
        rows = np.flatnonzero((draws.analyte < self._common) & ~apart)
        surprise = np.arcsinh(residuals.distance[ALONE, rows] / residuals.spread[ALONE, rows]).clip(-3, 3)
        self._draw = np.zeros((len(draws), self._common, 4), np.float32)
        self._draw[draws.draw[rows], draws.analyte[rows]] = np.transpose(
            [surprise, np.abs(surprise) - 0.7, outlook.scaled[0, rows].clip(-3, 3) / 2, np.full(len(rows), 0.5)]
        )

    def of(self, rows: np.ndarray, view: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The analytes, the inputs about the result, and those about the rest of its draw."""
        outlook, residuals = self._outlook, self._residuals
        analyte, others = outlook.draws.analyte[rows], self._draw[outlook.draws.draw[rows]]
        common = np.flatnonzero(analyte < self._common)
        others[common, analyte[common]] = 0
        others[(view == ALONE) | self._apart[rows]] = 0
        distance, spread = residuals.distance[view, rows], residuals.spread[view, rows]
        about = [
            (outlook.scaled[0, rows] - distance).clip(-4, 4),
            np.arcsinh((residuals.distance[ALONE, rows] - distance) / spread),
            np.log(spread) + 1,
            np.log(residuals.spread[ALONE, rows] / spread),
            view,
        ]
        own = np.hstack([np.transpose(about), outlook.history.own(rows)], dtype=np.float32)
        return analyte, own, others.reshape(len(rows), -1)


def _network(tape: Tape, analyte: np.ndarray, own: np.ndarray, others: np.ndarray) -> tuple[Node, Node]:
    first = tape.relu(tape.linear("own", own), tape.linear("others", others), tape.rows("first", analyte))
    second = tape.relu(tape.linear("hidden", first), tape.rows("second", analyte))
    centre, log_spread = (
        tape.add(tape.linear(name, second), tape.dot(tape.rows(f"read_{name}", analyte), second))
        for name in ("centre", "spread")
    )
    return centre, log_spread


def fit_refiners(training: Outlook, residuals: Residuals, apart: np.ndarray, rng: np.random.Generator) -> list[Weights]:
    """Two networks. The first never sees the patients of the even folds, and the second those of the odd."""
    sight, unseen_by, generators = _Sight(training, residuals, apart), _unseen_by(training), rng.spawn(2)

    def fit(half: int) -> Weights:
        taught = np.flatnonzero((unseen_by != half) & (training.draws.bound == 0))
        return _fit(sight, residuals, taught, len(training.expectation.scale), generators[half])

    return each("Learning the analysers' usual scatter", fit, range(2))


def _unseen_by(outlook: Outlook) -> np.ndarray:
    """For each result, the one network that may judge it, or -1 for both."""
    return np.full(len(outlook.draws.draw), -1) if outlook.fold is None else outlook.fold[outlook.draws.draw] % 2


def _fit(sight: _Sight, residuals: Residuals, taught: np.ndarray, analytes: int, rng: np.random.Generator) -> Weights:
    _, own, others = sight.of(np.zeros(1, int), np.zeros(1, int))
    weights = {
        name: np.zeros((analytes, _WIDTH), np.float32) for name in ("first", "second", "read_centre", "read_spread")
    }
    weights |= dense_layer("own", own.shape[1], _WIDTH, rng) | dense_layer("others", others.shape[1], _WIDTH, rng, 0.5)
    weights |= dense_layer("hidden", _WIDTH, _WIDTH, rng)
    weights |= dense_layer("centre", _WIDTH, 1, rng, 0.05) | dense_layer("spread", _WIDTH, 1, rng, 0.05)
    steps = int(np.clip(_PASSES * len(taught) / _BATCH, *_STEPS))
    decay = {name: 0.2 for name in weights if not name.endswith(".bias")}
    decay |= {"own": 3.0, "others": 3.0}  # the forecast leaves little to learn from these, and much noise
    optimiser = Optimiser(weights, steps=steps, rate=0.006, decay=decay)
    for _ in range(steps):
        rows, view = rng.choice(taught, _BATCH), np.where(rng.random(_BATCH) < 0.25, ALONE, GIVEN)
        tape = Tape(weights, learning=True)
        centre, log_spread = _network(tape, *sight.of(rows, view))
        spread = np.exp(log_spread.value)
        plain = (residuals.distance[view, rows] / residuals.spread[view, rows]).astype(np.float32)
        left = (plain[:, None] - centre.value) / spread
        pull = (_FREEDOM + 1) * left / (_FREEDOM + left**2)
        centre.receive(-pull / spread / _BATCH)
        log_spread.receive((1 - pull * left) / _BATCH)
        optimiser.step(tape.gradients())
    return optimiser.finished()


def refined(refiners: list[Weights], outlook: Outlook, residuals: Residuals, apart: np.ndarray) -> Residuals:
    sight, unseen_by = _Sight(outlook, residuals, apart), _unseen_by(outlook)
    distance, spread = residuals.distance.copy(), residuals.spread.copy()
    judged = np.flatnonzero(outlook.judged[outlook.draws.draw])

    def correct(start: int) -> None:
        rows = judged[start : start + _CHUNK]
        share = np.array([np.where(unseen_by[rows] < 0, 0.5, unseen_by[rows] == half) for half in range(2)])
        for view in (GIVEN, ALONE):
            analyte, own, others = sight.of(rows, np.full(len(rows), view))
            seen = analyte, own.astype(float), others.astype(float)
            outputs = np.array([[node.value[:, 0] for node in _network(Tape(weights), *seen)] for weights in refiners])
            centre, log_spread = (outputs * share[:, None]).sum(0)
            distance[view, rows] -= centre * spread[view, rows]
            disagreement = ((outputs[:, 0] - centre) ** 2 * share).sum(0)
            spread[view, rows] *= narrowed(np.exp(log_spread.clip(-2, 2)), disagreement)

    each("Refining", correct, range(0, len(judged), _CHUNK))
    return Residuals(distance, spread)
