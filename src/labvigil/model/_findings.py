"""The tables that screening gives, in the laboratory's own names and units."""

import polars as pl

from labvigil.results.catalogue import Catalogue
from labvigil.results.table import conform

PROBABILITIES = ("wrong_blood", "contamination", "sample_type")
CRITICAL_ACTION = "Phone now as unconfirmed, and redraw."
FINDINGS = pl.Schema(
    {
        "specimen_id": pl.String(),
        "patient_id": pl.String(),
        "collected_at": pl.Datetime("us"),
        **dict.fromkeys(("model_id", "status", "cause", "reason"), pl.String()),
        **dict.fromkeys(PROBABILITIES, pl.Float64()),
        **dict.fromkeys(
            ("action", "critical", "ward", "likelier_culprit", "earlier_specimen_id", "partner_specimen_id"),
            pl.String(),
        ),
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


def findings_table(
    specimens: pl.DataFrame, verdicts: pl.DataFrame, results: pl.DataFrame, catalogue: Catalogue
) -> pl.DataFrame:
    """Every specimen, with its verdict if it has one, or else its `unchecked` reason."""
    joined = specimens.join(verdicts, on="specimen_id", how="left", maintain_order="left")
    table = conform(joined, FINDINGS).with_columns(joined["unchecked"])
    flagged, checked = pl.col("cause").is_not_null(), pl.any_horizontal(pl.col(PROBABILITIES).is_not_null())
    suspect = results.join(table.filter(flagged), on="specimen_id", how="semi", maintain_order="left")
    table = table.update(_critical(suspect, catalogue), on="specimen_id")
    after_a_wrong_one = pl.when(pl.col("likelier_culprit") == "earlier").then(
        pl.format("Differs from the earlier tube, {}, which is the suspect.", "earlier_specimen_id")
    )
    return table.with_columns(
        pl.when(flagged | (pl.col("likelier_culprit") == "earlier")).then(
            pl.col("likelier_culprit", "earlier_specimen_id")
        ),
        status=pl.when(flagged)
        .then(pl.lit("flagged"))
        .when(checked)
        .then(pl.lit("passed"))
        .otherwise(pl.lit("not_checked")),
        reason=pl.when(flagged).then("reason").when(checked).then(after_a_wrong_one).otherwise("unchecked"),
        action=pl.when(pl.col("critical").is_not_null())
        .then(pl.format(f"{CRITICAL_ACTION} {{}}", pl.col("action").replace_strict(_BESIDE_A_REDRAW, default="action")))
        .otherwise("action"),
    ).drop("unchecked")


_BESIDE_A_REDRAW = {
    "Redraw and confirm identity.": "Confirm identity.",
    "Check the tube, and redraw.": "Check the tube.",
}


def _critical(results: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """`specimen_id`, and its `critical` results in words. Without a unit, a result cannot be held against a limit."""
    entries = {name: catalogue[name] for name in results["analyte"].unique()}
    analyte = pl.col("analyte")
    below, above = (
        analyte.replace_strict(
            {name: getattr(entry.critical, side) for name, entry in entries.items()},
            return_dtype=pl.Float64,
            default=None,
        )
        for side in ("below", "above")
    )
    results = results.filter(
        pl.col("unit").is_not_null()
        | analyte.is_in([n for n, e in entries.items() if e.unit in (None, "pH", "ratio", "mEq/L") and e.charge != 2])
    )
    level = catalogue.converted(results, {name: entry.unit for name, entry in entries.items()})["value"]
    words = pl.concat_str(
        analyte.replace_strict({name: catalogue.label(name) for name in entries}, return_dtype=pl.String, default=None),
        pl.col("comparator").fill_null("") + pl.col("value").round_sig_figs(4).cast(pl.String).str.strip_suffix(".0"),
        separator=" ",
    )
    return results.filter((below > level) | (above < level)).group_by("specimen_id").agg(critical=words.str.join(", "))


def as_reported(
    ranges: pl.DataFrame, results: pl.DataFrame, aligned: pl.DataFrame, catalogue: Catalogue
) -> pl.DataFrame:
    """Expected ranges, which are in the model's units, beside the results as they were read."""
    reported = results[ranges["row"]]
    units, modelled = dict(reported.select(ranges["analyte"], "unit").unique().rows()), aligned[ranges["row"]]
    limits = (
        catalogue.converted(modelled.with_columns(value=ranges[c]), units)["value"].alias(c)
        for c in ("expected", "low", "high")
    )
    return conform(reported.with_columns(*limits, ranges["part"]), DETAILS)
