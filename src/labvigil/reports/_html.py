"""One standalone page from a template. Everything that users supplied is escaped."""

from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

lazy from labvigil.reports import _drift_charts


def number(value: float, digits: int = 4) -> str:
    """
    >>> number(1601.0), number(0.012345), number(139.96, 3), number(25000.4)
    ('1601', '0.01235', '140', '25000')
    """
    whole = len(str(int(abs(value))))
    return np.format_float_positional(value + 0.0, max(digits, whole), fractional=False, trim="-")


def chance(probability: float) -> str:
    """
    >>> chance(0.0123), chance(0.456), chance(0.9999)
    ('1.2%', '46%', '>99%')
    """
    return ">99%" if probability > 0.99 else f"{probability:.0%}" if probability >= 0.1 else f"{probability:.1%}"


def moment(time: datetime) -> str:
    return time.isoformat(" ", "minutes")


@cache
def templates(*packages: str) -> Environment:
    """The reports' templates and filters, after the templates of any other packages."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "labvigil.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "chance": chance, "moment": moment, "thousands": "{:,}".format}
    environment.globals["drift_frame"] = _drift_charts
    return environment


def render(template: str, **data: Any) -> str:
    return templates().get_template(template).render(version=version("labvigil"), **data)
