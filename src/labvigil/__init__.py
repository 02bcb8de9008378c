"""Labvigil finds wrong results in a clinical laboratory before a doctor acts on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labvigil.api import (
        convert,
        demo,
        examine,
        export,
        load,
        monitor,
        oxygenation,
        read,
        replay,
        screen,
        serve,
        simulate,
        study,
        survey,
        train,
        validate,
    )
    from labvigil.model import Model, load_model
    from labvigil.results.errors import InputError

__all__ = [
    "InputError",
    "Model",
    "convert",
    "demo",
    "examine",
    "export",
    "load",
    "load_model",
    "monitor",
    "oxygenation",
    "read",
    "replay",
    "screen",
    "serve",
    "simulate",
    "study",
    "survey",
    "train",
    "validate",
]
_HOMES = {"InputError": "results.errors", "Model": "model", "load_model": "model"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `labvigil --help` does not wait for the numerical libraries.
    if name not in __all__:
        raise AttributeError(f"module 'labvigil' has no attribute {name!r}")
    return getattr(import_module(f"labvigil.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
