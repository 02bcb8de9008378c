"""Units as laboratories spell them. General unit libraries misread `G/L` and `K/uL`, which count cells."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    """A kind of quantity, and how many of that kind's base unit this is."""

    kind: str
    size: float


_PREFIXES = {"": 1.0, "k": 1e3, "d": 0.1, "m": 1e-3, "u": 1e-6, "mc": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_AMOUNTS = {
    "g": "mass",
    "gm": "mass",
    "mol": "moles",
    "eq": "charge",
    "val": "charge",
    "u": "activity",
    "iu": "activity",
}
_CELLS = {
    **dict.fromkeys(("", "#", "cells"), 1.0),
    **dict.fromkeys(("k", "th", "thou"), 1e3),
    **dict.fromkeys(("m", "mil", "mill", "mio"), 1e6),
    "gpt": 1e9,
    **dict.fromkeys(("t", "tpt"), 1e12),
}
_VOLUMES = {"l": 1.0, "dl": 0.1, "100ml": 0.1, "ml": 1e-3, "nl": 1e-9, "pl": 1e-12}
_VOLUMES |= dict.fromkeys(("ul", "mcl", "mm3", "cumm", "cmm"), 1e-6)
_WHOLE = {
    **dict.fromkeys(("%", "percent", "pct"), Unit("fraction", 0.01)),
    **dict.fromkeys(("l/l", "fraction"), Unit("fraction", 1)),
    **dict.fromkeys(("mmhg", "torr"), Unit("pressure", 1)),
    "kpa": Unit("pressure", 7.50062),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "sek"), Unit("time", 1)),
    **dict.fromkeys(("fl", "um3", "um^3"), Unit("volume", 1)),
    **dict.fromkeys(("ph", "units", "unit", "phunits", "ratio", "inr", "1"), Unit("number", 1)),
    **{name: Unit(name, 1) for name in ("pg", "fmol", "mmol/mol", "mosm/kg")},
    "mg%": Unit("mass", 0.01),
    "g%": Unit("mass", 10),
    "ukat/l": Unit("activity", 60),
    "mmoll": Unit("moles", 1e-3),
    "umoll": Unit("moles", 1e-6),
}


@lru_cache(maxsize=4096)
def parse_unit(text: str, *, cells: bool = False) -> Unit | None:
    """What a unit measures, or None. With `cells`, `g/l` is giga per litre.

    >>> parse_unit("K/uL") == parse_unit("x10^9/L") == parse_unit("G/L", cells=True)
    True
    """
    plain = unicodedata.normalize("NFKC", re.sub(r"10(?=[³⁶⁹¹])", "10^", text)).lower().replace("μ", "u")
    plain = re.sub(r"[\s\[\]{}]", "", plain)
    if plain in _WHOLE:
        return _WHOLE[plain]
    top, _, bottom = plain.partition("/")
    if bottom not in _VOLUMES:
        return None
    power = re.fullmatch(r"[x×*]?10(?:\^|\*\*?|e)?(3|6|9|12)", top)
    count = 10.0 ** int(power[1]) if power else 1e9 if cells and top == "g" else _CELLS.get(top)
    if count:
        return _per_litre("cells", count, bottom)
    for amount, kind in _AMOUNTS.items():
        if top.endswith(amount) and (prefix := top.removesuffix(amount)) in _PREFIXES:
            return _per_litre(kind, _PREFIXES[prefix], bottom)
    return None


def _per_litre(kind: str, amount: float, volume: str) -> Unit:
    return Unit(kind, float(f"{amount / _VOLUMES[volume]:.6g}"))
