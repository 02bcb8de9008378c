"""Train, save and load a model, and screen and monitor with it."""

from labvigil.drift.watched import Watched
from labvigil.model._files import encode_model, load_model
from labvigil.model._findings import FINDINGS, PROBABILITIES
from labvigil.model._live_monitoring import monitor_live
from labvigil.model._model import DRIFT, Model
from labvigil.model._monitoring import Monitoring, monitor_with
from labvigil.model._screening import Screening, screen_with
from labvigil.model._state import State, encode_state, load_state
from labvigil.model._training import learning_from, train_model
from labvigil.model._whole_monitoring import monitor_whole
from labvigil.model._whole_screening import screen_whole

__all__ = [
    "DRIFT",
    "FINDINGS",
    "PROBABILITIES",
    "Model",
    "Monitoring",
    "Screening",
    "State",
    "Watched",
    "encode_model",
    "encode_state",
    "learning_from",
    "load_model",
    "load_state",
    "monitor_live",
    "monitor_whole",
    "monitor_with",
    "screen_whole",
    "screen_with",
    "train_model",
]
