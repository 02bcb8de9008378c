"""Which ids are one patient, and which only look alike."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from labvigil.formats._vocabulary import is_nobody
from labvigil.formats.messages._rows import Patient
from labvigil.results.settings import Settings


def distinct_ids(
    patients: Iterable[Patient], settings: Settings, first: Mapping[str, str] | None = None
) -> dict[Patient, str]:
    """An id stays as it is, so that it matches the exports, unless another authority could have given it out too.

    In a stream nobody is renamed, so there an id stays with the authority that was `first` to use it.
    """
    patients, authorities = set(patients), defaultdict[str, set[str]](set)
    for patient in patients:
        authorities[patient.id] |= {patient.authority} - {""}

    def plain(patient: Patient) -> bool:
        if not patient.authority or patient.id in settings.control_patients or _is_placeholder(patient.id, settings):
            return True
        home = settings.patient_authority or (first or {}).get(patient.id)
        return patient.authority == home if home else len(authorities[patient.id]) == 1

    return {patient: patient.id if plain(patient) else f"{patient.id} ({patient.authority})" for patient in patients}


def survivors(merges: Iterable[tuple[str, str]], settings: Settings) -> dict[str, str]:
    """The id that each retired one now goes by. A merge that is reversed leaves one history, under the latest id."""
    successor: dict[str, str] = {}

    def latest(name: str) -> str:
        passed = []
        while name in successor:
            passed.append(name)
            name = successor[name]
        successor.update(dict.fromkeys(passed, name))
        return name

    for old, new in merges:
        if old == new or any(_is_placeholder(n, settings) or n in settings.unmerged_patients for n in (old, new)):
            continue
        ends = {latest(old), latest(new)}
        # Repeated after the survivor was itself merged, it changes nothing. Reversed, it brings the old id back.
        survivor = new if latest(new) == old else latest(new)
        successor.pop(survivor, None)
        successor.update(dict.fromkeys(ends - {survivor}, survivor))
    return {name: latest(name) for name in list(successor)}


def _is_placeholder(name: str, settings: Settings) -> bool:
    return name in settings.unidentified_patients or is_nobody(name)
