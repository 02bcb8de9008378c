"""A large input is worked through in parts, and gives what it would give whole."""

import gc
import gzip
import json
from dataclasses import replace

import polars as pl
import pytest
from cases import as_hl7
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import labvigil
from labvigil.formats import _blocks, _sheets
from labvigil.formats.messages import _inbox
from labvigil.model import _state, _whole_screening
from labvigil.results import workspace
from labvigil.simulation.bias import with_bias
from labvigil.simulation.hospital import simulate_hospital


@pytest.fixture(scope="module")
def month():
    return simulate_hospital(2500, seed=8, wrong_blood=30, contamination=10, sample_type=40)


@pytest.fixture
def small(tmp_path, monkeypatch):
    """Settings under which a few thousand results are a large input."""
    monkeypatch.setattr(_blocks, "BLOCK", 2**17)
    monkeypatch.setattr(_sheets, "_CELLS", 2**16)
    (tmp_path / "scratch").mkdir()
    return {"scale": {"part_results": 5000, "scratch": tmp_path / "scratch"}}


def untidy(results):
    """With all that only the whole file shows: the order of days, the commonest unit and test, ids that are reused."""
    row, late = pl.int_range(pl.len()), pl.int_range(pl.len()) > pl.len() * 0.8
    analyte, value = pl.col("analyte"), pl.col("value")
    table = results.select(
        MRN=pl.when(row % 997 == 0).then(pl.col("patient_id").str.to_lowercase()).otherwise("patient_id"),
        Accession=pl.when(late).then(pl.col("specimen_id").str.replace("S00002", "S00000")).otherwise("specimen_id"),
        Collected=pl.col("collected_at").dt.offset_by("3d").dt.to_string("%d/%m/%Y %H:%M"),
        Code=pl.when(late & (analyte == "glucose")).then(pl.lit("GLU2")).otherwise(analyte.str.to_uppercase()),
        Test="analyte",
        Result=pl.when(late & (analyte == "hemoglobin")).then(value * 10).otherwise(value).round(3).cast(pl.String),
        Unit=pl.when(late & (analyte == "hemoglobin")).then(pl.lit("g/L")).when(row % 13 > 0).then("unit"),
        Comment=pl.when(row % 101 == 0).then(pl.lit('said "fine",\nand\nleft')),
    )
    return pl.concat([table, table.head(50).with_columns(Result=pl.lit("4.5")), table.head(3).with_columns(MRN=None)])


def wide(results):
    table = results.pivot("analyte", index=["patient_id", "specimen_id", "collected_at"], values="value")
    table = table.with_columns(pl.col("collected_at").dt.to_string("%Y-%m-%d %H:%M")).cast(pl.String)
    return pl.concat([table.clear(1).with_columns(sodium=pl.lit("mmol/L")), table])


def messages(results):
    merge = "MSH|^~\\&|ADT||||20260101||ADT^A40|M|P|2.5\rPID|1||{}\rMRG|{}\r".format(
        *results["patient_id"].unique().sort()
    )
    return as_hl7(results.head(12_000)) + merge


def bulk_export(results):
    """Each type in turn, so that every reference leads to another block."""
    results, link = results.head(6000), lambda kind, name: {"reference": f"{kind}/{name}"}
    resources = [
        {"resourceType": "Observation", "id": str(row["index"]), "code": {"text": row["analyte"]}}
        | {"valueQuantity": {"value": row["value"], "unit": row["unit"]}}
        for row in results.with_row_index().iter_rows(named=True)
    ]
    tubes = results.with_row_index().group_by("specimen_id", "patient_id", "collected_at", maintain_order=True)
    resources += [
        {"resourceType": "DiagnosticReport", "id": tube, "subject": link("Patient", f"of-{patient}")}
        | {"effectiveDateTime": at.isoformat(), "result": [link("Observation", row) for row in rows]}
        for tube, patient, at, rows in tubes.agg("index").rows()
    ]
    resources += [
        {"resourceType": "Patient", "id": f"of-{patient}", "identifier": [{"value": patient}]}
        for patient in results["patient_id"].unique()
    ]
    return "\r\n".join(map(json.dumps, resources))


FILES = {
    "long.csv.gz": lambda results, path: path.write_bytes(gzip.compress(untidy(results).write_csv().encode())),
    "long.parquet": lambda results, path: untidy(results).write_parquet(path),
    "wide.csv": lambda results, path: wide(results).write_csv(path, line_terminator="\r\n"),
    "feed.hl7": lambda results, path: path.write_text(messages(results), newline=""),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_read_in_parts_is_the_file_read_whole(name, month, request, tmp_path):
    FILES[name](month.results, path := tmp_path / name)
    whole = labvigil.read(path)
    parted = labvigil.read(path, settings=request.getfixturevalue("small"), in_parts=True)
    assert (len(whole.parts.pieces), len(parted.parts.pieces) > 2) == (1, True)
    assert_frame_equal(parted.results, whole.results)
    assert_frame_equal(parted.left_out, whole.left_out, check_row_order=False)
    assert (parted.notes, parted.sheets, parted.census) == (whole.notes, whole.sheets, whole.census)


def test_references_are_followed_across_the_blocks_of_a_bulk_export(month, small, saved, monkeypatch):
    monkeypatch.setattr(_inbox, "_RESOURCES_AT_ONCE", 1000)
    text, columns = bulk_export(month.results), ["patient_id", "specimen_id", "collected_at", "analyte", "value"]
    parted = labvigil.read(saved(text, "bulk.ndjson"), settings=small, in_parts=True)
    assert len(parted.parts.pieces) > 1
    assert_frame_equal(parted.results[columns], month.results.head(6000)[columns], check_row_order=False)
    with pytest.raises(labvigil.InputError, match=f"line {len(text.splitlines())} is not valid JSON"):
        labvigil.read(saved(text[:-5], "cut.ndjson"), settings=small, in_parts=True)


@given(st.lists(st.text('a,"\n', max_size=8), min_size=1, max_size=30), st.integers(1, 40))
def test_blocks_end_where_rows_do(cells, size):
    rows = ['"{}"\n'.format(cell.replace('"', '""')).encode() for cell in cells]
    data, ends = b"".join(rows), {sum(map(len, rows[:count])) for count in range(len(rows) + 1)}
    first, *rest = (data[start : start + size + 20] for start in range(0, len(data), size + 20))
    blocks = list(_blocks.recut("export", first, iter(rest), messages=False))
    assert b"".join(blocks) == data
    assert {sum(map(len, blocks[:count])) for count in range(len(blocks) + 1)} <= ends


def test_a_fault_in_a_later_block_names_its_line(month, small, saved):
    lines = month.results.select("patient_id", "collected_at", "analyte", "value").write_csv().splitlines()
    lines[20_000] += ",1"
    with pytest.raises(labvigil.InputError, match="line 20001 has 5 fields"):
        labvigil.read(saved("\n".join(lines)), settings=small, in_parts=True)


def test_screening_in_parts_finds_the_same_partners_and_leaves_no_file(month, model, small, tmp_path):
    context = pl.concat([month.context, month.context.head(1).with_columns(patient_id=pl.lit("nobody"))])
    whole, parted = (
        labvigil.examine(month.results, model=model, context=context, settings=settings, **files).screening
        for settings, files in (
            (None, {"report": tmp_path / "whole.html"}),
            (small, {"report": tmp_path / "parted.html", "out": tmp_path / "findings.parquet"}),
        )
    )
    assert whole.findings["partner_specimen_id"].count() > 20
    assert_frame_equal(parted.findings, whole.findings, rel_tol=1e-6)
    assert_frame_equal(pl.read_parquet(tmp_path / "findings.parquet"), parted.findings)
    assert parted.notes == whole.notes
    assert (tmp_path / "parted.html").read_text() == (tmp_path / "whole.html").read_text()
    (folder,) = small["scale"]["scratch"].iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    del parted
    gc.collect()
    assert not folder.exists()


def test_a_crowded_ward_with_draws_that_cannot_be_used_has_the_same_partners_in_parts(month, model, small, monkeypatch):
    monkeypatch.setattr(workspace, "cores", lambda: 1)  # starting processes would take most of the time
    results = month.results.with_columns(ward=pl.lit("medical"))
    draws = results.unique(["patient_id", "collected_at"], keep="first", maintain_order=True)
    unusable = [
        draws.with_columns(pl.col("patient_id", "specimen_id") + f"-{copy}", analyte=pl.lit("rare test"))
        for copy in range(3)
    ]
    results, small["scale"]["part_results"] = pl.concat([results, *unusable]), 12_000
    whole, parted = (labvigil.screen(results, model=model, settings=settings) for settings in (None, small))
    assert whole["partner_specimen_id"].count() > 10
    assert_frame_equal(parted, whole, rel_tol=1e-6)


def test_models_that_can_use_different_draws_each_find_their_own_partners_in_parts(month, model, small, monkeypatch):
    scope = model.manifest.scope
    narrow = scope.model_copy(update={"age_groups": []})
    other = replace(model, manifest=model.manifest.model_copy(update={"scope": narrow}))
    odd = pl.col("patient_id").str.contains("[13579]$")
    monkeypatch.setattr(_whole_screening, "_learnt", lambda *_: [(model, odd), (other, ~odd)])
    monkeypatch.setattr(workspace, "cores", lambda: 1)
    results = month.results.with_columns(ward=pl.lit("medical"), age=pl.when(pl.col("sex") == "F").then("age"))
    small["scale"]["part_results"] = 12_000
    whole, parted = (labvigil.screen(results, settings=settings) for settings in (None, small))
    assert whole.drop_nulls("partner_specimen_id").select(odd.n_unique()).item() == 2
    assert whole["reason"].str.starts_with("The model was not trained on").sum() > 100
    assert_frame_equal(parted, whole, rel_tol=1e-6)


def test_suspects_without_neighbours_are_screened_in_parts(month, model, small, monkeypatch):
    monkeypatch.setattr(workspace, "cores", lambda: 1)
    results = month.results.head(8000).with_columns(ward="patient_id")
    found = labvigil.screen(results, model=model, settings=small | {"real_dates": True})
    assert (found.filter(cause="wrong_blood").height > 5, found["partner_specimen_id"].count()) == (True, 0)


def test_monitoring_in_parts_gives_the_same_signals_and_one_alarm_for_a_long_fault(month, model, small, tmp_path):
    times = month.results["collected_at"]
    results = with_bias(
        month.results, "sodium", times.quantile(0.3), end=times.quantile(0.8), analyser="chemistry 1", absolute=5
    )
    whole, parted = (
        labvigil.survey(results.drop("biased"), model=model, settings=settings, report=tmp_path / "report.html")
        for settings in (None, small)
    )
    assert_frame_equal(parted.signals, whole.signals, abs_tol=1e-6)
    assert_frame_equal(*(run.alarms["alarm_id", "rerun_from", "rerun_to", "rerun"] for run in (parted, whole)))
    assert_frame_equal(parted.reruns, whole.reruns, check_row_order=False)
    assert whole.reruns.filter(analyte="sodium").height > 100
    assert parted.charted["results"].sum() == whole.monitored[0]


def test_a_large_input_carries_a_state_on_as_a_whole_stream_would(month, model, small, tmp_path, monkeypatch):
    monkeypatch.setattr(_state, "_PIECE_RESULTS", 3000)
    results, small["scale"]["part_results"] = month.results, 10_000
    late = pl.col("collected_at") > results["collected_at"].quantile(0.5, "lower")
    shared = {"model": model, "context": month.context}
    # The first run has one specimen under the wrong patient, and the second corrects it.
    corrected = pl.col("specimen_id") == results.filter(~late)["specimen_id"][-1]
    patient = pl.when(corrected).then(pl.lit("X")).otherwise("patient_id")
    mistaken = results.filter(~late).with_columns(patient_id=patient)
    first = labvigil.survey(mistaken, state=tmp_path / "state", settings=small, **shared)
    second = labvigil.survey(results.filter(late | corrected), state=tmp_path / "state", settings=small, **shared)
    whole = labvigil.monitor(results, **shared)
    assert (len(first.state.pieces) > 3, bool(first.workspace), bool(second.workspace)) == (True, True, True)
    assert_frame_equal(second.signals.filter(~corrected), whole.filter(late), abs_tol=1e-6)
    kept, _ = second.state.of(pl.concat([results["patient_id"], pl.Series(["X"])]))
    assert kept.height == results.height
