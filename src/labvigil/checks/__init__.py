"""One module for each kind of specimen error, behind the interface in `interface`."""

from labvigil.checks.contamination import Contamination
from labvigil.checks.interface import Check
from labvigil.checks.sample_type import SampleType
from labvigil.checks.wrong_blood import WrongBlood

CHECKS: dict[str, type[Check]] = {check.name: check for check in (WrongBlood, Contamination, SampleType)}
