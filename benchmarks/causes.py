"""Plant swaps and contaminations in real results, and count the causes that the flagged ones are given."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from planting import contaminated, split, swapped, with_one_error_each

import labvigil

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with results.parquet")
    parser.add_argument("--model", type=Path, help="one trained on the first two thirds of the patients to arrive")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    past, unseen = split(labvigil.convert(args.data / "results.parquet"))
    model = labvigil.load_model(args.model) if args.model else labvigil.train(past)
    rows = []
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        for planted, error in {"wrong_blood": swapped, "contamination": contaminated}.items():
            table, targets = with_one_error_each(unseen, error(unseen, rng), 1500, rng)
            found = labvigil.screen(table, model=model).filter(pl.col("specimen_id").is_in(targets.implode()))
            rows.append(found.filter(status="flagged").select("cause", planted=pl.lit(planted)))
    counts = pl.concat(rows).group_by("planted", "cause").len()
    shares = counts.with_columns(percent=(100 * pl.col("len") / pl.sum("len").over("planted")).round(1))
    print(shares.sort("planted", "cause"))
