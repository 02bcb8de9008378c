"""The report of a screening: what was read and checked, then the flagged draws by risk."""

from collections import Counter
from typing import Any

import polars as pl

from labvigil.formats import Reading
from labvigil.model import PROBABILITIES, Screening
from labvigil.reports._html import render
from labvigil.reports.evidence import CAUSES, in_context, series_of
from labvigil.results.catalogue import Catalogue
from labvigil.results.table import BY_RULE

CHARTED_DRAWS = 200
_ROWS_SHOWN = 6


def screening_report(reading: Reading, screening: Screening, catalogue: Catalogue) -> str:
    findings, tally, status = screening.rows.lazy(), screening.tally, pl.col("status")
    draws = _flagged_draws(findings.filter(status="flagged").collect())
    _add_evidence(draws[:CHARTED_DRAWS], reading.parts.rows, screening.details, catalogue)
    checked = {name: int(tally[name].sum()) for name in screening.policies}

    def counts(by: str, *conditions: pl.Expr) -> pl.DataFrame:
        return tally.filter(pl.col(by).is_not_null(), *conditions).group_by(by).agg(pl.sum("count"))

    return render(
        "screening.html",
        reading=reading,
        screening=screening,
        counts=dict.fromkeys(("flagged", "passed", "not_checked"), 0) | dict(counts("status").rows()),
        unchecked=counts("why").with_columns(pl.col("why") + ".").sort("count", "why", descending=True).rows(),
        checked=checked,
        by_cause=Counter(draw["cause"] for draw in draws).most_common(),
        spoilt=counts("cause", status != "flagged").sort("cause").rows(),
        expected_false=round(sum(screening.policies[name].budget * count / 1000 for name, count in checked.items())),
        earlier=findings.filter(status="passed", likelier_culprit="earlier").collect().rows(named=True),
        draws=draws,
        charted=CHARTED_DRAWS,
        rows_shown=_ROWS_SHOWN,
        causes=CAUSES,
    )


def _flagged_draws(flagged: pl.DataFrame) -> list[dict[str, Any]]:
    """One case per draw, led by its worst tube. Critical results come first, then the likeliest errors."""
    tubes = flagged.with_columns(risk=pl.when(~pl.col("cause").is_in(BY_RULE)).then(pl.max_horizontal(PROBABILITIES)))
    tubes = tubes.sort(pl.col("critical").is_null(), -pl.col("risk"), "specimen_id", nulls_last=True)
    draws: dict[tuple[Any, Any], dict[str, Any]] = {}
    for tube in tubes.iter_rows(named=True):
        draws.setdefault((tube["patient_id"], tube["collected_at"]), tube | {"tubes": []})["tubes"].append(tube)
    return list(draws.values())


def _add_evidence(draws: list[dict[str, Any]], rows: pl.LazyFrame, details: pl.DataFrame, catalogue: Catalogue) -> None:
    """Give each tube its results against their ranges, and its partner's beside them."""
    tubes = {tube["specimen_id"]: tube for draw in draws for tube in draw["tubes"]}
    series = series_of(rows.filter(pl.col("patient_id").is_in([draw["patient_id"] for draw in draws])).collect())
    partners = rows.filter(
        pl.col("specimen_id").is_in([t["partner_specimen_id"] or "" for t in tubes.values()])
    ).collect()
    owners = dict(partners.select("specimen_id", "patient_id").rows())
    theirs = {(s, a): v for s, a, v in partners.select("specimen_id", "analyte", "value").rows()}
    ranges = details.filter(pl.col("specimen_id").is_in(list(tubes))).rows_by_key("specimen_id", named=True)
    for name, tube in tubes.items():
        partner, own = (
            tube["partner_specimen_id"],
            in_context(name, tube["patient_id"], ranges.get(name, []), series, catalogue),
        )
        tube["results"] = [result | {"partner": theirs.get((partner, result["analyte"]))} for result in own]
        tube["partner_patient"] = owners.get(partner)
