"""The tables that screening gives, in the laboratory's own names and units."""

from functools import cache

import polars as pl

from labvigil.results.catalogue import Catalogue
from labvigil.results.interference import spoilt_by
from labvigil.results.table import conform

PROBABILITIES = ("wrong_blood", "contamination", "sample_type")
FINDINGS = pl.Schema(
    {
        **dict.fromkeys(("specimen_id", "patient_id"), pl.String()),
        "collected_at": pl.Datetime("us"),
        **dict.fromkeys(("model_id", "status", "cause", "reason"), pl.String()),
        **dict.fromkeys(PROBABILITIES, pl.Float64()),
        **dict.fromkeys(("action", "critical", "runner_up", "ward", "unreliable", "fluid"), pl.String()),
        "fluid_share": pl.Float64(),
        **dict.fromkeys(("likelier_culprit", "earlier_specimen_id", "partner_specimen_id"), pl.String()),
    }
)
DETAILS = pl.Schema(
    {
        **dict.fromkeys(("specimen_id", "analyte", "comparator"), pl.String()),
        "value": pl.Float64(),
        "unit": pl.String(),
        **dict.fromkeys(("expected", "low", "high", "part"), pl.Float64()),
    }
)
_WORKING = pl.Schema(FINDINGS | dict.fromkeys(("unchecked", "spoilt_by", "spoilt"), pl.String()))
_CRITICAL_ACTION = "Phone now as unconfirmed, and redraw."
_BESIDE_A_REDRAW = {
    "Redraw and confirm identity.": "Confirm identity.",
    "Check the tube, and redraw.": "Check the tube.",
    "Redraw away from the line.": "Draw away from the line.",
    "Redraw, in the right order of draw.": "Keep the right order of draw.",
}


def findings_table(
    specimens: pl.DataFrame, verdicts: pl.DataFrame, results: pl.DataFrame, catalogue: Catalogue
) -> pl.DataFrame:
    """Every specimen, with its verdict if it has one, or else its `unchecked` reason. `results` are theirs."""
    table = conform(specimens.join(verdicts, on="specimen_id", how="left", maintain_order="left"), _WORKING)
    if (spoiler := spoilt_by(results, catalogue)).count():
        spoilt = results.with_columns(spoiler).drop_nulls("spoilt_by")
        reported = spoilt.group_by("specimen_id").agg(pl.min("spoilt_by"), spoilt=_names(spoilt, catalogue))
        table = table.update(reported, on="specimen_id").update(_critical(spoilt, catalogue), on="specimen_id")
    if table["cause"].count():
        suspect = results.join(table.drop_nulls("cause"), on="specimen_id", how="semi", maintain_order="left")
        table = table.update(_critical(suspect, catalogue), on="specimen_id")
    return table.with_columns(_in_words())[FINDINGS.names()]


@cache
def _in_words() -> list[pl.Expr]:
    # The laboratory already knows of an interference, so that alone raises an alert only with a critical result.
    suspected, critical = pl.col("cause").is_not_null(), pl.col("critical").is_not_null()
    checked, points_back = (
        pl.any_horizontal(pl.col(PROBABILITIES).is_not_null()),
        pl.col("likelier_culprit") == "earlier",
    )
    own_reason = (
        pl.when(suspected)
        .then("reason")
        .when(~checked)
        .then("unchecked")
        .when(pl.col("wrong_blood").is_null())
        .then("Identity was not checked. " + pl.col("unchecked"))
        .when(points_back)
        .then(pl.format("Differs from the earlier tube, {}, which is the suspect.", "earlier_specimen_id"))
    )
    interference = pl.format(
        "{} was reported, which makes these unreliable: {}.", pl.col("spoilt_by").str.to_titlecase(), "spoilt"
    )
    urgent = _joined(" ", pl.lit(_CRITICAL_ACTION), pl.col("action").replace(_BESIDE_A_REDRAW))
    status = pl.when(suspected | critical).then(pl.lit("flagged")).when(checked).then(pl.lit("passed"))
    return [
        pl.when(suspected | points_back).then(pl.col("likelier_culprit", "earlier_specimen_id")),
        status.otherwise(pl.lit("not_checked")).alias("status"),
        pl.coalesce("cause", "spoilt_by"),
        _joined(" ", own_reason, interference).alias("reason"),
        pl.when(critical).then(urgent).otherwise("action").alias("action"),
        _joined(", ", pl.col("unreliable"), pl.col("spoilt")),
    ]


def _joined(separator: str, first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """Null only if both are."""
    return pl.coalesce(first + separator + second, first, second)


def with_unchecked_results(findings: pl.DataFrame, unused: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """A pass names the results that it does not cover. Those that an interference spoilt are named already."""
    if unused.is_empty():
        return findings
    unused = unused.filter(spoilt_by(unused, catalogue).is_null())
    lists = unused.group_by("specimen_id").agg(unused=_names(unused, catalogue))
    sentence = pl.when(status="passed").then(pl.format("Not checked: {}.", "unused"))
    table = findings.join(lists, on="specimen_id", how="left", maintain_order="left")
    return table.with_columns(_joined(" ", pl.col("reason"), sentence)).drop("unused")


def _names(results: pl.DataFrame, catalogue: Catalogue) -> pl.Expr:
    labels = pl.col("analyte").replace_strict(_labels(results, catalogue), return_dtype=pl.String, default=None)
    return labels.str.join(", ")


def _labels(results: pl.DataFrame, catalogue: Catalogue) -> dict[str, str]:
    return {name: catalogue.label(name) for name in results["analyte"].unique()}


def _critical(results: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """`specimen_id`, and its `critical` results in words."""
    labels, analyte = _labels(results, catalogue), pl.col("analyte")
    below, above = (
        analyte.replace_strict(
            {n: getattr(catalogue[n].critical, side) for n in labels}, return_dtype=pl.Float64, default=None
        )
        for side in ("below", "above")
    )
    # A result without a unit can be held against a limit only where all its usual units agree.
    results = results.filter(
        pl.col("unit").is_not_null() | analyte.is_in([n for n in labels if not catalogue[n].other_units])
    )
    level = catalogue.converted(results, {name: catalogue[name].unit for name in labels})["value"]
    words = pl.concat_str(
        analyte.replace_strict(labels, return_dtype=pl.String, default=None),
        pl.col("comparator").fill_null("") + pl.col("value").round_sig_figs(4).cast(pl.String).str.strip_suffix(".0"),
        separator=" ",
    )
    return results.filter((below > level) | (above < level)).group_by("specimen_id").agg(critical=words.str.join(", "))


def as_reported(
    ranges: pl.DataFrame, results: pl.DataFrame, aligned: pl.DataFrame, catalogue: Catalogue
) -> pl.DataFrame:
    """Expected ranges, which are in the model's units, beside the results as they were read."""
    reported, modelled = results[ranges["row"]], aligned[ranges["row"]]
    units = dict(reported.select(ranges["analyte"], "unit").unique().rows())
    ceiling = pl.when(pl.col("unit") == "%", pl.col("value") <= 100).then(100.0).otherwise(float("inf"))
    limits = (
        pl.min_horizontal(catalogue.converted(modelled.with_columns(value=ranges[c]), units)["value"], ceiling).alias(c)
        for c in ("expected", "low", "high")
    )
    return conform(reported.with_columns(*limits, ranges["part"]), DETAILS)
