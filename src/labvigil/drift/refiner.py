"""Small networks that correct each residual's centre and spread, where the joint forecast is too plain."""

from dataclasses import dataclass, replace

import numpy as np

from labvigil.drift.residuals import ALONE, GIVEN, Residuals, narrowed
from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.forecaster import forget_demographics
from labvigil.expectation.history import OWN_CANDIDATES, OWN_LAST, OWN_SEEN, OWN_TO_SECOND
from labvigil.networks import Node, Optimiser, Tape, Weights, dense_layer
from labvigil.results.processes import teach
from labvigil.results.progress import each
from labvigil.results.scope import Scope

_FREEDOM = 6.0  # of the Student t that refined residuals are taken to follow
_NETWORKS, _WIDTH, _COMMON = 4, 64, 32
_BATCH, _PASSES, _STEPS = 1000, 8, (60, 1500)
_RATE = 0.006
_DECAY = {"own": 1.0, "ward": 1.0, "moves": 1.0, "tugs": 1.0, "others": 3.0}  # the forecast leaves much noise in these
_CHUNK = 1000


@dataclass(frozen=True)
class _Seen:
    """What a network is given about some results. Their own values are never among it."""

    analyte: np.ndarray
    ward: np.ndarray
    own: np.ndarray  # about the patient, and then about the analyte's expectation and history
    moves: np.ndarray  # ways in which its history could move the expectation, in spreads
    others: np.ndarray  # about the rest of the draw
    tugs: np.ndarray  # how far each of those lay from its own expectation, in this result's spreads


class _Sight:
    def __init__(self, outlook: Outlook, residuals: Residuals, apart: np.ndarray) -> None:
        draws, judged = outlook.draws, np.flatnonzero(outlook.judged)
        self._outlook, self._residuals, self._apart = outlook, residuals, apart
        self._common = min(len(outlook.expectation.scale), _COMMON)
        self._place = (np.cumsum(outlook.judged) - 1)[draws.draw]  # of each result's draw, among the judged
        rows = np.flatnonzero((draws.analyte < self._common) & ~apart & outlook.judged[draws.draw])
        distance = residuals.distance[ALONE, rows]
        surprise = np.arcsinh(distance / residuals.spread[ALONE, rows]).clip(-3, 3)
        level = outlook.scaled[0, rows].clip(-3, 3) / 2
        self._draw = np.zeros((len(judged), 5, self._common), np.float32)
        self._draw[self._place[rows], :, draws.analyte[rows]] = np.transpose(
            [distance, surprise, np.abs(surprise) - 0.7, level, np.full(len(rows), 0.5)]
        )
        parts = np.array_split(judged, len(judged) // _CHUNK + 1)
        self._about = np.concatenate([outlook.history.context(part)[0] for part in parts])

    def of(self, rows: np.ndarray, view: np.ndarray, kind: type[np.floating]) -> _Seen:
        outlook, residuals, place = self._outlook, self._residuals, self._place[rows]
        analyte, others = outlook.draws.analyte[rows], self._draw[place]
        common = np.flatnonzero(analyte < self._common)
        others[common, :, analyte[common]] = 0
        others[(view == ALONE) | self._apart[rows]] = 0
        distance, spread = residuals.distance[view, rows], residuals.spread[view, rows]
        past, expected = outlook.history.own(rows), outlook.scaled[0, rows] - distance
        step, by_draw = past[:, OWN_SEEN] * (expected - past[:, OWN_LAST]), residuals.distance[ALONE, rows] - distance
        about = [
            expected.clip(-4, 4),
            np.arcsinh(by_draw / spread),
            np.log(spread) + 1,
            np.log(residuals.spread[ALONE, rows] / spread),
            view,
            np.arcsinh(3 * step),
            np.arcsinh(3 * np.abs(step)),
            others[:, 2].sum(1, dtype=float) / np.sqrt(2 * others[:, 4].sum(1) + 1),
        ]
        moves = np.column_stack([past[:, OWN_TO_SECOND:OWN_CANDIDATES], step, by_draw])
        return _Seen(
            analyte,
            outlook.draws.ward[outlook.draws.draw[rows]],
            np.hstack([self._about[place], np.transpose(about), past], dtype=kind),
            np.arcsinh(moves / spread[:, None], dtype=kind),
            others[:, 1:].astype(kind).reshape(len(rows), -1),
            np.arcsinh(others[:, 0] / (2 * spread[:, None]), dtype=kind),
        )


def _network(tape: Tape, x: _Seen, *, alone: bool = False) -> tuple[Node, Node]:
    """Where every result is seen `alone`, the inputs about the draws are all zero and need not be multiplied."""
    others = tape.weights["others.bias"] if alone else tape.linear("others", x.others)
    first = tape.relu(tape.linear("own", x.own), others, tape.rows("first", x.analyte), tape.rows("ward", x.ward))
    second = tape.relu(tape.linear("hidden", first), tape.rows("second", x.analyte))
    centre, log_spread = (
        tape.add(tape.linear(name, second), tape.dot(tape.rows(f"read_{name}", x.analyte), second))
        for name in ("centre", "spread")
    )
    centre = tape.add(centre, tape.dot(tape.linear("moves", second), x.moves))
    return centre if alone else tape.add(centre, tape.dot(tape.linear("tugs", second), x.tugs)), log_spread


def fit_refiners(training: Outlook, residuals: Residuals, apart: np.ndarray, rng: np.random.Generator) -> list[Weights]:
    """Each network never sees the patients of some folds, and so can judge them."""
    training = replace(training, results=training.results.clear(), context=training.context.clear())  # less to copy
    sight, generators = _Sight(training, residuals, apart), rng.spawn(_NETWORKS)
    unseen_by = training.folds[training.draws.draw] % _NETWORKS

    def fit(number: int) -> Weights:
        taught = np.flatnonzero((unseen_by != number) & (training.draws.bound == 0))
        return _fit(sight, residuals, taught, training.expectation.scope, generators[number])

    return teach("Learning the analysers' usual scatter", fit, range(_NETWORKS), len(apart))


def _starting_weights(x: _Seen, scope: Scope, rng: np.random.Generator) -> Weights:
    rows = dict.fromkeys(("first", "second", "read_centre", "read_spread"), len(scope.units))
    weights = {
        name: np.zeros((count, _WIDTH), np.float32) for name, count in (rows | {"ward": len(scope.wards) + 1}).items()
    }
    weights |= dense_layer("own", x.own.shape[1], _WIDTH, rng) | dense_layer("hidden", _WIDTH, _WIDTH, rng)
    weights |= dense_layer("others", x.others.shape[1], _WIDTH, rng, 0.5)
    weights |= dense_layer("centre", _WIDTH, 1, rng, 0.05) | dense_layer("spread", _WIDTH, 1, rng, 0.05)
    weights |= dense_layer("moves", _WIDTH, x.moves.shape[1], rng, 0.01)
    return weights | dense_layer("tugs", _WIDTH, x.tugs.shape[1], rng, 0.01)


def _fit(sight: _Sight, residuals: Residuals, taught: np.ndarray, scope: Scope, rng: np.random.Generator) -> Weights:
    weights = _starting_weights(sight.of(np.zeros(1, int), np.zeros(1, int), np.float32), scope, rng)
    steps = int(np.clip(_PASSES * len(taught) / _BATCH, *_STEPS))
    decay = {name: 0.2 for name in weights if not name.endswith(".bias")} | _DECAY
    optimiser = Optimiser(weights, steps=steps, rate=_RATE, decay=decay)
    for _ in range(steps):
        rows, view = rng.choice(taught, _BATCH), np.where(rng.random(_BATCH) < 0.25, ALONE, GIVEN)
        tape, x = Tape(weights, learning=True), sight.of(rows, view, np.float32)
        forget_demographics(x.own, x.ward, rng)
        centre, log_spread = _network(tape, x)
        spread = np.exp(log_spread.value)
        plain = (residuals.distance[view, rows] / residuals.spread[view, rows]).astype(np.float32)
        left = (plain[:, None] - centre.value) / spread
        pull = (_FREEDOM + 1) * left / (_FREEDOM + left**2)
        centre.receive(-pull / spread / _BATCH)
        log_spread.receive((1 - pull * left) / _BATCH)
        optimiser.step(tape.gradients())
    return optimiser.finished()


def refined(refiners: list[Weights], outlook: Outlook, residuals: Residuals, apart: np.ndarray) -> Residuals:
    """In training, each result is judged by the network that never saw its patient; otherwise by all."""
    sight, draw = _Sight(outlook, residuals, apart), outlook.draws.draw
    distance, spread = residuals.distance.copy(), residuals.spread.copy()
    groups = (
        [(refiners, outlook.judged)]
        if outlook.fold is None
        else [([one], outlook.judged & (outlook.fold % _NETWORKS == number)) for number, one in enumerate(refiners)]
    )
    batches = [
        (networks, rows[start : start + _CHUNK])
        for networks, rows in ((networks, np.flatnonzero(chosen[draw])) for networks, chosen in groups)
        for start in range(0, len(rows), _CHUNK)
    ]

    def correct(batch: tuple[list[Weights], np.ndarray]) -> None:
        networks, rows = batch
        for view in (GIVEN, ALONE):
            x = sight.of(rows, np.full(len(rows), view), np.float64)
            outputs = [_network(Tape(weights), x, alone=view == ALONE) for weights in networks]
            centres, log_spreads = (np.hstack([node.value for node in nodes]) for nodes in zip(*outputs, strict=True))
            distance[view, rows] -= centres.mean(1) * spread[view, rows]
            spread[view, rows] *= narrowed(np.exp(log_spreads.mean(1).clip(-2, 2)), centres.var(1))

    each("Refining", correct, batches)
    return Residuals(distance, spread)
