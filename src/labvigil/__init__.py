"""Labvigil finds wrong results in a clinical laboratory before a doctor acts on them."""

# Lazy, so that `labvigil --help` does not wait for the numerical libraries.
lazy from labvigil.api import (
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
lazy from labvigil.model import Model, load_model
lazy from labvigil.results.errors import InputError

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
