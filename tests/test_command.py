import subprocess
import sys

import polars as pl
import pytest
from cases import COUNT, OTHER_COUNT, steady, table, tube

import labvigil


@pytest.fixture
def export(tmp_path):
    table(steady(COUNT, patient="MRN77"), tube("X", 3, OTHER_COUNT, "MRN77")).write_csv(tmp_path / "export.csv")
    return "export.csv"


def test_help_loads_no_numerical_library():
    code = "import sys, labvigil.cli; print(sorted({'numpy', 'polars', 'pydantic'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_simulate_then_convert_prints_the_mapping_and_the_counts(command, tmp_path):
    assert command("simulate", "--specimens", 50, "--out", "s.csv", "--errors", "e.csv").returncode == 0
    done = command("convert", "s.csv", "--out", "r.parquet")
    assert "50 specimens" in done.stdout
    assert "patient_id, specimen_id, collected_at" in done.stdout
    assert pl.read_parquet(tmp_path / "r.parquet").equals(labvigil.simulate(50))


def test_screen_exits_with_0_whatever_it_finds_and_prints_no_patient(command, tmp_path, export, model_path):
    done = command("screen", export, "--model", model_path, "--out", "f.xlsx", "--report", "r.html")
    assert done.returncode == 0
    assert "MRN77" not in done.stdout + done.stderr
    found = pl.read_excel(tmp_path / "f.xlsx")
    assert found.columns[:10] == [
        "specimen_id",
        "patient_id",
        "collected_at",
        "model_id",
        "status",
        "cause",
        "reason",
        "wrong_blood",
        "contamination",
        "sample_type",
    ]
    assert found["status"].to_list() == ["not_checked", "passed", "passed", "flagged"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convert", "absent.csv", "--out", "o.csv"], "absent.csv: No such file"),
        (["convert", "export.csv", "--out", "o.txt"], "cannot tell the format"),
        (["convert", "export.csv", "--out", "no/o.csv"], "there is no folder"),
        (["convert", "export.csv", "--out", "export.csv"], "also uses that file"),
        (["screen", "export.csv", "--model", "export.csv", "--out", "o.csv"], "not a Labvigil model"),
        (["train", "export.csv", "--model", "m"], "Too little to learn from"),
        (["simulate", "--specimens", "0", "--out", "o.csv"], "must be from 1"),
    ],
)
def test_unusable_input_exits_with_2_a_message_and_no_output(command, tmp_path, export, arguments, message):
    done = command(*arguments)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert [path.name for path in tmp_path.iterdir()] == [export]


def test_a_disk_that_fills_leaves_the_old_outputs_whole(command, tmp_path, export, model_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "f.csv").write_text("old")
    arguments = "screen", export, "--model", model_path, "--out", "f.csv", "--report", "r.html"
    done = command(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert (done.returncode, "r.html: could not be written" in done.stderr) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [export, "f.csv"]
    assert (tmp_path / "f.csv").read_text() == "old"
