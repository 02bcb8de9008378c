"""Haemolysis, icterus and lipaemia, where the laboratory itself has reported them."""

import polars as pl

from labvigil.results.catalogue import Catalogue
from labvigil.results.table import INTERFERENCES


def spoilt_by(results: pl.DataFrame, catalogue: Catalogue) -> pl.Series:
    """For each result, the reported interference that makes it unreliable, or null."""
    analytes, causes = results["analyte"].drop_nulls().unique(), []
    for name in INTERFERENCES:
        index = pl.col(f"{name}_index") >= catalogue.least_index[f"{name}_index"]
        reported = index.fill_null(False) | pl.col("interference").str.contains(name, literal=True).fill_null(False)
        affected = [analyte for analyte in analytes if name in catalogue[analyte].affected_by]
        causes.append(pl.when(reported & pl.col("analyte").is_in(affected)).then(pl.lit(name)))
    return results.select(spoilt_by=pl.coalesce(causes)).to_series()
