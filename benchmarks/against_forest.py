"""Screening against the published blood-count forest, as pandas and scikit-learn would run it, on the same specimens.

Both start from a results table in memory and a trained model. The forest pairs each blood count with the patient's last
and scores the changes. Labvigil also reads the table, runs every check, explains each flag and looks for partners.
"""

import argparse
import time

import numpy as np
import polars as pl

import labvigil
from labvigil.model import screen_with
from labvigil.results.settings import Settings
from labvigil.results.table import CONTEXT
from labvigil.simulation.hospital import simulate_hospital
from labvigil.studies.cbc_forest._forest import paper_forest
from labvigil.studies.cbc_forest._published import JOINING


def blood_counts(specimens, seed):
    results = simulate_hospital(specimens, seed=seed).results
    return results.filter(pl.col("analyte").is_in(JOINING))


def in_pandas(results):
    import pandas as pd

    return pd.DataFrame(
        results.select("patient_id", "specimen_id", "collected_at", "analyte", "value").to_dict(as_series=False)
    )


def counts_of(table):
    return table.pivot(index=["patient_id", "collected_at", "specimen_id"], columns="analyte", values="value")[
        list(JOINING)
    ].sort_index()


def changes_of(counts):
    return counts.groupby(level="patient_id").diff().dropna()


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--specimens", type=int, default=200_000, help="of all kinds, of which the blood counts are used"
    )
    args = parser.parse_args()
    past, now = blood_counts(40_000, 1), blood_counts(args.specimens, 2)
    model, counts = labvigil.train(past), counts_of(in_pandas(past))
    right = changes_of(counts)
    wrong = right - counts.loc[right.index] + counts.sample(len(right), random_state=0).to_numpy()
    forest = paper_forest(0, -1).fit(np.vstack([right, wrong]), np.repeat([False, True], len(right)))

    def by_forest(table):
        return forest.predict_proba(changes_of(counts_of(table)).to_numpy())

    count = now["specimen_id"].n_unique()
    theirs, ours = seconds(by_forest, in_pandas(now)), seconds(lambda: labvigil.screen(now, model=model))
    print(f"{count:,} blood counts: the forest {theirs:.2f} s, Labvigil {ours:.2f} s, ratio {theirs / ours:.2f}")

    forest.set_params(n_jobs=1)
    histories = now.filter(pl.col("collected_at").n_unique().over("patient_id") > 1).partition_by("patient_id")[:300]
    settings, context = Settings(real_dates=False), CONTEXT.to_frame()
    times = np.array(
        [
            (
                seconds(by_forest, in_pandas(one)),
                seconds(screen_with, model, one, context, settings, one["specimen_id"].tail(1), {}),
            )
            for one in histories
        ]
    )
    theirs, ours = 1000 * np.median(times, 0)
    print(f"One, with its history: the forest {theirs:.1f} ms, Labvigil {ours:.1f} ms, ratio {theirs / ours:.2f}")
