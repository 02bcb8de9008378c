"""A month of the synthetic hospital through python-hl7's MLLP client, against the batch command on the same messages.

Run it with PYTHONPATH=tests.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from faults import is_settled
from live import Served, eventually, send

import labvigil
from labvigil.formats.messages.writing import context_messages, result_messages
from labvigil.model import PROBABILITIES
from labvigil.simulation.hospital import simulate_hospital


def in_order_of_reporting(hospital):
    """Each tube's results as they come off the analyser, and each hour's charting at the end of that hour."""
    results = hospital.results.sort("resulted_at", "specimen_id")
    timed = list(
        zip(results.unique("specimen_id", maintain_order=True)["resulted_at"], result_messages(results), strict=True)
    )
    hourly = hospital.context.with_columns(sent=pl.col("at").dt.truncate("1h").dt.offset_by("1h"))
    for (sent,), rows in hourly.sort("patient_id", "at").group_by("sent", maintain_order=True):
        timed += [(sent, message) for message in context_messages(rows)]
    return [message for _, message in sorted(timed)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="trained on another seed of the synthetic hospital")
    parser.add_argument("--specimens", type=int, default=18_263)
    parser.add_argument("--database", help="an empty one; by default a SQLite file")
    args = parser.parse_args()
    messages = in_order_of_reporting(simulate_hospital(args.specimens, seed=11))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        database, start = args.database or folder / "labvigil.db", time.perf_counter()
        with Served(folder / "log", "--model", args.model, "--database", database) as served:
            refused = sum(code != "AA" for code, _ in send(served.mllp_port, *messages))
            eventually(lambda: is_settled(database), 3600)
        print(f"{len(messages):,} messages, {refused} refused, in {time.perf_counter() - start:.0f} s")
        labvigil.export(database, verdicts=folder / "live.parquet")
        (folder / "month.hl7").write_text("".join(messages), newline="")
        screen = ["screen", folder / "month.hl7", "--model", args.model, "--out", folder / "batch.parquet"]
        subprocess.run([sys.executable, "-m", "labvigil", *screen], check=True, capture_output=True)
        batch, live = (pl.read_parquet(folder / f"{side}.parquet") for side in ("batch", "live"))
    both = batch.join(live, on="specimen_id", how="full", suffix="_live", coalesce=True)
    flagged, paired = (both["status"] == "flagged").sum(), both["partner_specimen_id"].count()
    print(f"{both.height:,} specimens: {flagged} flagged, {paired} paired, {(both['revision'] > 1).sum():,} revised")
    for column in batch.columns[1:]:
        ours, theirs = both[f"{column}_live"], both[column]
        if column in (*PROBABILITIES, "fluid_share"):
            unlike = (ours.is_null() != theirs.is_null()) | ((ours - theirs).abs() > 1e-6 * theirs).fill_null(False)
        else:
            unlike = ours.ne_missing(theirs)
        print(f"  {column:<20} differs for {unlike.sum()}")
