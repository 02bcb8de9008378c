"""Each specimen keeps one id of its own, though the laboratory may use its id again or for two patients."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import Any

import sqlalchemy as sa

from labvigil.formats.feed import SAME_SPECIMEN_HOURS
from labvigil.service.store.histories import Specimen, specimens_by

_MOMENT = 1e-6  # hours


def with_own_ids(
    connection: sa.Connection, new: list[dict[str, Any]], standing: Iterable[Specimen], *, merged: bool
) -> list[tuple[dict[str, Any], Specimen | None]]:
    """Each new specimen, with the standing one that it succeeds and whose id it takes. The others get an unused id.

    It succeeds one of the same draw; or one whose time it corrects; or, if patients may have been `merged`, one that
    another patient had at that time.
    """
    free, taken = defaultdict[str, list[Specimen]](list), set[str]()
    for old in standing:
        free[old.given_id].append(old)
        taken.add(old.specimen_id)
    before: list[Specimen | None] = [None] * len(new)
    for same_patient, within in [(True, _MOMENT), (True, SAME_SPECIMEN_HOURS), *[(False, _MOMENT)] * merged]:
        for place, specimen in enumerate(new):
            if before[place] is None and (candidates := free.get(specimen["given_id"])):
                near = (old for old in candidates if abs(old.hours - specimen["hours"]) <= within)
                if found := next((o for o in near if same_patient == (o.patient_id == specimen["patient_id"])), None):
                    before[place] = found
                    candidates.remove(found)

    def is_free(name: str) -> bool:  # a laboratory's own ids may have a # in them too
        return name not in taken and not ("#" in name and specimens_by(connection, "specimen_id", [name]))

    for specimen, earlier in zip(new, before, strict=True):
        given = specimen["given_id"]
        names = chain([specimen.get("specimen_id", given), given], (f"{given}#{n}" for n in count(2)))
        specimen["specimen_id"] = earlier.specimen_id if earlier else next(filter(is_free, names))
        taken.add(specimen["specimen_id"])
    return list(zip(new, before, strict=True))
