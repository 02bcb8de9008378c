"""The same results, saved in every way, read as the same table."""

import gzip
import io
from datetime import datetime, time

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import labvigil
from labvigil.formats import _blocks

LONG = """\
MRN,Accession,Collected,Test,Result,Units
007123,A1,2026-03-14 08:00,NA,140,mmol/L
007123,A1,2026-03-14 08:00,Creatinine,88.5,µmol/L
007124,A2,2026-03-15 09:30,NA,131,mmol/L
007124,A2,2026-03-15 09:30,Creatinine,<20,µmol/L
"""
WIDE = """\
MRN,Accession,Collected,Visit ID,Na (mmol/L),Creatinine [µmol/L]
007123,A1,2026-03-14 08:00,551,140,88.5
007124,A2,2026-03-15 09:30,552,131,<20
"""


@pytest.fixture
def clean(saved):
    return labvigil.convert(saved(LONG, "clean.csv"))


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_na_is_sodium_and_leading_zeros_stay(clean):
    assert clean.select(
        "patient_id", "specimen_id", "collected_at", "analyte", "comparator", "value", "unit"
    ).rows() == [
        ("007123", "A1", datetime(2026, 3, 14, 8), "creatinine", None, 88.5, "µmol/L"),
        ("007123", "A1", datetime(2026, 3, 14, 8), "sodium", None, 140, "mmol/L"),
        ("007124", "A2", datetime(2026, 3, 15, 9, 30), "creatinine", "<", 20, "µmol/L"),
        ("007124", "A2", datetime(2026, 3, 15, 9, 30), "sodium", None, 131, "mmol/L"),
    ]


SAVINGS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "a title above the header": lambda text: "Results, March\nPrinted by: LAB\n\n" + text,
    "Excel's separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,,\n"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "trailing separators": lambda text: text.replace("\n", ",,\n").replace(",,", "", 1),
    "quotes after spaces": lambda text: "\n".join(
        ", ".join(f'"{c}"' for c in line.split(",")) for line in text.splitlines()
    ),
    "capital headers": lambda text: text.replace("Accession", "ACCESSION ").replace("MRN", "mrn"),
    "rows out of order": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xlsx after a cover sheet": lambda text: workbook(
        [["Results"]], [["Title"], [], *(r.split(",") for r in text.splitlines())]
    ),
}


@pytest.mark.parametrize("text", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_as_people_save_it_is_the_clean_table(saved, clean, text, saving):
    assert_frame_equal(labvigil.convert(saved(SAVINGS[saving](text))), clean)


def test_a_row_of_units_under_a_wide_header(saved, clean):
    text = WIDE.replace(" (mmol/L)", "").replace(" [µmol/L]\n", "\n,,,,mmol/L,µmol/L\n")
    assert_frame_equal(labvigil.convert(saved(text)), clean)


def test_a_workbook_mixes_numeric_cells_with_typed_decimal_commas(saved):
    rows = [
        ["MRN", "Date", "Time", "pH", "Troponin"],
        [7, datetime(2026, 3, 4), time(8, 15), 7.412, "< 0,002"],
        [8, datetime(2026, 3, 4), time(9), 7.4, "1,250"],
    ]
    results = labvigil.convert(saved(workbook(rows), "export.xlsx"))
    assert results["value"].to_list() == [0.002, 7.412, 1.25, 7.4]
    assert results.row(0, named=True)["collected_at"] == datetime(2026, 3, 4, 8, 15)
    assert results["patient_id"].to_list() == ["7", "7", "8", "8"]


def test_data_frames_read_as_files_do(clean):
    frame = pd.read_csv(io.StringIO(WIDE), dtype={"MRN": str}, parse_dates=["Collected"])
    frame["Creatinine [µmol/L]"] = pd.Series([88.5, "<20"], dtype=object)
    assert_frame_equal(labvigil.convert(frame), clean)
    assert_frame_equal(labvigil.convert(frame.set_index("MRN")), clean)
    assert_frame_equal(labvigil.convert(pl.read_csv(LONG.encode(), infer_schema=False).lazy()), clean)


@pytest.mark.parametrize("extension", ["parquet", "csv", "tsv", "xlsx"])
def test_what_convert_writes_reads_back_the_same(tmp_path, hospital, extension):
    first = labvigil.convert(hospital.results.head(2000), out=tmp_path / f"out.{extension}")
    assert_frame_equal(labvigil.convert(tmp_path / f"out.{extension}"), first)


@given(
    st.text("=+-@\"',;\n\tAé1(", min_size=1, max_size=8).map(lambda text: f"{text}x1"), st.sampled_from(["csv", "xlsx"])
)
def test_any_text_survives_a_round_trip_and_never_becomes_a_formula(tmp_path, ward, extension):
    path = tmp_path / f"out.{extension}"
    first = labvigil.convert(pl.read_csv(LONG.encode(), infer_schema=False).with_columns(ward=pl.lit(ward)), out=path)
    assert labvigil.convert(path)["ward"].to_list() == first["ward"].to_list()
    if extension == "csv":
        assert pl.read_csv(path)["ward"][0][0] not in "=+-@\t"
    else:
        assert all(cell.data_type != "f" for row in openpyxl.load_workbook(path).active for cell in row)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (LONG.splitlines()[0], "a header, but no rows"),
        (LONG.replace("MRN", "Who"), r'no column for the patient.*patient_id = "\.\.\.".*Who, Accession'),
        (LONG.replace("Test", "What"), "no column for the test"),
        (LONG.replace("Units", "Result"), 'two columns are called "Result"'),
        (LONG.replace("88.5", "88,5"), "line 3 has 7 fields, but the header has 6"),
        (LONG.replace("88.5", '"88.5'), "line 3 has a quotation mark"),
        (LONG.replace("007124", "1.23457E+11"), "rounded ids"),
        (gzip.compress(LONG.encode())[:-20], "damaged or cut short"),
        (b"PAR1 and no more", "damaged or cut short"),
        (workbook([[1]])[:300], "damaged"),
        (bytes(range(1, 256)) * 4, "not a table that can be read"),
        ("a," * 6000, "more than 5,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_an_unusable_file_gets_a_message_that_names_the_cause(saved, content, message):
    with pytest.raises(labvigil.InputError, match=message):
        labvigil.convert(saved(content))


def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(_blocks, "MOST_BYTES", 10_000)
    with pytest.raises(labvigil.InputError, match="when unpacked"):
        labvigil.convert(saved(gzip.compress(LONG.encode() + b"\n" * 10**6)))


def test_settings_override_the_headers(saved, clean):
    settings = saved('[columns]\npatient_id = "Who"\nunit = "In"', "settings.toml", "utf-8-sig")
    assert_frame_equal(
        labvigil.convert(saved(LONG.replace("MRN", "Who").replace("Units", "In")), settings=settings), clean
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date = 1", "no setting called date"),
        ('dates = "british"', "'day-first' or 'month-first'"),
        ("dates = ", "not valid TOML"),
        ('time_zone = "Mars"', "Europe/London"),
        ("[budget]\nwrong_blood = 0", "budget.wrong_blood is 0"),
        ('[columns]\nward = "Where"', 'the column "Where"'),
    ],
)
def test_a_mistake_in_settings_is_named(saved, text, message):
    with pytest.raises(labvigil.InputError, match=message):
        labvigil.convert(saved(LONG), settings=saved(text, "settings.toml"))
