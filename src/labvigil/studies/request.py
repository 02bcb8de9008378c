"""What every study is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from labvigil.formats import Reading, Source, read_results
from labvigil.model import Model
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT


@dataclass(frozen=True, kw_only=True)
class Request:
    inputs: Sequence[Source] | Reading
    codes: Source | None = None
    context: pl.DataFrame = field(default_factory=CONTEXT.to_frame)
    settings: Settings = field(default_factory=Settings)
    model: Model | None = None  # without one, Labvigil learns from the study's own training part
    seed: int = 0
    full: bool = False

    @cached_property
    def reading(self) -> Reading:
        """Read when first asked for, since a survey file is not a results table."""
        return self.inputs if isinstance(self.inputs, Reading) else self.read(self.inputs)

    @property
    def results(self) -> pl.DataFrame:
        return self.reading.results

    def read(self, sources: Sequence[Source]) -> Reading:
        return read_results(sources, self.codes, self.settings).not_empty()

    def label(self, analyte: str) -> str:
        return self.settings.catalogue.label(analyte)

    def rng(self, *purpose: int) -> np.random.Generator:
        """Each purpose has a stream of its own, so that a longer run repeats the shorter one's cases."""
        return np.random.default_rng([self.seed, *purpose])

    def analytes_named(self, names: str | Sequence[str]) -> list[str]:
        """The analytes that a user named, in a list or with commas between, by any name that the catalogue knows."""
        present, found = set(self.results["analyte"].unique()), []
        for name in filter(None, map(str.strip, names.split(",") if isinstance(names, str) else names)):
            analyte = name if name in present else self.settings.catalogue.find(name)
            if analyte is None or analyte not in present:
                raise InputError(f"There are no results of {name!r}. There are: {', '.join(sorted(present)[:60])}.")
            found.append(analyte)
        if not found:
            raise InputError("No analyte was named. Separate their names with commas.")
        return list(dict.fromkeys(found))
