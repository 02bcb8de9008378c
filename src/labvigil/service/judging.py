"""The batch kernel, on the histories as they stood at one turn. Live verdicts and replays both come from here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import polars as pl
import sqlalchemy as sa

from labvigil.checks.partners import REACH, neighbourhood
from labvigil.formats.feed import Usage
from labvigil.model import Model, screen_with
from labvigil.results.catalogue import Catalogue
from labvigil.results.scope import Scope
from labvigil.results.wording import listed
from labvigil.service.configuration import Configuration
from labvigil.service.store.histories import Specimen, context_of, draws_on, specimens_by
from labvigil.service.store.packing import unpacked

_SAID_ELSEWHERE = ("specimen_id", "patient_id", "collected_at", "ward")


@dataclass(frozen=True)
class Inputs:
    """With the store, all that a verdict depends on."""

    turn: int
    configuration: int
    partners: bool = False  # whether the other patients of the ward were looked at
    doubted: dict[str, str] = field(default_factory=dict)  # analytes whose unstated unit seems to be another
    displaced: list[str] = field(default_factory=list)  # analytes that the model learnt from another test

    @classmethod
    def stored(cls, inputs: dict[str, Any]) -> Self:
        return cls(**{one.name: inputs[one.name] for one in fields(cls)})


@dataclass(frozen=True)
class Judged:
    specimen: Specimen
    inputs: dict[str, Any]  # those of `Inputs`; the specimens in the patient's `history`; the tests that went `unused`
    finding: dict[str, Any]  # as `screen` gives it, without nulls
    details: list[dict[str, Any]] = field(default_factory=list)


def displaced(usage: Usage, scope: Scope) -> list[str]:
    """Where the test that the model knows came second in the stream, another has its name."""
    return sorted({analyte for code, analyte in scope.codes.items() if usage.codes.get(code, analyte) != analyte})


def unchecked_tests(usage: Usage, scope: Scope, catalogue: Catalogue) -> list[str]:
    """Those of the stream that the model has not learnt, by code and name."""
    coded = {name: code for code, name in usage.codes.items()}
    names = {name for family in usage.names.values() for tests in family.values() for name in tests.values()} | set(
        coded
    )
    unknown = sorted(name for name in names if name not in scope.units and coded.get(name) not in scope.codes)
    in_other_units = (
        f"{name} in {unit}"
        for name, units in sorted(usage.units.items())
        for unit in units
        if name in scope.units and not catalogue.conversion(name, unit, scope.units[name])
    )
    return [*(name if coded.get(name, name) == name else f"{coded[name]}: {name}" for name in unknown), *in_other_units]


def judge(
    connection: sa.Connection,
    model: Model,
    configuration: Configuration,
    inputs: Inputs,
    histories: Sequence[Specimen],
    wanted: Sequence[Specimen],
) -> list[Judged]:
    """`histories` are the wanted specimens' patients', at the inputs' turn."""
    usable = [specimen for specimen in wanted if specimen.results]
    findings, details = dict[str, dict[str, Any]](), defaultdict[str, list[dict[str, Any]]](list)
    unused = defaultdict[str, list[str]](list)
    if usable:
        draws = {(specimen.patient_id, specimen.hours) for specimen in usable}
        drawn = [specimen for specimen in histories if (specimen.patient_id, specimen.hours) in draws]
        patients = {patient for patient, _ in draws}
        known = [specimen for specimen in histories if specimen.patient_id in patients]
        if inputs.partners:
            known += specimens_by(
                connection, "patient_id", _neighbours(connection, drawn, inputs.turn) - patients, inputs.turn
            )
        results = _named_for(model, unpacked([specimen for specimen in known if not specimen.error]), inputs)
        gases = [specimen for specimen in drawn if "arterial" in specimen.results or "venous" in specimen.results]
        context = context_of(connection, {specimen.patient_id for specimen in known}, gases, inputs.turn)
        settings = configuration.with_partners if inputs.partners else configuration.without_partners
        chosen = pl.Series([specimen.specimen_id for specimen in drawn])
        screening = screen_with(model, results, context, settings, chosen, inputs.doubted)
        for finding in screening.findings.iter_rows(named=True):
            said = {key: value for key, value in finding.items() if value is not None and key not in _SAID_ELSEWHERE}
            findings[finding["specimen_id"]] = said
        for result in screening.details.iter_rows(named=True):
            details[result.pop("specimen_id")].append(result)
        assert screening.unused is not None
        for specimen_id, code, analyte in screening.unused["specimen_id", "test_code", "analyte"].iter_rows():
            unused[specimen_id].append(code or analyte)
    times = defaultdict[str, list[float]](list)
    for specimen in histories:
        times[specimen.patient_id] += [specimen.hours] * (not specimen.error)
    return [
        Judged(
            specimen,
            vars(inputs)
            | {
                "history": sum(time <= specimen.hours for time in times[specimen.patient_id]),
                "unused": unused[specimen.specimen_id],
            },
            findings.get(specimen.specimen_id) or unchecked(model.id, _why_unusable(specimen)),
            details[specimen.specimen_id],
        )
        for specimen in wanted
    ]


def unchecked(model_id: str, reason: str) -> dict[str, Any]:
    return {"model_id": model_id, "status": "not_checked", "reason": reason}


def _why_unusable(specimen: Specimen) -> str:
    return f"It has no usable result: {listed(sorted({reason for *_, reason in specimen.tests if reason}))}."


def _named_for(model: Model, results: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    if not inputs.displaced:
        return results
    stranger = pl.col("analyte").is_in(inputs.displaced) & ~pl.col("test_code").is_in(list(model.manifest.scope.codes))
    return results.with_columns(
        analyte=pl.when(stranger).then(pl.format("{} ({})", "analyte", "test_code")).otherwise("analyte")
    )


def _neighbours(connection: sa.Connection, specimens: Sequence[Specimen], turn: int) -> set[str]:
    found = set[str]()
    for ward, hours in {(specimen.ward, specimen.hours) for specimen in specimens if specimen.ward}:
        times, patients = zip(*draws_on(connection, ward, hours - REACH, hours + REACH, turn), strict=True)
        found.update(patients[neighbourhood(np.array(times), hours)])
    return found
