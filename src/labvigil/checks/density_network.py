"""A network that gives each result of a tube its own lopsided distribution, given the results before it."""

from dataclasses import dataclass, fields

import numpy as np

from labvigil.expectation.forecaster import forget_demographics
from labvigil.networks import Node, Optimiser, Tape, Weights, dense_layer, dropout

_WIDTH, _BATCH, _PASSES, _STEPS = 32, 128, 14, (200, 1200)
_TRENDS = 4  # inputs that sum up the earlier results
# A result follows a mixture of three logistic curves. The outputs are their centres, log widths and log shares,
# and how far they follow the expectation's correlations. They start as a narrow, a middling and a rare wide curve.
_CENTRES, _LOG_WIDTHS, _LOG_SHARES, _FOLLOWS = slice(0, 3), slice(3, 6), slice(6, 9), slice(9, 10)
_START = (0, 0, 0, -0.9, -0.6, 0, 0, 0, -2, 1)


@dataclass(frozen=True)
class Panels:
    """What was expected of some tubes: a row for each, then a place for each analyte, zero where it is absent."""

    measured: np.ndarray
    centre: np.ndarray  # of the result's logarithm
    spread: np.ndarray  # of the same; 1 where it is absent
    leaning: np.ndarray  # the regression of each result's distance on those before it
    left: np.ndarray  # the share of the spread that this leaves
    own: np.ndarray  # inputs from the analyte's past
    others: np.ndarray  # the few of those that every other analyte sees
    about: np.ndarray  # per tube
    ward: np.ndarray

    @classmethod
    def joined(cls, parts: list[Panels]) -> Panels:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, tubes: np.ndarray) -> Panels:
        return Panels(*(getattr(self, field.name).take(tubes, 0) for field in fields(self)))


def log_density(weights: Weights, panels: Panels, logs: np.ndarray) -> np.ndarray:
    """By tube and version, for the results' logarithms by tube, version and analyte."""
    pulled, stretch = _distances(panels, logs)
    tube, analyte = np.nonzero(panels.measured)
    curves, _, _ = _curves(_network(Tape(weights), panels, pulled), pulled[tube, :, analyte].reshape(-1, 1))
    peak = curves.max(1)
    stretch[tube, :, analyte] += (peak + np.log(np.exp(curves - peak[:, None]).sum(1))).reshape(-1, logs.shape[1])
    return stretch.sum(2)


def _distances(panels: Panels, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances from the expected values, with the far ones pulled in; and the log of their slope."""
    measured, spread = panels.measured[:, None], panels.spread[:, None]
    half = measured * (logs - panels.centre[:, None]) / spread / 2
    return 2 * np.arcsinh(half), -np.log1p(half**2) / 2 - np.log(spread)


@dataclass(frozen=True)
class _Outputs:
    """A row for each result and version."""

    shared: Node
    shift: Node  # of all its centres
    widening: Node
    regressed: np.ndarray  # where the expectation's correlations put the result
    left: np.ndarray


def _network(tape: Tape, x: Panels, pulled: np.ndarray) -> _Outputs:
    (tube, analyte), (count, versions, width) = np.nonzero(x.measured), pulled.shape
    result, earlier = np.repeat(np.arange(len(tube)), versions), np.tri(width, k=-1, dtype=pulled.dtype)

    def by_result(table: np.ndarray) -> np.ndarray:
        return table[tube, :, analyte].reshape(-1, 1)

    def before(table: np.ndarray) -> np.ndarray:
        return (table.take(tube, 0) * earlier[analyte, None]).reshape(-1, width)

    def of_analyte(name: str) -> Node:
        return tape.rows(name, analyte[result])

    regressed = pulled @ x.leaning.transpose(0, 2, 1)
    astray, seen = np.abs(pulled - regressed) / x.left[:, None] * x.measured[:, None], (x.measured @ earlier.T)[:, None]
    trends = [
        regressed,
        np.abs(regressed),
        (astray @ earlier.T + 1.5) / (seen + 2) - 0.75,
        pulled @ earlier.T / np.sqrt(seen + 1),
    ]
    distances = before(pulled)
    follows = tape.dot(of_analyte("follows"), distances)
    context = tape.add(
        tape.linear("about", x.about), tape.linear("others", x.others.reshape(count, -1)), tape.rows("ward", x.ward)
    )
    past = tape.add(tape.linear("own", x.own[tube, analyte]), tape.rows("first", analyte), tape.rows(context, tube))
    first = tape.relu(
        tape.rows(past, result),
        tape.linear("earlier", np.hstack([distances, before(astray)])),
        tape.linear("trends", tape.beside(follows, *(Node(by_result(trend)) for trend in trends))),
    )
    second = tape.relu(tape.linear("hidden", first), of_analyte("second"))
    weak = tape.times(second, np.full_like(second.value, 0.3))
    return _Outputs(
        tape.add(tape.linear("out", second), of_analyte("own_out")),
        tape.add(follows, tape.dot(of_analyte("read_shift"), weak)),
        tape.dot(of_analyte("read_widening"), weak),
        by_result(regressed),
        x.left[tube, analyte][result, None],
    )


def _curves(out: _Outputs, pulled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each curve: the log of its share of the density, the result's distance in its widths, and that width."""
    shared = out.shared.value
    centre = shared[:, _CENTRES] + shared[:, _FOLLOWS] * out.regressed + out.shift.value
    width = out.left * np.exp((shared[:, _LOG_WIDTHS] + out.widening.value).clip(-3, 3))
    distance = (pulled - centre) / width
    far = np.abs(distance)
    return np.log(_shares(shared[:, _LOG_SHARES]) / width) - far - 2 * np.log1p(np.exp(-far)), distance, width


def _shares(logs: np.ndarray) -> np.ndarray:
    odds = np.exp((logs - logs.max(1, keepdims=True)).clip(-30))
    return odds / odds.sum(1, keepdims=True)


def _starting_weights(x: Panels, wards: int, rng: np.random.Generator) -> Weights:
    analytes = x.measured.shape[1]
    widths = dict.fromkeys(("first", "second", "read_shift", "read_widening"), _WIDTH)
    widths |= {"follows": analytes, "own_out": len(_START)}
    weights = {name: np.zeros((analytes, width), np.float32) for name, width in widths.items()}
    weights["ward"] = np.zeros((wards + 1, _WIDTH), np.float32)
    for name, inputs, gain in (
        ("own", x.own.shape[2], 1),
        ("about", x.about.shape[1], 0.5),
        ("others", x.others[0].size, 0.2),
        ("earlier", 2 * analytes, 0.5),
        ("trends", _TRENDS + 1, 0.5),
        ("hidden", _WIDTH, 1),
    ):
        weights |= dense_layer(name, inputs, _WIDTH, rng, gain)
    weights |= dense_layer("out", _WIDTH, len(_START), rng, 0.05)
    weights["out.bias"][:] = _START
    return weights


def fit_network(
    panels: Panels, logs: np.ndarray, rounding: np.ndarray, taught: np.ndarray, wards: int, rng: np.random.Generator
) -> Weights:
    """Learn from the `taught` tubes. `rounding` is how far each logarithm may lie from the unrounded result's."""
    weights, scarcity = _starting_weights(panels, wards, rng), min((4000 / len(taught)) ** 0.75, 3)
    decay = {name: 2.0 for name in weights if name != "out.bias"}
    decay |= {"earlier": 3, "follows": 3, "read_shift": 6, "read_widening": 6, "others": 12}
    steps = int(np.clip(_PASSES * len(taught) / _BATCH, *_STEPS))
    optimiser = Optimiser(weights, steps=steps, rate=0.008, decay={name: d * scarcity for name, d in decay.items()})
    for _ in range(steps):
        chosen = rng.choice(taught, _BATCH)
        tape, x = Tape(weights, learning=True), panels.take(chosen)
        forget_demographics(x.about, x.ward, rng)
        x.others[:] *= dropout((*x.measured.shape, 1), 0.3, rng)
        unrounded = logs[chosen] + rounding[chosen] * (2 * rng.random(x.measured.shape, np.float32) - 1)
        pulled, _ = _distances(x, unrounded[:, None])
        out = _network(tape, x, pulled)
        curves, distance, width = _curves(out, pulled[:, 0][x.measured > 0, None])
        part, slope, scale = _shares(curves), np.tanh(distance / 2), np.float32(1 / len(curves))
        by_centre, by_width = -scale * part * slope / width, scale * part * (1 - distance * slope)
        by_share, by_shift = scale * (_shares(out.shared.value[:, _LOG_SHARES]) - part), by_centre.sum(1, keepdims=True)
        out.shared.receive(np.hstack([by_centre, by_width, by_share, by_shift * out.regressed]))
        out.shift.receive(by_shift)
        out.widening.receive(by_width.sum(1, keepdims=True))
        optimiser.step(tape.gradients())
    return optimiser.finished()
