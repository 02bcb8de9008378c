"""One row of a table of delta rules, as people type it."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labvigil.results.catalogue import Catalogue, name_key
from labvigil.results.delta_rules import (
    RCV_CONFIDENCE,
    DeltaRule,
    Direction,
    Kind,
    Limit,
    reference_change,
    within_subject_cv,
)
from labvigil.results.errors import InputError

NUMBER = r"[\d.,]*\d"
_LIMIT = rf"(?P<comparator>>=?|≥)?\s*(?P<sign>±|\+/?-|[-+−])?\s*(?P<number>{NUMBER})\s*(?P<unit>.*)"
_SPANS = {"min(ute)?s?": 1 / 60, "h|hrs?|hours?": 1.0, "d|days?|24 ?h(rs?|ours?)?": 24.0, "w|wks?|weeks?": 168.0}
_SPANS |= {"months?": 720.0}
_PER = rf"(?i)(?:/|(?<![a-z])per)[\s_]*({'|'.join(_SPANS)})\W*$"
_NOTHING = {"", "na", "none", "no"}
_KINDS = {
    "(rcv|referencechange).*": "rcv",
    ".*rate.*": "rate",
    "(delta)?(abs|diff).*|delta|value": "absolute",
    "(delta)?(percent|pct|rel).*": "percent",
}
_DIRECTIONS: dict[str, Direction] = {
    "|either|both|any|bidirectional|(up|increase|rise)(or|and)?(down|decrease|fall)": "either",
    r"(rise|up|increase|higher|positive)(only)?": "rise",
    r"(fall|down|decrease|drop|lower|negative)(only)?": "fall",
}
_SIGNS: dict[str, Direction] = {"+": "rise", "↑": "rise", "-": "fall", "−": "fall", "↓": "fall"}


def _meaning[Meaning](text: str, forms: Mapping[str, Meaning]) -> Meaning | None:
    return next((meaning for form, meaning in forms.items() if re.fullmatch(form, text, re.IGNORECASE)), None)


@dataclass(frozen=True)
class RuleCells:
    analyte: str
    unit: str | None  # of its results
    cells: Mapping[str, Any]  # by role
    headers: Mapping[str, str]
    numbers: Mapping[str, float]
    catalogue: Catalogue

    def __getitem__(self, role: str) -> str:
        text = self.cells.get(role) or ""
        return "" if name_key(text) in _NOTHING and role not in ("direction", "unit") else text

    def _refusal(self, role: str, wanted: str) -> InputError:
        return InputError(f'{self.headers.get(role, role)} is "{self[role]}", but should be {wanted}')

    def rules(self, roles: Sequence[str], wards: Collection[str]) -> list[DeltaRule]:
        """One rule for each limit, or one for all where every limit must be reached."""
        typed = [(role, text) for role in roles for text in re.split(r"(?i)\s+(?:or|and|&)\s+", self[role]) if text]
        limits = [self._limit(role, text) for role, text in typed]
        if not limits and self._kind("limit") != "rcv":
            raise self._refusal("limit", "a number")
        limits = limits or [(Limit("rcv", self._calculated_rcv()), None, None)]
        both = _meaning(name_key(self["combine"]), {"and|both|all|greater": True, "|or|either|any": False})
        if both is None:
            raise self._refusal("combine", '"either" or "both"')
        both |= any(re.search(r"(?i)\s(and|&)\s", self[role]) for role in roles)
        listed = [self["excluded"]] if self["excluded"].lower() in wards else re.split("[;,|\n]", self["excluded"])
        excluded, rules = tuple(filter(None, map(str.strip, listed))), []
        for group in [limits] if both else [[limit] for limit in limits]:
            sizes, units, signs = zip(*group, strict=True)
            if len(set(filter(None, units))) > 1:
                raise InputError("its limits are in different units")
            direction = self._direction(set(filter(None, signs)))
            rules.append(DeltaRule(self.analyte, sizes, self._hours(), direction, max(units, key=bool), excluded))
        return rules

    def _kind(self, role: str) -> str | None:
        if role != "limit" or not self["kind"]:
            return None if role == "limit" else role
        if not (kind := _meaning(name_key(self["kind"]), _KINDS)):
            raise self._refusal("kind", "absolute, percent, rate or rcv")
        return kind

    def _limit(self, role: str, text: str) -> tuple[Limit, str | None, Direction | None]:
        """The limit, its unit, and the direction that its sign gives."""
        kind, parts = self._kind(role), re.fullmatch(_LIMIT, text)
        if kind == "rcv" and name_key(text) in ("yes", "x", "true"):
            return Limit("rcv", self._calculated_rcv()), None, None
        if not parts or not (size := self.numbers[parts["number"]]) > 0:
            raise self._refusal(role, 'a number above zero, such as "2 g/dL" or "20%"')
        about = (parts["unit"], self["unit"], self["kind"] if role == "limit" else self.headers[role])
        per = next((found[1] for words in about if (found := re.search(_PER, words))), None)
        typed, listed = (re.sub(_PER, "", words).strip() for words in about[:2])
        unit, in_percent = typed or listed, name_key(typed or listed) == "percent"
        if "percent" in name_key(about[2]) or kind in ("percent", "rcv"):
            if typed and not in_percent:
                raise self._refusal(role, "a percentage")
            relative = True
        elif in_percent and kind != "absolute" and "%" in (self.unit, self.catalogue[self.analyte].unit):
            raise InputError(f'{self.analyte} is itself in %, so say in a column "kind": absolute or percent')
        elif not kind and not unit and not per:
            raise self._refusal(role, 'followed by its unit or by %, unless a column "kind" says which it is')
        else:
            relative = in_percent and kind != "absolute"
        if relative and size <= 1 and not typed:
            raise self._refusal(role, 'a percentage, such as 20. A spreadsheet keeps "20%" as 0.2, so type 20')
        if not relative and unit and not self._is_unit(unit):
            raise InputError(f'the unit "{unit}" cannot be converted to that of the results, {self.unit or "none"}')
        if kind == "rate" and not per:
            raise self._refusal(role, 'a change in some time, such as "0.5/day" or "2/h"')
        exact: Kind = "rcv" if kind == "rcv" else "percent" if relative else "absolute"
        if per and (kind in ("rate", None) or re.search(_PER, about[2])):
            exact, size = "percent_rate" if relative else "rate", size * (24 / (_meaning(per, _SPANS) or 24))
        elif re.search(_PER, parts["unit"]) or (per and role == "limit"):
            raise self._refusal(role, f"a plain number, since its kind is {kind} and not rate")
        return (
            Limit(exact, size, parts["comparator"] == ">"),
            None if relative else unit or None,
            _SIGNS.get(parts["sign"]),
        )

    def _is_unit(self, unit: str) -> bool:
        """Results that state no unit are taken to be in the rule's, if it is one that the analyte can have."""
        return bool(self.catalogue.conversion(self.analyte, self.unit or self.catalogue[self.analyte].unit, unit))

    def _calculated_rcv(self) -> float:
        within = self._percent("within_cv") or within_subject_cv(self.analyte, self.catalogue)
        if not within:
            raise InputError(f'the biological variation of {self.analyte} is not known. Give it in a column "CVi"')
        confidence = self._percent("confidence") or RCV_CONFIDENCE
        confidence /= 100 if confidence > 1 else 1
        if not 0.5 <= confidence < 1:
            raise self._refusal("confidence", "a percentage such as 95")
        return reference_change(within, self._percent("analytical_cv"), confidence)

    def _percent(self, role: str) -> float | None:
        number = self.numbers.get(self[role].removesuffix("%").strip(), math.nan)
        if self[role] and not 0.2 <= number <= 100:
            raise self._refusal(role, "a percentage from 0.2 to 100")
        return number if self[role] else None

    def _hours(self) -> float:
        if name_key(self["window"]) in ("", "any", "unlimited"):
            return math.inf
        parts = re.fullmatch(rf"(?:<=?|≤|within)?\s*({NUMBER})\s*(\w*)\.?", self["window"], re.IGNORECASE)
        in_header = re.findall("[A-Z]?[a-z]+|[A-Z]+", self.headers["window"])
        spans = [_meaning(word, _SPANS) for word in ([parts[2]] if parts and parts[2] else in_header)]
        if not parts or not any(spans) or not self.numbers[parts[1]] > 0:
            raise self._refusal("window", 'a time with its unit, such as "72 h" or "3 days"')
        return self.numbers[parts[1]] * next(filter(None, spans))

    def _direction(self, signs: set[Direction]) -> Direction:
        stated = _SIGNS.get(self["direction"]) or _meaning(name_key(self["direction"]), _DIRECTIONS)
        if not stated:
            raise self._refusal("direction", "rise, fall or either")
        if len(signs := signs | ({stated} if self["direction"] else set())) > 1:
            raise InputError("the signs of its limits and its direction disagree")
        return signs.pop() if signs else "either"
