"""Yield, by month of collection: what was checked, what was flagged against the budget, and what was confirmed."""

from collections import Counter, defaultdict
from typing import Any

import polars as pl
import sqlalchemy as sa
from fastapi import APIRouter, Response

from labvigil.service.cases import CLOSED, JOINED, WITHDRAWN
from labvigil.service.records import outcomes_table
from labvigil.service.store.schema import cases, tallies
from labvigil.service.verdict import ERRORS, TRUE_CHANGE, UNRESOLVED
from labvigil.service.web.visits import Reviewer

router = APIRouter(prefix="/yield")
_MONTHS = 13
_CASES = pl.Schema(
    {**dict.fromkeys(("month", "cause", "ward", "state", "outcome"), pl.String), "minutes_open": pl.Float64}
)
_OUTCOME = pl.col("outcome")
_FIGURES = {
    "cases": pl.len(),
    "open": (pl.col("state") != CLOSED).sum(),
    "confirmed": _OUTCOME.is_in(list(ERRORS)).sum(),
    "true_changes": (_OUTCOME == TRUE_CHANGE).sum(),
    "unresolved": (_OUTCOME == UNRESOLVED).sum(),
    "withdrawn": (_OUTCOME == WITHDRAWN).sum(),
    "minutes": pl.col("minutes_open").filter(_OUTCOME != WITHDRAWN).median(),
}


def _by(table: pl.DataFrame, key: str) -> dict[str | None, dict[str, Any]]:
    grouped = table.group_by(key).agg(**_FIGURES).sort("cases", key, descending=[True, False])
    return {row[key]: row for row in grouped.iter_rows(named=True)}


@router.get("")
def yield_page(visit: Reviewer, month: str = "") -> Response:
    counts = defaultdict[str, Counter[str]](Counter)
    with visit.service.database.reading() as connection:
        for row in connection.execute(tallies.select()):
            counts[row.month][row.what] = row._mapping["count"]
        known = sorted((name for name, own in counts.items() if own.total()), reverse=True)
        month = month if month in known else "".join(known[:1])
        start = known.index(month) // _MONTHS * _MONTHS if known else 0
        months = known[start : start + _MONTHS]
        query = sa.select(*(cases.c[name] for name in _CASES)).where(cases.c.month.in_(months), cases.c.state != JOINED)
        table = pl.DataFrame(list(map(tuple, connection.execute(query))), _CASES, orient="row")
        manifest = visit.service.known.model(connection, visit.configuration).manifest
    budgets = manifest.budgets(visit.configuration.settings)
    own = table.filter(month=month)
    return visit.page(
        "yield.html",
        months=months,
        month=month,
        earlier=known[start + _MONTHS : start + _MONTHS + 1],
        counts=counts,
        budgets=budgets,
        allowed={name: sum(counts[name][check] * rate / 1000 for check, rate in budgets.items()) for name in months},
        by_month=_by(table, "month"),
        by_cause=_by(own, "cause"),
        by_ward=_by(own, "ward"),
    )


@router.get("/confirmed.csv")
def confirmed(visit: Reviewer) -> Response:
    return visit.download(outcomes_table(visit.service.database), "confirmed.csv", "the confirmed errors")
