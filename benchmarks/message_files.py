"""Read a folder of public HL7 v2 and FHIR files, and check every count against its expected.csv."""

import argparse
import sys
from pathlib import Path

import polars as pl

import labvigil
from labvigil.formats._entries import read_entries
from labvigil.formats.messages import Inbox
from labvigil.results.settings import Settings, decode
from labvigil.results.workspace import Workspace


def numbers_in(path):
    """Every result that is one number, used or not."""
    inbox, text = Inbox(Settings(), Workspace()), decode(path.read_bytes())
    inbox.take(path.name, inbox.kind_of(text), [text])
    return read_entries(next(inbox.emptied()[0]), Settings())[0].drop_nulls("value")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, faults = parser.parse_args().folder, 0
    for row in pl.read_csv(folder / "expected.csv", schema_overrides={"spot_value": pl.String}).iter_rows(named=True):
        path = folder / row["file"]
        reading, numbers = labvigil.read(path, may_be_empty=True), numbers_in(path)
        used, left_out = reading.results.height, reading.left_out["count"].sum()
        components = path.read_text("utf-8").count('"component"') if row["file"].startswith("fhir") else 0
        checks = {
            "all counted": used + left_out == reading.sheets[0].entries,
            "records": used + left_out == row["result_records"]
            or (components and used + left_out > row["result_records"]),
            "numbers": numbers.height == row["numeric_results"] + (row["fhir_numeric_components"] or 0),
            "spot": not row["spot_code"]
            or numbers.filter(test_code=row["spot_code"], value=float(row["spot_value"].lstrip("<>")))
            .filter(pl.col("unit").eq_missing(row["spot_unit"]))
            .height,
        }
        failed = [name for name, holds in checks.items() if not holds]
        faults += len(failed)
        reasons = "; ".join(f"{count} {reason}" for reason, count, _ in reading.reasons)
        print(f"{row['file']:44}{'DIFFERS: ' + ', '.join(failed) if failed else 'agrees':10} {used} used; {reasons}")
    sys.exit(bool(faults))
