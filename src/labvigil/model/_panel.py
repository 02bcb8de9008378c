"""The models of one run, each of which screens its own patients. They are told apart by their place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from labvigil.expectation.ensemble import Outlook
from labvigil.model._model import Model
from labvigil.model._screening import Screening, screen_with
from labvigil.results.settings import Settings


@dataclass(frozen=True)
class Panel:
    models: list[tuple[Model, pl.Expr]]  # each with the patients that it screens
    doubts: list[dict[str, str]]  # each one's, of unstated units
    settings: Settings

    def screenings(
        self,
        results: pl.DataFrame,
        context: pl.DataFrame,
        chosen: pl.DataFrame | None = None,
        search: Callable[[int, Outlook, pl.DataFrame], dict[str, str]] | None = None,
    ) -> list[Screening]:
        """Of the specimens that have `chosen` results, or of all. The search is first given the model's place."""
        everything, runs = chosen is None and len(self.models) == 1, []
        for place, ((model, theirs), doubted) in enumerate(zip(self.models, self.doubts, strict=True)):
            own = None if everything else (results if chosen is None else chosen).filter(theirs)["specimen_id"].unique()
            own_search = partial(search, place) if search else None
            runs.append(screen_with(model, results, context, self.settings, own, doubted, own_search))
        return runs

    def outlook(self, place: int, results: pl.DataFrame, context: pl.DataFrame) -> Outlook:
        model, _ = self.models[place]
        aligned, _ = model.manifest.scope.aligned(results, self.settings.catalogue, self.doubts[place])
        return model.expectation.on(aligned, context)
