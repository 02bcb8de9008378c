"""Analytes by name, synonym and LOINC code, and the conversions between their units."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, PositiveFloat

from labvigil.results.units import Unit, parse_unit


class Section(BaseModel):
    """Part of a TOML file. An unknown key is an error, since it is usually a typing mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def stated(self, key: str, otherwise: float) -> float:
        """The figure that the user gave, which overrides the one that a model was trained with."""
        return getattr(self, key) if key in self.model_fields_set else otherwise


class Limits(Section):
    below: float | None = None
    above: float | None = None


class AllowableError(Section):
    """The greater of the two applies."""

    percent: PositiveFloat | None = None
    absolute: PositiveFloat | None = None


class Analyte(Section):
    """Figures are in `unit`. One of each of `other_units` is worth so many of `unit`, plus its offset."""

    label: str | None = None
    synonyms: tuple[str, ...] = ()
    loinc: tuple[str, ...] = ()
    like: str | None = None  # the same substance by another method, whose units and limits apply
    unit: str | None = None
    other_units: dict[str, PositiveFloat] = {}
    unit_offsets: dict[str, float] = {}
    charge: int | None = None  # equivalents in a mole
    derived_from: tuple[str, ...] = ()
    typical: PositiveFloat | None = None  # in hospital patients; tells the unit of results that state none
    diluted: bool | None = None  # whether an infusion lowers it, where its unit does not say
    affected_by: tuple[Literal["haemolysis", "icterus", "lipaemia"], ...] = ()
    critical: Limits = Limits()
    allowable_error: AllowableError = AllowableError()


class Interference(Section):
    """The least index at which an interference spoils results. The defaults suit indices in mg/dL."""

    haemolysis_index: PositiveFloat = 50
    icterus_index: PositiveFloat = 20
    lipaemia_index: PositiveFloat = 150


_INHERITED = {"unit", "other_units", "unit_offsets", "charge", "typical", "critical", "allowable_error"}
_UNKNOWN = Analyte()


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A name without the case, spacing and spelling in which laboratories differ.

    >>> name_key("Haemoglobin_A1c "), name_key("Neut %")
    ('hemoglobina1c', 'neutpercent')
    """
    plain = unicodedata.normalize("NFKC", name).casefold().replace("haem", "hem").replace("ionised", "ionized")
    return re.sub(r"[^\w+#]|_", "", plain.replace("%", "percent"))


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads((files("labvigil.results") / "catalogue.toml").read_text("utf-8"))


@cache
def _shipped() -> tuple[dict[str, Analyte], dict[str, str]]:
    return _overlaid({})


def _overlaid(additions: Mapping[str, Analyte]) -> tuple[dict[str, Analyte], dict[str, str]]:
    """The analytes, and the one that each `name_key` stands for."""
    entries, analytes = dict(_file()), {}
    for name, addition in additions.items():
        old, new = entries.get(name, {}), addition.model_dump(exclude_unset=True)
        lists = {key: [*old.get(key, ()), *new.get(key, ())] for key in ("synonyms", "loinc")}
        entries[name] = old | new | lists | {"other_units": old.get("other_units", {}) | new.get("other_units", {})}
    for name, entry in entries.items():
        inherited = {key: value for key, value in entries.get(entry.get("like"), {}).items() if key in _INHERITED}
        analytes[name] = Analyte(**inherited | {key: value for key, value in entry.items() if value != {}})
    return analytes, {
        name_key(synonym): name
        for name in [*analytes, *additions]
        for synonym in (name, analytes[name].label or name, *analytes[name].synonyms, *analytes[name].loinc)
    }


class Catalogue:
    """The shipped analytes, with a site's additions laid over them."""

    def __init__(
        self, additions: Mapping[str, Analyte] | None = None, interference: Interference | None = None
    ) -> None:
        self.least_index = (interference or Interference()).model_dump()
        self._analytes, self._names = _overlaid(additions) if additions else _shipped()

    def __contains__(self, name: str) -> bool:
        return name in self._analytes

    def __getitem__(self, name: str) -> Analyte:
        """An analyte that the catalogue has never heard of has an empty entry."""
        return self._analytes.get(name, _UNKNOWN)

    def label(self, name: str) -> str:
        return self[name].label or name

    def find(self, text: str) -> str | None:
        """The analyte with this name, synonym or LOINC code.

        >>> [Catalogue().find(t) for t in ("NA", "Creatine Kinase (CK)", "Serum sodium", "Glucose (POC)")]
        ['sodium', 'ck', 'sodium', None]
        """
        if found := self._names.get(name_key(text)):
            return found
        plain = re.sub(r"(?i)^[sp]-|\b(serum|plasma|level)\b", "", text)
        names = {self._names.get(key) for part in re.split(r"[()]", plain) if (key := name_key(part))}
        return names.pop() if len(names) == 1 else None

    def conversion(self, analyte: str, source: str | None, target: str | None) -> tuple[float, float] | None:
        """Factor and offset from one unit to another; None if unknown. A missing unit is taken to match."""
        if source is None or target is None or source == target:
            return 1.0, 0.0
        entry = self[analyte]
        start, end = _parse(entry, source), _parse(entry, target)
        if start is None or end is None:
            if "".join(source.casefold().split()) == "".join(target.casefold().split()):
                return 1.0, 0.0
        elif start.kind == end.kind:
            return start.size / end.size, 0.0
        there, back = _to_catalogue_unit(entry, source), _to_catalogue_unit(entry, target)
        return (there[0] / back[0], (there[1] - back[1]) / back[0]) if there and back else None

    def converted(self, results: pl.DataFrame, units: Mapping[str, str | None]) -> pl.DataFrame:
        """The results in each analyte's unit of `units`, with a null value where no factor is known."""
        pairs = results["analyte", "unit"].unique().rows()
        factors = [(a, u, units.get(a) or u, *(self.conversion(a, u, units.get(a)) or (None, None))) for a, u in pairs]
        if all((unit, 1, 0) == tuple(target) for _, unit, *target in factors):
            return results
        schema = {"analyte": pl.String, "unit": pl.String, "to": pl.String, "factor": pl.Float64, "offset": pl.Float64}
        table = pl.DataFrame(factors, schema, orient="row")
        same = (pl.col("factor") == 1) & (pl.col("offset") == 0)
        scaled = (pl.col("value") * pl.col("factor") + pl.col("offset")).round_sig_figs(6)
        return (
            results.join(table, on=["analyte", "unit"], how="left", nulls_equal=True, maintain_order="left")
            .with_columns(
                value=pl.when(same).then("value").otherwise(scaled),
                unit=pl.when(pl.col("factor").is_null()).then("unit").otherwise("to"),
            )
            .drop("to", "factor", "offset")
        )


def _parse(entry: Analyte, text: str) -> Unit | None:
    usual = parse_unit(entry.unit or "")
    unit = parse_unit(text, cells=usual.kind == "cells" if usual else text == "G/L")
    return Unit("moles", unit.size / entry.charge) if unit and unit.kind == "charge" and entry.charge else unit


def _to_catalogue_unit(entry: Analyte, text: str) -> tuple[float, float] | None:
    unit = _parse(entry, text)
    for spelling, worth in ({entry.unit: 1.0} | entry.other_units).items() if entry.unit else ():
        offset, known = entry.unit_offsets.get(spelling, 0.0), _parse(entry, spelling)
        if spelling.casefold() == text.casefold():
            return worth, offset
        if unit and known and unit.kind == known.kind:
            return worth * unit.size / known.size, offset
    return None
