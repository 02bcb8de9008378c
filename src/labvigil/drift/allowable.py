"""The error that is allowable in a result, in the model's unit."""

import numpy as np

from labvigil.results.catalogue import Catalogue
from labvigil.results.scope import Scope


def allowable_error(analyte: str, level: float, scope: Scope, catalogue: Catalogue) -> float:
    """At that level; NaN where the catalogue gives none, or none in a unit that is known to apply."""
    entry, unit = catalogue[analyte], scope.units[analyte]
    allowed, errors = entry.allowable_error, []
    if allowed.percent:
        errors.append(abs(level) * allowed.percent / 100)
    if allowed.absolute and (conversion := catalogue.conversion(analyte, entry.unit, unit)):
        errors.append(allowed.absolute * conversion[0])
    return max(errors, default=0) or np.nan
