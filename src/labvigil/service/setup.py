"""Taking a model, settings and a code list into the store, when the service starts."""

from labvigil.formats.feed import Test
from labvigil.model import Model
from labvigil.results.settings import Settings
from labvigil.service import patients
from labvigil.service.configuration import Configurations, use_model, use_settings
from labvigil.service.filing import regrouped, resettle
from labvigil.service.store import Database


def set_up(
    database: Database, who: str, settings: Settings | None, codes: dict[str, Test] | None, model: Model | None = None
) -> None:
    """A model is taken only if none is in service. Merges that settings now name, or no longer name, are redone."""
    known = Configurations()
    with database.turn() as turn:
        before = known.numbered(turn.connection, turn.configuration)
        use_settings(turn, who, settings, codes)
        if model and not before.models:
            use_model(turn, who, model)
        after, usage = known.current(turn.connection), known.changeable(turn)
        if ids := set(before.settings.unmerged_patients) ^ set(after.settings.unmerged_patients):
            resettle(turn, regrouped(turn, patients.regroup(turn, ids, after.settings)), after, usage)
