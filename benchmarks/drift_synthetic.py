"""False alarms, reruns, bias intervals, blame and speed on the synthetic hospital. Every figure is simulated."""

import argparse
import time
from collections import Counter
from datetime import timedelta

import numpy as np
import polars as pl

import labvigil
from labvigil.drift.limits import episodes
from labvigil.drift.watch import DAYS_A_MONTH
from labvigil.simulation.bias import with_bias
from labvigil.simulation.hospital import simulate_hospital

# One allowable error, as (absolute, relative).
SHIFTS = {
    "chemistry 1": {"sodium": (4, 0), "potassium": (0.3, 0), "chloride": (0, 0.05), "calcium": (1, 0)},
    "chemistry 2": {"creatinine": (0.2, 0), "urea_nitrogen": (2, 0), "glucose": (0, 0.08), "albumin": (0, 0.08)},
    "blood count 1": {"hemoglobin": (0, 0.04), "rbc": (0, 0.04), "wbc": (0, 0.1), "platelets": (0, 0.25)},
}
SPECIMENS_A_MONTH, DAYS_BIASED = 18_263, 4


def false_alarms(model, months):
    """Each run is half a year of other patients."""
    counts, days, results, seconds = Counter(), 0, 0, 0.0
    for seed in range(round(months / 6)):
        hospital = simulate_hospital(6 * SPECIMENS_A_MONTH, seed=200 + seed)
        start = time.perf_counter()
        run = labvigil.survey(hospital.results, model=model, context=hospital.context)
        seconds, results = seconds + time.perf_counter() - start, results + run.signals.height
        days += run.signals["collected_at"].dt.date().n_unique()
        for rate in (2, 10):
            points = model.watch.signals(run.points, rate)
            counts[rate] += len(episodes(points["stream"].to_numpy(), points["signal"].to_numpy())[0])
    for rate, count in counts.items():
        print(f"set for {rate} false alarms a month: {count}, against {rate * days / DAYS_A_MONTH:.0f} stated")
    print(f"{results / seconds:,.0f} results a second, over {results:,}")


def shifts(model, runs):
    """Each run has a four-day shift on each of three analysers, one after another."""
    rows, others, rng = [], 0, np.random.default_rng(0)
    for seed in range(runs):
        results = clean = simulate_hospital(SPECIMENS_A_MONTH, seed=300 + seed).results
        planted = []
        for turn, (analyser, sizes) in enumerate(SHIFTS.items()):
            analyte, sign = list(sizes)[seed % 4], (-1) ** (seed // 4 + turn)
            start = clean["collected_at"].min() + timedelta(days=3 + 8 * turn + 3 * rng.random())
            absolute, relative = np.multiply(sizes[analyte], sign)
            end = start + timedelta(days=DAYS_BIASED)
            results = with_bias(
                results, analyte, start, end=end, analyser=analyser, absolute=absolute, relative=relative, seed=seed
            )
            planted.append((analyser, analyte, start, end, absolute, relative, results.filter("biased")))
        run = labvigil.survey(results.drop("biased"), model=model)
        others += run.alarms.filter(pl.col("follows").is_null()).height
        for analyser, analyte, start, end, absolute, relative, biased in planted:
            raised = pl.col("raised_at").is_between(start, end)
            own = run.alarms.filter(raised, analyser=analyser, analyte=analyte)
            if own.is_empty():
                rows.append({"analyte": analyte, "caught": False})
                continue
            alarm, others = own.row(0, named=True), others - own.height
            listed = run.reruns.filter(alarm_id=alarm["alarm_id"])["specimen_id"].implode()
            before = biased.filter(pl.col("collected_at") <= alarm["raised_at"])["specimen_id"]
            truth = absolute + relative * alarm["level"]
            rows.append(
                {
                    "analyte": analyte,
                    "caught": True,
                    "affected": len(before),
                    "listed": before.is_in(listed).sum(),
                    "covered": alarm["kind"] == "shift" and alarm["bias_low"] <= truth <= alarm["bias_high"],
                    "estimate": alarm["bias"] and alarm["bias"] / truth,
                    "needed": biased["specimen_id"].is_in(listed).sum() / alarm["rerun"],
                }
            )
    table = pl.DataFrame(rows, infer_schema_length=None)
    figures = [
        pl.len().alias("shifts"),
        pl.mean("caught"),
        pl.median("affected"),
        pl.sum("listed") / pl.sum("affected"),
        pl.mean("covered", "estimate", "needed"),
    ]
    with pl.Config(tbl_rows=-1, float_precision=3):
        print(table.group_by("analyte", maintain_order=True).agg(figures), table.select(figures))
    print(f"other alarms, not counting calculated analytes: {others}, against {2 * runs} stated false ones")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="by default, one is trained on 60,000 specimens")
    parser.add_argument("--months", type=int, default=54, help="without a fault")
    parser.add_argument("--runs", type=int, default=32, help="of a month with three shifts")
    args = parser.parse_args()
    if args.model:
        trained = labvigil.load_model(args.model)
    else:
        past = simulate_hospital(60_000, seed=100)
        trained = labvigil.train(past.results, context=past.context)
    if args.months:
        false_alarms(trained, args.months)
    if args.runs:
        shifts(trained, args.runs)
