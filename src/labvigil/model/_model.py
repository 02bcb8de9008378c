"""A trained model: the expectation, the checks, and a manifest that describes them."""

import hashlib
import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from labvigil.checks.interface import Check
from labvigil.checks.judges import Judges
from labvigil.drift.watch import Watch
from labvigil.expectation.ensemble import Expectation
from labvigil.networks import nested
from labvigil.results.scope import Scope
from labvigil.results.settings import Drift, Settings

FORMAT = 3
MANIFEST = "manifest.json"
DRIFT = "drift"  # its name in the file, among what was left out, and as a switch
BUDGETS = np.geomspace(0.01, 100, 81)  # false alerts per 1,000, at which a model keeps each check's threshold


class CheckRecord(BaseModel):
    budget: float
    prevalence: float
    specimens: int  # that it checked in training
    thresholds: list[float]  # log likelihood ratios, for each of BUDGETS

    def threshold(self, budget: float) -> float:
        return float(np.interp(np.log(budget), np.log(BUDGETS), self.thresholds))


class Manifest(BaseModel):
    format: int = FORMAT
    labvigil: str
    seed: int
    patients: int
    specimens: int
    scope: Scope
    checks: dict[str, CheckRecord]
    left_out: dict[str, str]  # checks that the data could not support, and why
    false_alarms_a_month: float = Drift().false_alarms_a_month

    def budgets(self, settings: Settings) -> dict[str, float]:
        """In force for each check: that of the settings, or else the one that it was trained with."""
        return {check: settings.budget.stated(check, record.budget) for check, record in self.checks.items()}


@dataclass(frozen=True, repr=False)
class Model:
    """What `train` returns and `screen` and `monitor` take. It holds no patient identifier."""

    manifest: Manifest
    expectation: Expectation
    checks: dict[str, Check]
    watch: Watch | None = None  # for monitoring the analysers

    def __repr__(self) -> str:
        return (
            f"<Labvigil model {self.id}: {', '.join(self.checks) or 'no checks'}; {self.manifest.patients:,} patients>"
        )

    @cached_property
    def ready(self) -> Model:
        """Itself, with everything loaded that would otherwise wait for the first doubtful specimen."""
        parts = (part for check in self.checks.values() for part in vars(check).values())
        all(part.boosters for part in parts if isinstance(part, Judges))
        return self

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The model as data: JSON, LightGBM's text and NumPy's arrays."""
        parts = {"expectation": self.expectation.stored()} | {
            name: check.stored() for name, check in self.checks.items()
        }
        parts |= {DRIFT: self.watch.stored()} if self.watch else {}
        files = {MANIFEST: self.manifest.model_dump_json(indent=1).encode()}
        for name, item in sorted(nested(parts).items()):
            if isinstance(item, str):
                files[f"{name}.txt"] = item.encode()
            else:
                np.save(buffer := io.BytesIO(), item, allow_pickle=False)
                files[f"{name}.npy"] = buffer.getvalue()
        return files

    @cached_property
    def id(self) -> str:
        """A fingerprint of the whole content, which every verdict names."""
        return fingerprint(self.files)


def fingerprint(files: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode() + hashlib.sha256(files[name]).digest())
    return digest.hexdigest()[:16]
