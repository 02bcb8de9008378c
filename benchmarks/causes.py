"""Plant swaps and contaminations in real results, and count the causes that the flagged ones are given."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import labvigil
from labvigil.model import screen_with
from labvigil.results.scope import Scope
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT
from labvigil.simulation.planting import contaminated, records_ending_in, swapped

CAUSES = ["wrong_blood", "contamination", "unexplained"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with results.parquet")
    parser.add_argument("--model", type=Path, help="one trained on the first two thirds of the patients to arrive")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cases", type=int, default=1000, help="of each kind, for each seed")
    args = parser.parse_args()
    results, settings = labvigil.convert(args.data / "results.parquet"), Settings()
    arrival = results.group_by("patient_id").agg(pl.min("collected_at")).sort("collected_at", "patient_id")
    late = pl.col("patient_id").is_in(arrival["patient_id"].tail(arrival.height // 3).implode())
    model = labvigil.load_model(args.model) if args.model else labvigil.train(results.filter(~late))
    unseen, scope, rows = results.filter(late), Scope.of(results), []
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        errors = {
            "wrong_blood": swapped(unseen, scope, rng),
            "contamination": contaminated(unseen, scope, settings, rng),
        }
        for planted, altered in errors.items():
            targets = altered["target"].unique().sort().shuffle(seed).head(args.cases)
            table, context = records_ending_in(targets, unseen, CONTEXT.to_frame(), altered)
            found = screen_with(model, table, context, settings, targets).findings
            rows.append(found.with_columns(planted=pl.lit(planted)))
    recorded = screen_with(model, unseen, CONTEXT.to_frame(), settings).findings
    rows.append(recorded.with_columns(planted=pl.lit("nothing")))
    cases = pl.concat(rows).join(unseen.group_by("specimen_id").agg(results=pl.len()), on="specimen_id")
    cases, shares = (
        cases.filter(pl.col("status") != "not_checked"),
        {c: (100 * (pl.col("cause") == c).mean()).round(1) for c in CAUSES},
    )
    for title, some in (
        ("Every tube", True),
        ("One result", pl.col("results") == 1),
        ("Several", pl.col("results") > 1),
    ):
        counts = cases.filter(some).group_by("planted").agg(checked=pl.len(), flagged=pl.count("cause"), **shares)
        print(title, counts.sort("planted"))
