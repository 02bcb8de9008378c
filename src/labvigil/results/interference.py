"""Haemolysis, icterus and lipaemia, where the laboratory itself has reported them."""

import polars as pl

from labvigil.results.catalogue import Catalogue
from labvigil.results.table import INTERFERENCES


def spoilt_by(results: pl.DataFrame, catalogue: Catalogue) -> pl.Series:
    """For each result, the reported interference that makes it unreliable, or null."""
    causes = []
    for name in INTERFERENCES:
        column, least = results[f"{name}_index"], catalogue.least_index[f"{name}_index"]
        if not results["interference"].count() and (column.max() or 0) < least:
            continue
        analytes, index = results["analyte"].drop_nulls().unique(), pl.col(column.name) >= least
        reported = index.fill_null(False) | pl.col("interference").str.contains(name, literal=True).fill_null(False)
        affected = [analyte for analyte in analytes if name in catalogue[analyte].affected_by]
        causes.append(pl.when(reported & pl.col("analyte").is_in(affected)).then(pl.lit(name)))
    if not causes:
        return pl.Series("spoilt_by", [None], pl.String).new_from_index(0, results.height)
    return results.select(spoilt_by=pl.coalesce(causes)).to_series()
