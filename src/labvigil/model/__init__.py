"""Train, save and load a model, and screen with it."""

from labvigil.model._files import encode_model, load_model
from labvigil.model._findings import PROBABILITIES
from labvigil.model._model import Model
from labvigil.model._screening import Screening, screen_unseen, screen_with
from labvigil.model._training import train_model

__all__ = [
    "PROBABILITIES",
    "Model",
    "Screening",
    "encode_model",
    "load_model",
    "screen_unseen",
    "screen_with",
    "train_model",
]
