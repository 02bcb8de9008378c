"""Transfusions, dialysis and vital signs among a message's observations, and the context table that they make."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from labvigil.formats._numbers import parse_numbers
from labvigil.formats._times import parse_times
from labvigil.formats.messages._rows import Event
from labvigil.results.catalogue import name_key
from labvigil.results.settings import Settings
from labvigil.results.table import TREATMENTS

# Codes of LOINC, ISO/IEEE 11073 (MDC) and SNOMED CT, and names. Pressure counts only from an arterial line.
_KNOWN_AS = {
    "spo2": "59408-5, 150456, MDC_PULS_OXIM_SAT_O2, pulse oximetry",
    "fio2": "3150-0, 19994-3, 19996-8, MDC_CONC_AWAY_O2_INSP, MDC_VENT_CONC_AWAY_O2_INSP",
    "arterial_map": "76214-6, 150035, 150039, MDC_PRESS_BLD_ART_MEAN, MDC_PRESS_BLD_ART_ABP_MEAN",
    "transfusion": "116863004, 71493000, 180207008",
    "dialysis": "302497006, 108241001, 265764009, haemodialysis",
}
_KINDS = {
    key: kind
    for kind, names in _KNOWN_AS.items()
    for name in (kind, *names.split(", "))
    for key in (name, name_key(name))
}
_SATURATION = "2708-6"  # of an oximeter among vital signs, and otherwise of a blood gas
_NUMBERED = re.compile(r"[\d-]+")


def context_kind(codes: Iterable[str], name: str, *, vital: bool = False) -> str | None:
    """
    >>> context_kind(["150456"], "Sat"), context_kind(["X1"], "FiO2"), context_kind(["2708-6"], "O2 saturation")
    ('spo2', 'fio2', None)
    """
    for word in (*codes, name):
        if kind := _KINDS.get(word if _NUMBERED.fullmatch(word) else name_key(word)):
            return kind
        if vital and word == _SATURATION:
            return "spo2"
    return None


def is_denied(kind: str, value: str) -> bool:
    """Whether an observation such as "Transfusion: no" says that there was none."""
    return kind in TREATMENTS and bool(re.match(r"(?i)(no?|none|not|never|nil|false|neg\w*|unk\w*|0+(\.0*)?)\b", value))


def may_be_red_cells(component: str) -> bool:
    return not re.search(r"(?i)platelet|plasma|cryo|granulocyte|\b(ffp|plts?)\b", component)


def events_table(events: Sequence[Event], settings: Settings) -> pl.DataFrame:
    """The context table's columns and `withdrawn`, in the order given, without those that lack a time or a number."""
    table = pl.DataFrame(events, dict.fromkeys(Event._fields, pl.String) | {"withdrawn": pl.Boolean}, orient="row")
    numbers = parse_numbers(table["value"].replace("", None), mark=settings.decimal_mark, spreadsheet=True)
    times, _ = parse_times(table["at"].replace("", None), settings.dates, settings.time_zone)
    treatment, value = pl.col("kind").is_in(TREATMENTS), pl.col("value")
    table = table.with_columns(*times, numbers["value"]).with_columns(pl.when(~treatment).then(value))
    usable = (
        pl.col("at").is_not_null(),
        pl.col("patient_id") != "",
        treatment | value.is_not_null() | pl.col("withdrawn"),
    )
    return table.filter(*usable).drop("authority")
