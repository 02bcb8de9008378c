"""Small neural networks in NumPy, so that the product needs no deep-learning runtime."""

from labvigil.networks._stored import Stored, nested, numbered, within
from labvigil.networks._tape import Node, Tape, Weights
from labvigil.networks._training import Optimiser, dense_layer, dropout

__all__ = ["Node", "Optimiser", "Stored", "Tape", "Weights", "dense_layer", "dropout", "nested", "numbered", "within"]
