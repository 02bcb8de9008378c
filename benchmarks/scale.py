"""The time and peak memory of each feature, through each interface, at several sizes and on awkward shapes.

The sizes are specimens of the synthetic hospital; beyond a million, of several such hospitals.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from labvigil.formats import encode_table
from labvigil.formats.messages.writing import result_messages
from labvigil.simulation.hospital import simulate_hospital

HERE, A_HOSPITAL = Path(__file__).resolve().parent, 1_000_000
IN_PYTHON = """
import json, sys, time, labvigil
verb, arguments, options = json.loads(sys.argv[1])
verb, start = getattr(labvigil, verb), time.perf_counter()
verb(*arguments, **options)
print(time.perf_counter() - start)
"""


def hospitals(specimens, seed):
    for site, start in enumerate(range(0, specimens, A_HOSPITAL)):
        hospital = simulate_hospital(min(A_HOSPITAL, specimens - start), seed=seed + site)
        own = pl.lit(f"{site}-") + pl.col("^(patient|specimen)_id$")
        yield [table.with_columns(own.name.keep()) for table in (hospital.results, hospital.context)]


def as_fhir(results):
    for row in results.iter_rows(named=True):
        about = {
            "subject": {"reference": f"Patient/{row['patient_id']}"},
            "specimen": {"reference": f"Specimen/{row['specimen_id']}"},
        }
        result = {"code": {"text": row["analyte"]}, "valueQuantity": {"value": row["value"], "unit": row["unit"]}}
        yield json.dumps(
            {"resourceType": "Observation", "status": "final", "effectiveDateTime": row["collected_at"].isoformat()}
            | about
            | result
        )


def wide(results):
    return encode_table(
        results.pivot("analyte", index=["patient_id", "specimen_id", "collected_at"], values="value"), "wide.xlsx"
    )


WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "csv": lambda results, path: path.write_bytes(encode_table(results, path)),
    "xlsx": lambda results, path: path.write_bytes(wide(results)),
    "hl7": lambda results, path: path.write_text("".join(result_messages(results)), newline=""),
    "ndjson": lambda results, path: path.write_text("\n".join(as_fhir(results))),
}


def many_analytes(specimens):
    """500 of them, of which a specimen has 30."""
    rng, patients = np.random.default_rng(0), max(specimens // 10, 1)
    specimen, analyte = np.repeat(np.arange(specimens), 30), np.tile(np.arange(30), specimens)
    analyte += 10 * np.repeat(rng.integers(48, size=patients), 10 * 30)[: len(analyte)]
    level = rng.normal(3, 0.3, (patients, 500))[specimen // 10, analyte] + rng.normal(0, 0.08, len(analyte))
    table = pl.DataFrame({"specimen": specimen, "analyte": analyte, "value": np.exp(level).round(1)})
    return table.select(
        "value",
        patient_id=pl.format("P{}", pl.col("specimen") // 10),
        specimen_id=pl.format("S{}", "specimen"),
        collected_at=datetime(2026, 1, 1) + pl.duration(days=pl.col("specimen") % 10, minutes=pl.col("specimen") // 10),
        analyte=pl.format("test {}", "analyte"),
    )


def one_patient(specimens):
    results = simulate_hospital(specimens).results
    hourly = datetime(2026, 1, 1) + timedelta(hours=1) * pl.col("specimen_id").rank("dense")
    return results.with_columns(patient_id=pl.lit("P"), collected_at=hourly, resulted_at=hourly)


def peak_memory(pid):
    """In bytes, of a process and all that it starts together."""
    peak = 0
    while psutil.pid_exists(pid):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    return peak


class Bench:
    def __init__(self, folder, only):
        self.folder, self.only = folder, re.compile(only)

    def exports(self, specimens, form, seed=20):
        """Written by another process, since a child's peak memory starts from its parent's."""
        name = f"{specimens}-{seed}"
        if not (found := sorted(self.folder.glob(f"{name}-*.{form}"))):
            subprocess.run(
                [sys.executable, __file__, "--write", str(specimens), str(seed), form, "--folder", self.folder],
                check=True,
            )
        return found or sorted(self.folder.glob(f"{name}-*.{form}"))

    def run(self, label, size, verb, inputs, **options):
        """`inputs` gives the arguments, when they are needed."""
        for interface in ("command", "Python"):
            if not self.only.search(f"{label} {interface}"):
                continue
            arguments = inputs()
            options = {name: value() if callable(value) else value for name, value in options.items()}
            if interface == "command":
                words = [word for one in arguments for word in (one if isinstance(one, list) else [one])]
                words += [word for name, value in options.items() for word in (f"--{name}", value)]
                line = ["-m", "labvigil", verb, *map(str, words)]
            else:
                line = ["-c", IN_PYTHON, json.dumps([verb, arguments, options], default=str)]
            start, process = (
                time.perf_counter(),
                subprocess.Popen([sys.executable, *line], cwd=self.folder, stdout=subprocess.PIPE, text=True),
            )
            with ThreadPoolExecutor() as pool:
                peak = pool.submit(peak_memory, process.pid)
                said, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
            gigabytes = max(peak.result(), usage.ru_maxrss * 1024) / 1e9
            seconds = float(said) if interface == "Python" and not status else time.perf_counter() - start
            figures = f"{seconds:8.1f} s {usage.ru_utime + usage.ru_stime:8.1f} CPU s {gigabytes:6.2f} GB"
            print(f"{label:<28}{interface:<9}{size:>12,} {figures}{' FAILED' * bool(status)}", flush=True)

    def model(self):
        if not (path := self.folder / "lab.model").exists():
            subprocess.run(
                [sys.executable, "-m", "labvigil", "train", *self.exports(30_000, "parquet", 10), "--model", path],
                check=True,
                capture_output=True,
            )
        return path

    def at_size(self, size):
        def files(form="parquet"):
            return lambda: [self.exports(size, form)]

        def context():
            return self.exports(size, "parquet") and self.folder / f"context-{size}-20.parquet"

        self.run("simulate", size, "simulate", list, specimens=size, out="out.parquet")
        for form in WRITERS:
            self.run(f"convert {form}", size, "convert", files(form), out="out.parquet")
        self.run("train", size, "train", files(), model="out.model", context=context)
        self.run("screen", size, "screen", files(), model=self.model, context=context, out="out.parquet")
        self.run(
            "screen with a report", size, "screen", files("csv"), model=self.model, out="out.xlsx", report="out.html"
        )
        self.run("monitor", size, "monitor", files(), model=self.model, out="out.parquet", report="out.html")
        self.run("oxygenation", size, "oxygenation", files(), model=self.model, context=context, out="out.csv")
        self.run("validate", size, "validate", files(), model=self.model, out="dossier")
        self.run(
            "study", size, "study", lambda: ["cbc-forest", self.exports(size, "parquet")], model=self.model, out="study"
        )
        self.run("load", size, "load", files(), database=lambda: tempfile.mktemp(".db", dir=self.folder))
        if self.only.search("service HTTP MLLP pages"):
            amounts = ["--stored", size, "--messages", 5000, "--seconds", 20, "--cases", 500]
            line = [sys.executable, HERE / "live_speed.py", self.model(), *map(str, amounts)]
            subprocess.run(line, env=os.environ | {"PYTHONPATH": str(HERE.parent / "tests")}, check=True)

    def awkward(self):
        for name, make in {"500 analytes": many_analytes, "one patient": one_patient}.items():

            def files(name=name, make=make):
                make(5000).write_parquet(path := self.folder / f"{name}.parquet")
                return [path]

            model = self.model if make is one_patient else "wide.model"
            if make is many_analytes:
                self.run(f"train, {name}", 5000, "train", files, model=model)
            for verb in ("screen", "monitor"):
                self.run(f"{verb}, {name}", 5000, verb, files, model=model, out="out.parquet")

        def workbook():
            (path := self.folder / "500.xlsx").write_bytes(wide(many_analytes(5000)))
            return [path]

        self.run("convert xlsx, 500 analytes", 5000, "convert", workbook, out="out.parquet")


def write(folder, specimens, seed, form):
    contexts = []
    for site, (results, context) in enumerate(hospitals(int(specimens), int(seed))):
        WRITERS[form](results, folder / f"{specimens}-{seed}-{site}.{form}")
        contexts.append(context)
    pl.concat(contexts).write_parquet(folder / f"context-{specimens}-{seed}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[2000, 20_000, 200_000])
    parser.add_argument("--only", default="", help='a pattern, such as "^(train|screen) command"')
    parser.add_argument("--folder", type=Path, help="in which inputs and the model are kept for the next run")
    parser.add_argument("--write", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write:
        sys.exit(write(args.folder, *args.write))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((args.folder or Path(scratch)).resolve(), args.only)
        for size in args.sizes:
            bench.at_size(size)
        bench.awkward()
