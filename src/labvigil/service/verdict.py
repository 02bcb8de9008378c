"""What the LIS is told of a specimen: the finding, and what is asked for."""

from collections.abc import Iterable
from datetime import timedelta, timezone
from hashlib import blake2b
from typing import Any, Literal

from pydantic import BaseModel, Field

from labvigil.results.catalogue import name_key
from labvigil.results.table import IMPLAUSIBLE, INTERFERENCES
from labvigil.service.configuration import INTERFERENCE, Configuration
from labvigil.service.store import Record
from labvigil.service.store.histories import Specimen

Request = Literal["none", "hold", "notify", "review", "correct"]
# A reviewer's outcomes. The errors leave the patient's history.
ERRORS = {
    "wrong_blood": "Wrong blood",
    "contamination": "Contaminated",
    "haemolysed_or_clotted": "Haemolysed or clotted",
    "sample_type": "Wrong sample type",
}
TRUE_CHANGE, UNRESOLVED, CLEARED = "true_change", "unresolved", "cleared"
OUTCOMES = ERRORS | {TRUE_CHANGE: "True change", UNRESOLVED: "Unresolved"}
ALREADY_RELEASED = "Already released: notify and correct."


class Verdict(BaseModel):
    """The latest revision replaces the earlier ones. The columns of `screen` have the same meaning here."""

    id: str = Field(description="The same for every revision of one specimen's verdict.")
    revision: int = 1
    issued_at: str = ""
    specimen_id: str
    patient_id: str
    patient_authority: str | None = None
    collected_at: str
    status: Literal["passed", "flagged", "not_checked"]
    request: Request = Field(
        description="`hold` the `hold_tests`; `notify` of results already released; `review` those that are never "
        "held, or were left unresolved; `correct` or cancel those that a reviewer confirmed as wrong."
    )
    shadow: bool = Field(description="The check that flagged it, or every check, is not live, so nothing is asked.")
    tests: list[str] = Field(description="The tests that it covers so far. A later one is not covered.")
    unchecked_tests: list[str] = Field([], description="The other tests so far, which no check could use.")
    hold_tests: list[str] = []
    outcome: str | None = None
    cause: str | None = None
    reason: str | None = None
    action: str | None = None
    critical: str | None = None
    wrong_blood: float | None = None
    contamination: float | None = None
    sample_type: float | None = None
    runner_up: str | None = None
    unreliable: str | None = None
    fluid: str | None = None
    fluid_share: float | None = None
    likelier_culprit: str | None = None
    earlier_specimen_id: str | None = None
    partner_specimen_id: str | None = None
    model_id: str


def public_id(specimen_id: str) -> str:
    """Short enough for an HL7 control id, with the revision after it."""
    return blake2b(specimen_id.encode(), digest_size=8).hexdigest()


def switch_of(finding: dict[str, Any]) -> str:
    """The check that raised a flag."""
    if (cause := finding["cause"]) in INTERFERENCES:
        return INTERFERENCE
    likelier = max(("wrong_blood", "contamination"), key=lambda check: finding.get(check, 0))
    return likelier if cause in ("unexplained", IMPLAUSIBLE) else cause


def verdict_of(
    specimen: Specimen,
    patient: Record | None,
    finding: dict[str, Any],
    unused: Iterable[str],
    outcome: str | None,
    configuration: Configuration,
    *,
    held: bool,
) -> dict[str, Any]:
    """As `Verdict`, without nulls. A specimen that is `held` stays so when its check is switched off."""
    service, flagged = configuration.settings.service, finding["status"] == "flagged"
    live = held or (switch_of(finding) in configuration.live if flagged else bool(configuration.live))
    # A result that could not be used is in the same tube, so it is held with the others.
    released = {code for code, _, final, _ in specimen.tests if final and service.final_means_released}
    spared = _keys(service.never_hold_tests)
    holdable = [
        code
        for code, analyte, _, left_out in specimen.tests
        if code and code not in released and left_out != "cancelled" and not _keys([code, analyte or code]) & spared
    ]
    if specimen.ward and name_key(specimen.ward) in _keys(service.never_hold_wards):
        holdable = []
    request: Request = "none"
    said = dict(finding)
    if outcome in ERRORS:
        request = "correct"
        reason = f"A reviewer confirmed it: {ERRORS[outcome].lower()}."
        said |= {"status": "flagged", "cause": outcome, "reason": reason, "action": "Cancel or correct its results."}
    elif outcome:
        request, said["action"] = "review" if outcome == UNRESOLVED and flagged else "none", None
    elif flagged:
        request = "hold" if holdable else "notify" if released else "review"
    if released and request != "none" and outcome != UNRESOLVED:
        said["action"] = " ".join(filter(None, [said.get("action"), ALREADY_RELEASED]))
    usable = {code for code, _, _, left_out in specimen.tests if not left_out}
    covered, offset = set() if finding["status"] == "not_checked" else usable.difference(unused), specimen.utc_offset
    at = specimen.collected_at.replace(tzinfo=None if offset is None else timezone(timedelta(minutes=offset)))
    return Verdict(
        id=public_id(specimen.specimen_id),
        specimen_id=specimen.given_id,
        patient_id=patient.given_id if patient else specimen.patient_id,
        patient_authority=(patient.authority or None) if patient else None,
        collected_at=at.isoformat(),
        request=request if live else "none",
        shadow=not live,
        tests=sorted(covered),
        unchecked_tests=sorted(
            {code for code, *_, left_out in specimen.tests if code and left_out != "cancelled"} - covered
        ),
        hold_tests=sorted(set(holdable)) if live and request == "hold" else [],
        outcome=outcome,
        **said,
    ).model_dump(exclude_none=True)


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(name_key, names))
