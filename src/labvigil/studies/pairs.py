"""Two samples under one patient's label, the second of which may hold another's blood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from labvigil.metrics import ppv
from labvigil.model import Model
from labvigil.results.groups import changes, opener
from labvigil.results.table import TREATMENTS, hours
from labvigil.studies.own_check import own_scores
from labvigil.studies.request import Request

PREVALENCE = 0.005  # of wrong blood, at which both papers on pairs give a PPV
OWN_VIEWS = {"Labvigil, the pair alone": 0, "Labvigil, with history": 5}  # the samples that it sees before the pair
_ON_THE_LABEL = ["patient_id", "collected_at", "utc_offset", "ward", "sex", "age"]
_CASES_AT_ONCE = 20_000


def ppv_in_use(sensitivity: float, specificity: float) -> float:
    """At PREVALENCE. NaN without one false alert, since the test is then too small to tell 30% from 100%."""
    return float(ppv(sensitivity, specificity, PREVALENCE)) if specificity < 1 else np.nan


@dataclass(frozen=True)
class Samples:
    """`labels` has a row for each sample, by patient and then time. `results` names that row in `sample`."""

    labels: pl.DataFrame
    results: pl.DataFrame

    @classmethod
    def of(cls, results: pl.DataFrame, by: str) -> Samples:
        """A sample is a patient's results that share `by`."""
        keys = ["patient_id", by]
        labels = results.unique(keys, keep="first").select(*dict.fromkeys([*_ON_THE_LABEL, by]), hours=hours())
        labels = labels.sort("patient_id", "hours", by).with_row_index("sample")
        return cls(labels, results.join(labels.select(*keys, "sample"), on=keys, maintain_order="left"))

    @cached_property
    def patient(self) -> np.ndarray:
        return np.cumsum(changes(self.labels["patient_id"].rank("dense").to_numpy())) - 1

    @cached_property
    def hours(self) -> np.ndarray:
        return self.labels["hours"].to_numpy()

    def values(self, analytes: list[str]) -> np.ndarray:
        """A row for each sample and a column for each analyte, NaN where it was not measured."""
        some = self.results.filter(pl.col("analyte").is_in(analytes))
        table = np.full((self.labels.height, len(analytes)), np.nan)
        table[some["sample"], some["analyte"].cast(pl.Enum(analytes)).to_physical()] = some["value"]
        return table

    def results_of(self, chosen: np.ndarray) -> pl.DataFrame:
        """The results table of the samples that the mask chooses."""
        return self.results.filter(chosen[self.results["sample"]]).drop("sample")


@dataclass(frozen=True)
class Pairs:
    """Rows of `Samples`. The second sample keeps its label and holds the results of `source`."""

    first: np.ndarray
    second: np.ndarray
    source: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: np.ndarray | slice) -> Pairs:
        return Pairs(self.first[chosen], self.second[chosen], self.source[chosen])

    @property
    def wrong(self) -> np.ndarray:
        return self.source != self.second

    @property
    def fewer_kind(self) -> int:
        """How many there are of the wrong or the correct pairs, whichever are fewer."""
        return int(np.bincount(self.wrong, minlength=2).min())

    def side_by_side(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the first sample's values and then those that came under the second's label."""
        return np.hstack([values[self.first], values[self.source]])


def as_patients(samples: Samples, pairs: Pairs, earlier: int = 0) -> pl.DataFrame:
    """Each pair as a patient of its own, after so many `earlier` samples. `judged` marks the second's results."""
    before = pairs.first[:, None] - np.arange(earlier + 1)
    own = before >= opener(changes(samples.patient))[pairs.first, None]
    past = pl.DataFrame({"case": np.nonzero(own)[0], "sample": before[own], "source": before[own], "judged": False})
    now = pl.DataFrame({"case": np.arange(len(pairs)), "sample": pairs.second, "source": pairs.source, "judged": True})
    held = samples.results.drop(_ON_THE_LABEL).rename({"sample": "source"})
    return (
        pl.concat([past, now])
        .join(samples.labels.select("sample", *_ON_THE_LABEL), on="sample", maintain_order="left")
        .join(held, on="source", maintain_order="left_right")
        .with_columns(
            labelled="patient_id",
            patient_id=pl.col("case").cast(pl.String),
            specimen_id=pl.format("{} {} {}", "case", "sample", "specimen_id"),
            resulted_at=pl.lit(None, pl.Datetime("us")),
        )
    )


def own_pair_scores(model: Model | None, samples: Samples, pairs: Pairs, request: Request) -> dict[str, np.ndarray]:
    """Labvigil's probability of wrong blood for each pair's second sample, under each of OWN_VIEWS."""
    if model is None or not len(pairs):
        return {}
    treatments = request.context.filter(pl.col("kind").is_in(TREATMENTS))

    def scores(some: Pairs, earlier: int) -> np.ndarray:
        copies = as_patients(samples, some, earlier)
        names = copies.select("labelled", "patient_id").unique()
        context = treatments.rename({"patient_id": "labelled"}).join(names, on="labelled").select(treatments.columns)
        results = copies.select(samples.results.drop("sample").columns)
        judged = copies.filter("judged").select("case", "specimen_id").unique()
        return own_scores(model, "wrong_blood", results, context, judged, request)

    batches = [pairs[start : start + _CASES_AT_ONCE] for start in range(0, len(pairs), _CASES_AT_ONCE)]
    return {view: np.concatenate([scores(some, earlier) for some in batches]) for view, earlier in OWN_VIEWS.items()}
