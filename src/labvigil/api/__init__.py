"""The verbs, as Python functions. Inputs are files or data frames; outputs are Polars data frames."""

from labvigil.api._files import check_outputs, read
from labvigil.api._monitoring import monitor, survey
from labvigil.api._oxygenation import oxygenation
from labvigil.api._screening import convert, demo, examine, screen, simulate, train, write_results
from labvigil.api._service import export, load, replay, serve, serve_demo
from labvigil.api._studies import study
from labvigil.api._validation import validate

__all__ = [
    "check_outputs",
    "convert",
    "demo",
    "examine",
    "export",
    "load",
    "monitor",
    "oxygenation",
    "read",
    "replay",
    "screen",
    "serve",
    "serve_demo",
    "simulate",
    "study",
    "survey",
    "train",
    "validate",
    "write_results",
]
