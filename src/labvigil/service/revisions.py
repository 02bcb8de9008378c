"""Verdicts into the store, as numbered revisions, with all that follows from each: case, outbox and tallies."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from labvigil.model import PROBABILITIES
from labvigil.service import cases, outbox
from labvigil.service.configuration import Configuration
from labvigil.service.judging import Judged
from labvigil.service.patients import patients_by_id
from labvigil.service.store import Turn
from labvigil.service.store.histories import Specimen, latest_verdicts
from labvigil.service.store.packing import digest
from labvigil.service.store.schema import tallies, verdicts
from labvigil.service.verdict import ERRORS, verdict_of

_COUNT = (
    tallies.update()
    .where(tallies.c.month == sa.bindparam("of_month"), tallies.c.what == sa.bindparam("of_what"))
    .values(count=tallies.c.count + sa.bindparam("more"))
)


def record(turn: Turn, configuration: Configuration, judged: Sequence[Judged]) -> list[dict[str, Any]]:
    """Store those that say something new, and return them. One from older inputs than the last is dropped."""
    ids = [one.specimen.specimen_id for one in judged]
    latest, tubes = latest_verdicts(turn.connection, ids), cases.tubes_by_id(turn.connection, ids)
    patients = patients_by_id(turn.connection, (one.specimen.patient_id for one in judged))
    rows, changes, sent, counts = [], [], [], Counter[tuple[str, str]]()
    for one in judged:
        specimen, finding = one.specimen, one.finding
        last, tube = latest.get(specimen.specimen_id), tubes.get(specimen.specimen_id)
        if last and last.inputs["turn"] > one.inputs["turn"]:
            continue
        inputs = one.inputs | {"results": digest(specimen.results), "month": f"{specimen.collected_at:%Y-%m}"}
        # A reviewer who cleared a tube has not seen results that came afterwards.
        outcome = tube.outcome if tube and (tube.outcome in ERRORS or tube.reviewed == inputs["results"]) else None
        held = bool(last and last.body["request"] == "hold")
        body = verdict_of(
            specimen, patients.get(specimen.patient_id), finding, inputs["unused"], outcome, configuration, held=held
        )
        if last and last.inputs["results"] == inputs["results"] and says_the_same(last.body, body):
            continue
        body |= {"revision": last.revision + 1 if last else 1, "issued_at": f"{turn.at.isoformat()}Z"}
        row = {"specimen_id": specimen.specimen_id, "revision": body["revision"], "public_id": body["id"]}
        row |= {"at": turn.at, "status": finding["status"], "version": specimen.id, "inputs": inputs}
        rows.append(row | {"finding": finding, "details": one.details, "body": body})
        changes.append((specimen, body))
        sent += [body] * (bool(configuration.live) or held)
        counts.update(_tallied(inputs, finding))
        counts.subtract(_tallied(last.inputs, last.finding) if last else [])
    turn.add(verdicts, rows)
    outbox.post(turn, configuration, "verdict", sent)
    cases.follow(turn, changes, tubes)
    for (month, what), more in counts.items():
        if more and not turn.execute(_COUNT, {"of_month": month, "of_what": what, "more": more}).rowcount:
            turn.add(tallies, [{"month": month, "what": what, "count": more}])
    return [body for _, body in changes]


def restate(turn: Turn, configuration: Configuration, specimens: Iterable[Specimen]) -> None:
    """Revise for a change that needs no judging: a review, or a result on a tube that is known to be wrong."""
    live = [specimen for specimen in specimens if specimen.tests is not None]
    latest = latest_verdicts(turn.connection, (specimen.specimen_id for specimen in live))
    pairs = ((specimen, latest.get(specimen.specimen_id)) for specimen in live)
    record(turn, configuration, [Judged(one, last.inputs, last.finding, last.details) for one, last in pairs if last])


def says_the_same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """The last digits of a probability depend on the order of sums."""

    def alike(a: object, b: object) -> bool:
        return math.isclose(a, b, rel_tol=1e-7) if isinstance(a, float) and isinstance(b, float) else a == b

    return all(alike(one.get(key), other.get(key)) for key in (one.keys() | other.keys()) - {"revision", "issued_at"})


def _tallied(inputs: dict[str, Any], finding: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (inputs["month"], what) for what in (finding["status"], *(check for check in PROBABILITIES if check in finding))
    ]
