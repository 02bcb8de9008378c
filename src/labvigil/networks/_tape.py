"""The few array operations that the networks use, each with its gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labvigil.results.groups import sum_by

Weights = dict[str, np.ndarray]


@dataclass(slots=True)
class Node:
    """An array computed from the weights, and the loss's gradient with respect to it."""

    value: np.ndarray
    gradient: np.ndarray | None = None

    def receive(self, gradient: np.ndarray) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


class Tape:
    """One pass through a network. With `learning`, it remembers the way back."""

    def __init__(self, weights: Weights, *, learning: bool = False) -> None:
        self.weights = {name: Node(value) for name, value in weights.items()}
        self._learning = learning
        self._steps: list[tuple[Node, Callable[[np.ndarray], None]]] = []

    def _step(self, value: np.ndarray, back: Callable[[np.ndarray], None]) -> Node:
        node = Node(value)
        if self._learning:
            self._steps.append((node, back))
        return node

    def gradients(self) -> Weights:
        """Carry the gradients that the outputs have received back to the weights."""
        for node, back in reversed(self._steps):
            if node.gradient is not None:
                back(node.gradient)
        return {name: node.gradient for name, node in self.weights.items() if node.gradient is not None}

    def linear(self, name: str, x: Node | np.ndarray) -> Node:
        weight, bias = self.weights[name], self.weights[f"{name}.bias"]
        inputs = x.value if isinstance(x, Node) else x

        def back(gradient: np.ndarray) -> None:
            weight.receive(inputs.T @ gradient)
            bias.receive(np.ones(len(gradient), gradient.dtype) @ gradient)
            if isinstance(x, Node):
                x.receive(gradient @ weight.value.T)

        out = inputs @ weight.value
        out += bias.value
        return self._step(out, back)

    def rows(self, source: Node | str, index: np.ndarray) -> Node:
        """Rows of a node, or of the weights of that name."""
        node = self.weights[source] if isinstance(source, str) else source
        return self._step(node.value.take(index, 0), lambda g: node.receive(sum_by(index, g, len(node.value))))

    def pool(self, x: Node, index: np.ndarray, count: int) -> Node:
        """The sum of the rows that share each index."""
        return self._step(sum_by(index, x.value, count), lambda g: x.receive(g.take(index, 0)))

    def add(self, *terms: Node, rectify: bool = False) -> Node:
        total = terms[0].value + terms[1].value if len(terms) > 1 else terms[0].value.copy()
        for term in terms[2:]:
            total += term.value
        if rectify:
            np.maximum(total, 0, out=total)

        def back(gradient: np.ndarray) -> None:
            passed = gradient * (total > 0) if rectify else gradient
            for term in terms:
                term.receive(passed)

        return self._step(total, back)

    def relu(self, *terms: Node) -> Node:
        return self.add(*terms, rectify=True)

    def times(self, x: Node, other: Node | np.ndarray) -> Node:
        """The product of arrays of one shape; `x` may instead be a single column."""
        factor = other.value if isinstance(other, Node) else other

        def back(gradient: np.ndarray) -> None:
            column = x.value.shape != gradient.shape
            x.receive(np.einsum("ij,ij->i", gradient, factor)[:, None] if column else gradient * factor)
            if isinstance(other, Node):
                other.receive(gradient * x.value)

        return self._step(x.value * factor, back)

    def dot(self, x: Node, other: Node | np.ndarray) -> Node:
        """The inner product of each pair of rows, as a column."""
        factor = other.value if isinstance(other, Node) else other

        def back(gradient: np.ndarray) -> None:
            x.receive(gradient * factor)
            if isinstance(other, Node):
                other.receive(gradient * x.value)

        return self._step(np.einsum("ij,ij->i", x.value, factor)[:, None], back)

    def exp(self, x: Node) -> Node:
        out = np.exp(np.minimum(x.value, 4))  # a scale of 55 standard deviations is as good as infinite
        return self._step(out, lambda g: x.receive(g * out * (x.value < 4)))

    def beside(self, *parts: Node) -> Node:
        edges = np.cumsum([part.value.shape[1] for part in parts])[:-1]

        def back(gradient: np.ndarray) -> None:
            for part, piece in zip(parts, np.split(gradient, edges, axis=1), strict=True):
                part.receive(piece)

        return self._step(np.hstack([part.value for part in parts]), back)
