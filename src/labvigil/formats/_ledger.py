"""The account of a reading: every row is either used or counted under a reason."""

from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import Self

import polars as pl

from labvigil.results.errors import InputError
from labvigil.results.parts import Parts
from labvigil.results.shelf import loaded
from labvigil.results.table import CONTEXT
from labvigil.results.wording import listed

_MOSTLY_DISCARDED_FROM = 5  # results


@dataclass(frozen=True)
class SheetRead:
    name: str
    layout: str
    entries: int  # rows of a long table; filled cells of a wide one
    columns: dict[str, str]  # role to header
    unused: list[str]


@dataclass(frozen=True)
class Census:
    """Of the results that are used."""

    results: int
    specimens: int
    patients: int
    analytes: frozenset[str]
    days: frozenset[date]
    period: tuple[datetime, ...]  # the first and the last collection, if any

    @classmethod
    def of(cls, results: pl.DataFrame) -> Self:
        times, ids = (
            results["collected_at"].unique().sort(),
            (results[c].n_unique() for c in ("specimen_id", "patient_id")),
        )
        kinds = frozenset(results["analyte"].unique()), frozenset(times.dt.date().unique())
        return cls(results.height, next(ids), next(ids), *kinds, (*times.head(1), *times.tail(1)))

    def __add__(self, other: Census) -> Census:
        """For other patients."""
        counts = self.results + other.results, self.specimens + other.specimens, self.patients + other.patients
        times = sorted(self.period + other.period)
        return Census(*counts, self.analytes | other.analytes, self.days | other.days, (*times[:1], *times[-1:]))


@dataclass(frozen=True)
class Reading:
    """A results table, and what became of everything else in the input."""

    parts: Parts
    census: Census
    sheets: list[SheetRead]
    left_out: pl.DataFrame  # reason, test, count
    notes: list[str]
    merged: dict[str, str]  # retired patient ids, to those that they now go by
    context: pl.DataFrame = field(default_factory=CONTEXT.to_frame)  # that came in messages

    @cached_property
    def results(self) -> pl.DataFrame:
        """All of them at once, in order of collection."""
        return loaded(self.parts.in_order())

    def not_empty(self) -> Self:
        if not self.census.results:
            counts = "; ".join(f"{reason}: {count:,}" for reason, count, _ in self.reasons) or "no cell holds one"
            raise InputError(" ".join([f"{self.sheets[0].name}: no result can be used ({counts}).", *self.notes]))
        return self

    @property
    def reasons(self) -> list[tuple[str, int, list[str]]]:
        """Each reason, with its count and its commonest tests."""
        by_reason = (
            self.left_out.sort("count", "test", descending=[True, False])
            .group_by("reason")
            .agg(pl.sum("count"), pl.col("test").drop_nulls().head(4))
        )
        return by_reason.sort("count", "reason", descending=[True, False]).rows()


def leave_out(condition: pl.Expr, reason: str | pl.Expr) -> pl.Expr:
    """The `left_out` column with one more reason. The first reason given to a row stands."""
    return pl.coalesce("left_out", pl.when(condition).then(pl.lit(reason) if isinstance(reason, str) else reason))


def mostly_discarded(rows: pl.DataFrame, reasons: list[str], known: list[str]) -> list[str]:
    """A note on the tests that have numbers, or should have, but lost most of their results. Rows have a `len`."""
    lost = pl.col("left_out").is_in(reasons).fill_null(False)
    tests = (
        rows.filter(lost | pl.col("left_out").is_null())
        .group_by("analyte")
        .agg(lost=pl.col("len").filter(lost).sum(), all=pl.sum("len"))
        .filter(2 * pl.col("lost") > pl.col("all"))
        .filter(
            pl.col("analyte").is_in(known)
            | ((pl.col("lost") < pl.col("all")) & (pl.col("all") >= _MOSTLY_DISCARDED_FROM))
        )
        .sort("lost", "analyte", descending=[True, False])
    )
    lossy = [f"{name} ({lost:,} of {count:,})" for name, lost, count in tests.rows()]
    return [f"Most results of these tests had no usable number: {listed(lossy)}."] if lossy else []
