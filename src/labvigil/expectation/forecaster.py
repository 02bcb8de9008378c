"""One network for all analytes, from a patient's history to the joint distribution of a draw."""

from dataclasses import dataclass

import numpy as np

from labvigil.expectation.history import OWN_CANDIDATES, OWN_TREATED, History
from labvigil.expectation.joint import LEAST_NOISE, Forecast, Joint
from labvigil.expectation.treatments import after_treatment
from labvigil.networks import Node, Optimiser, Tape, Weights, dense_layer, dropout
from labvigil.results.groups import members

DEMOGRAPHICS = 3  # the first inputs about a draw: age, whether it is known, and sex
_WIDTH = 48
_BATCH_RESULTS, _PASSES, _STEPS = 2000, 20, (250, 2200)
_Outputs = tuple[Node, Node, Node]


@dataclass(frozen=True)
class Inputs:
    """What the network is given about some draws."""

    rows: np.ndarray
    draw: np.ndarray  # per result: its draw's place among these
    analyte: np.ndarray
    own: np.ndarray
    news: np.ndarray
    about: np.ndarray  # per draw
    others: np.ndarray
    ward: np.ndarray

    @classmethod
    def of(cls, history: History, chosen: np.ndarray) -> Inputs:
        draws = history.draws
        rows, draw = members(draws.starts, chosen)
        analyte, (about, others) = draws.analyte[rows], history.context(chosen)
        ordered = np.zeros_like(others[:, :1])
        common = analyte < others.shape[2]
        ordered[draw[common], 0, analyte[common]] = 1
        own, news = history.own(rows), history.news(chosen, rows, draw)
        return cls(rows, draw, analyte, own, news, about, np.hstack([others, ordered]), draws.ward[chosen])


def forecast(weights: Weights, effects: np.ndarray, inputs: Inputs) -> Forecast:
    return _as_forecast(_network(Tape(weights), inputs), effects, inputs)


def _as_forecast(outputs: _Outputs, effects: np.ndarray, x: Inputs) -> Forecast:
    mean, loadings, noise = (node.value for node in outputs)
    untreated, strength = Forecast(mean[:, 0], loadings, noise[:, 0] + LEAST_NOISE), x.own[:, OWN_TREATED]
    return after_treatment(untreated, effects[x.analyte], strength) if strength.any() else untreated


def _network(tape: Tape, x: Inputs) -> _Outputs:
    def of_analyte(name: str) -> Node:
        return tape.rows(name, x.analyte)

    context = tape.relu(
        tape.linear("about", x.about),
        tape.linear("others", x.others.reshape(len(x.others), -1)),
        tape.rows("ward", x.ward),
    )
    first = tape.relu(
        tape.linear("own", x.own), of_analyte("first"), tape.rows(tape.linear("context", context), x.draw)
    )
    second = tape.relu(tape.linear("hidden", first), of_analyte("second"))
    shared = tape.rows(context, x.draw)

    # The mean weighs the analyte's own past values, then reads the rest as far as that leaves it open.
    candidates = np.hstack([x.own[:, :OWN_CANDIDATES], np.ones((len(x.own), 1), np.float32)])
    own_past = tape.dot(tape.add(tape.linear("gates", second), of_analyte("own_gates")), candidates)
    direct = np.hstack([x.others[:, 1], x.others[:, 2], x.about[:, :DEMOGRAPHICS]]).take(x.draw, 0)
    rest = tape.add(tape.dot(of_analyte("read_mean"), shared), tape.dot(of_analyte("read_direct"), direct))
    news = tape.dot(of_analyte("read_news"), x.news)
    mean = tape.add(own_past, tape.times(tape.exp(tape.linear("open", second)), rest), news)

    # Results stray together in two ways: set points that are not yet known, and change since the last draw.
    unrest = tape.dot(of_analyte("read_unrest"), shared)
    loadings = tape.beside(
        tape.times(tape.exp(tape.linear("set_point", second)), of_analyte("set_point_loadings")),
        tape.times(tape.exp(tape.add(tape.linear("change", second), unrest)), of_analyte("change_loadings")),
    )
    return mean, loadings, tape.exp(tape.add(tape.linear("noise", second), of_analyte("own_noise"), unrest, unrest))


def _starting_weights(x: Inputs, factors: np.ndarray, wards: int, rng: np.random.Generator) -> Weights:
    widths = dict.fromkeys(("first", "second", "read_mean", "read_unrest"), _WIDTH)
    widths |= {"own_gates": OWN_CANDIDATES + 1, "own_noise": 1, "read_direct": 2 * x.others.shape[2] + DEMOGRAPHICS}
    widths["read_news"] = x.news.shape[1]
    weights = {name: np.zeros((len(factors), width), np.float32) for name, width in widths.items()}
    weights["ward"] = np.zeros((wards + 1, _WIDTH), np.float32)
    for name in ("set_point_loadings", "change_loadings"):
        weights[name] = (factors + rng.normal(0, 0.02, factors.shape)).astype(np.float32)
    weights |= dense_layer("about", x.about.shape[1], _WIDTH, rng, 0.7)
    weights |= dense_layer("others", x.others[0].size, _WIDTH, rng, 0.3)
    weights |= dense_layer("context", _WIDTH, _WIDTH, rng, 0.5)
    weights |= dense_layer("own", x.own.shape[1], _WIDTH, rng) | dense_layer("hidden", _WIDTH, _WIDTH, rng)
    starts: dict[str, list[float]] = {
        "gates": [0.85, 0, 0, 0.3, 0.1, 0],
        "open": [-1.5],
        "set_point": [-1],
        "change": [-1],
        "noise": [-1.5],
    }
    for name, start in starts.items():
        weights |= dense_layer(name, _WIDTH, len(start), rng, 0.05)
        weights[f"{name}.bias"][:] = start
    return weights


def fit_forecaster(
    history: History,
    scores: np.ndarray,
    taught: np.ndarray,
    factors: np.ndarray,
    effects: np.ndarray,
    wards: int,
    rng: np.random.Generator,
) -> Weights:
    """Learn from the `taught` draws. The heavy tails of the likelihood keep undetected errors from misleading it."""
    draws, histories = history.draws, [history.without_previous(), *[history] * 4]
    weights = _starting_weights(Inputs.of(history, taught[:1]), factors, wards, rng)
    results = draws.size[taught].sum()
    steps = int(np.clip(_PASSES * results / _BATCH_RESULTS, *_STEPS))
    scarcity = (1000 / len(np.unique(draws.patient[taught]))) ** 0.5
    decay = {name: 0.1 for name in weights if not name.endswith((".bias", "loadings", "news"))}
    decay |= dict.fromkeys(("others", "read_mean", "read_unrest", "read_direct"), 0.8 * scarcity)
    optimiser = Optimiser(weights, steps=steps, rate=0.009, decay=decay, sparsity={"read_news": 0.13 * scarcity})
    for step in range(steps):
        chosen = rng.choice(taught, max(16, _BATCH_RESULTS * len(taught) // results))
        x = Inputs.of(histories[step % len(histories)], chosen)
        x.others[:] *= dropout((len(chosen), 1, x.others.shape[2]), 0.35, rng)
        forget_demographics(x.about, x.ward, rng)
        tape = Tape(weights, learning=True)
        outputs = _network(tape, x)
        expected = _as_forecast(outputs, effects, x)
        gradients = Joint(expected, draws.size[chosen]).gradients(
            expected.residuals(scores[x.rows, None], draws.bound[x.rows])
        )
        for node, gradient in zip(outputs, gradients, strict=True):
            node.receive(gradient[:, : node.value.shape[1]] / len(x.rows))
        optimiser.step(tape.gradients())
    return optimiser.finished()


def forget_demographics(about: np.ndarray, ward: np.ndarray, rng: np.random.Generator) -> None:
    """Blank a few in place, so that a network also works where an export or a message lacks them."""
    about[rng.random(len(about)) < 0.05, :DEMOGRAPHICS] = 0
    ward[rng.random(len(ward)) < 0.05] = 0
