"""Everything that is learnt, as one flat mapping of names to plain arrays and text."""

from collections.abc import Mapping
from typing import Any

Stored = dict[str, Any]


def nested(parts: Mapping[str, Stored]) -> Stored:
    return {f"{prefix}/{name}": item for prefix, part in parts.items() for name, item in part.items()}


def within(stored: Stored, prefix: str) -> Stored:
    return {name.removeprefix(f"{prefix}/"): item for name, item in stored.items() if name.startswith(f"{prefix}/")}
