"""Everything that is learnt, as one flat mapping of names to plain arrays and text."""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

Stored = dict[str, Any]


def nested(parts: Mapping[str, Stored]) -> Stored:
    return {f"{prefix}/{name}": item for prefix, part in parts.items() for name, item in part.items()}


def within(stored: Stored, prefix: str) -> Stored:
    return {name.removeprefix(f"{prefix}/"): item for name, item in stored.items() if name.startswith(f"{prefix}/")}


def numbered(stored: Stored, prefix: str) -> list[Stored]:
    """The parts stored as prefix0, prefix1 and so on."""
    return list(takewhile(bool, (within(stored, f"{prefix}{number}") for number in count())))
