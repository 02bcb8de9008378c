"""The cohort, its two sites, and one analyte as the study sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest

from labvigil.drift.allowable import allowable_error
from labvigil.formats import Source
from labvigil.results.errors import InputError
from labvigil.results.scope import Scope
from labvigil.results.table import hours
from labvigil.studies.delta_qc._streams import BIASED, BIASES, ONSET, UNBIASED, Realism, Stream, View, tukey_fences
from labvigil.studies.report import Report
from labvigil.studies.request import Request

PAPERS_ANALYTES = ("rdw", "hemoglobin", "platelets", "lymphocytes", "lymphocytes_percent", "mch", "mchc")
_STAND_INS = ("hematocrit", "wbc", "mcv", "rbc")
_AGES = (14, 60)
_TRAINING_SHARE, _TEST_SHARE = 10 / 12, 1 / 3
_USUAL_COUNT = 2  # of analytes
_FEWEST_PAIRS = UNBIASED + BIASED  # at each site


@dataclass(frozen=True)
class Subject:
    analyte: str
    allowable: float  # at the first site's mean, in its unit
    fences: tuple[float, float]
    first_site: Stream
    test: Stream
    realism: Realism
    seed: int
    winsorise: bool = False  # an isolated delta is brought in to the usual range, not left out

    @cached_property
    def training(self) -> Stream:
        return self.first_site.split(_TRAINING_SHARE)[0]

    @cached_property
    def validation(self) -> Stream:
        return self.first_site.split(_TRAINING_SHARE)[1]

    def whole(self, stream: Stream, multiple: float = 0) -> View:
        return stream.whole(multiple * self.allowable, self.realism).fenced(*self.fences)

    def days(self, stream: Stream) -> list[View]:
        """For each of BIASES, a row for each day."""
        places = stream.days()
        return [stream.view(places, n * self.allowable, self.realism, ONSET).fenced(*self.fences) for n in BIASES]

    @cached_property
    def _isolation(self) -> IsolationForest:
        view = self.whole(self.training)
        deltas = view.seen - view.seen_earlier
        return IsolationForest(random_state=self.seed).fit(deltas[~np.isnan(deltas), None])

    @cached_property
    def _usual_range(self) -> np.ndarray:
        return np.nanquantile(replace(self, winsorise=False).isolated(self.whole(self.training)), [0, 1])

    def isolated(self, view: View) -> np.ndarray:
        """The deltas, with NaN for those that Isolation Forest takes out."""
        if self.winsorise:
            return (view.value - view.earlier).round(9).clip(*self._usual_range)
        seen = (view.seen - view.seen_earlier).round(9)
        distinct, place = np.unique(np.nan_to_num(seen), return_inverse=True)
        usual = self._isolation.predict(distinct[:, None])[place] > 0
        return np.where(usual & ~np.isnan(seen), (view.value - view.earlier).round(9), np.nan)


@dataclass(frozen=True)
class Sites:
    """The cohort's results at the site that trains and at the one that tests, in time order and the same units."""

    first: pl.DataFrame
    second: pl.DataFrame
    request: Request

    @classmethod
    def of(cls, request: Request, test_site: Source | Sequence[Source] | None, report: Report) -> Sites:
        first = request.results
        if test_site is None:
            patients = first["patient_id"].unique().sort()
            held = patients.filter(request.rng(0).permutation(len(patients)) < _TEST_SHARE * len(patients)).implode()
            first, second = (first.filter(pl.col("patient_id").is_in(held) == side) for side in (False, True))
            report.notes.append("No --test-site was given, so a random third of the patients stand in for one.")
        else:
            second = request.read(test_site if isinstance(test_site, list | tuple) else [test_site]).results
            units = dict(first.group_by("analyte").agg(pl.max("unit")).rows())
            second = request.settings.catalogue.converted(second, units).drop_nulls("value")
        if first["age"].null_count() or second["age"].null_count():
            report.notes.append("Patients of unknown age were kept.")
        of_age = pl.col("age").floor().is_between(*_AGES).fill_null(True)
        # The paper's site is one analyser.
        first, second = (
            site.filter(of_age).with_columns(analyser=pl.lit(None, pl.String)).sort(hours(), "specimen_id", "analyte")
            for site in (first, second)
        )
        return cls(first, second, request)

    @cached_property
    def _scope(self) -> Scope:
        return Scope.of(self.first)

    def subject(self, analyte: str, realism: Realism) -> Subject:
        """As published, only pairs within Tukey's fences count. A deployed method meets every result."""
        label, values = self.request.label(analyte), self.first.filter(analyte=analyte)["value"].to_numpy()
        fences = tukey_fences(values) if len(values) else (0, 0)
        paired = [Stream.of(site, analyte, fences) for site in (self.first, self.second)]
        if min(map(len, paired)) < _FEWEST_PAIRS or analyte not in self._scope.units or fences[0] == fences[1]:
            raise InputError(
                f"{label} has too few varied pairs of results from patients aged 14 to 60: {len(paired[0]):,} to train "
                f"and {len(paired[1]):,} to test, where a virtual day needs {_FEWEST_PAIRS:,}."
            )
        allowable = allowable_error(analyte, values.mean(), self._scope, self.request.settings.catalogue)
        if np.isnan(allowable):
            raise InputError(f"{label} has no allowable error. Give one in settings, under [analytes].")
        streams = [Stream.of(s, analyte) for s in (self.first, self.second)] if realism.persistent else paired
        return Subject(analyte, allowable, fences, streams[0], streams[1], realism, self.request.seed)

    def analytes(self, report: Report) -> list[str]:
        """Those of the paper's seven that can be studied; and others, blood counts first, if they are under two."""
        counts = self.first["analyte"].value_counts().sort("count", "analyte", descending=True)["analyte"]
        usable: list[str] = []
        obstacles = []
        for analyte in dict.fromkeys([*(a for a in (*PAPERS_ANALYTES, *_STAND_INS) if a in counts), *counts]):
            if len(usable) >= _USUAL_COUNT and not (self.request.full and analyte in PAPERS_ANALYTES):
                break
            try:
                usable.append(self.subject(analyte, Realism()).analyte)
            except InputError as why:
                obstacles.append(str(why))
        if not usable:
            why_not = obstacles[0] if obstacles else "No patient is aged 14 to 60."
            raise InputError(f"No analyte suits the delta-qc study. {why_not}")
        report.notes += obstacles[: len(PAPERS_ANALYTES)]
        if others := [self.request.label(analyte) for analyte in usable if analyte not in PAPERS_ANALYTES]:
            report.notes.append(f"Standing in for analytes of the paper's that are lacking: {', '.join(others)}.")
        elif not self.request.full:
            report.notes.append(
                "Two analytes at most were studied. --full takes all of the paper's seven that are there."
            )
        return usable
