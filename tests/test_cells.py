"""Numbers, times and units, as they are typed."""

from datetime import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labvigil
from labvigil.results.catalogue import Catalogue
from labvigil.results.table import hours


def read(values=None, times=None, **settings):
    count = len(values or times)
    frame = pl.DataFrame(
        {
            "MRN": [f"P{i}" for i in range(count)],
            "Collected": times or "2026-01-01",
            "Test": "x",
            "Result": values or "1",
        }
    )
    return labvigil.convert(frame, settings=settings).sort("patient_id")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["<0.01", ">1000", "05.100", "≥ 5", "less than 3"],
            [("<", 0.01), (">", 1000), (None, 5.1), (">=", 5), ("<", 3)],
        ),
        (["< 0,002", "1,234", "1.234,5"], [("<", 0.002), (None, 1.234), (None, 1234.5)]),
        (["4.1", "1,234", "1,234.5"], [(None, 4.1), (None, 1234), (None, 1234.5)]),
        (["4,1", "1.234", "1 234,5"], [(None, 4.1), (None, 1234), (None, 1234.5)]),
        (["7.412"], [(None, 7.412)]),
        (
            ["−2", "5.1 H", "6.8*", "1.4E+02", "１４０"],
            [(None, -2), (None, 5.1), (None, 6.8), (None, 140), (None, 140)],
        ),
        (["1", "1:128", "100-200", "2+", "1.2.3", "inf", "NaN", "4 5", "1e999"], [(None, 1)]),
    ],
)
def test_numbers(cells, expected):
    assert read(cells).select("comparator", "value").rows() == expected


def test_a_comma_that_nothing_decides_is_asked_about():
    with pytest.raises(labvigil.InputError, match=r'Result: cannot tell whether "1,234".*decimal_mark'):
        read(["1,234", "17"])
    assert read(["1,234"], decimal_mark=",")["value"][0] == 1.234
    assert read(["1,234"], decimal_mark=".")["value"][0] == 1234


@given(st.lists(st.integers(-(10**7), 10**7), min_size=1, max_size=8), st.booleans(), st.booleans())
def test_numbers_survive_either_convention(hundredths, grouped, continental):
    cells = [f"{n / 100:{',' if grouped else ''}.2f}" for n in hundredths]
    cells = [cell.translate(str.maketrans(".,", ",.")) if continental else cell for cell in cells]
    assert read(cells)["value"].to_list() == [n / 100 for n in hundredths]


@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2260, 1, 1)).map(lambda t: t.replace(second=0, microsecond=0)),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%S",
            "%d/%m/%Y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d.%m.%Y %H.%M",
            "%d-%b-%Y %H%M",
            "%B %d, %Y %H:%M",
            "%Y%m%d%H%M",
            "%d%b%Y:%H:%M:%S",
        ]
    ),
)
def test_day_order_comes_from_the_whole_column(moment, form):
    moments = [moment, datetime(2026, 3, 25, 12, 5)]
    assert read(times=[m.strftime(form) for m in moments])["collected_at"].to_list() == moments


def test_a_day_order_that_nothing_decides_is_asked_about():
    with pytest.raises(labvigil.InputError, match=r'Collected: cannot tell day from month in "03/04/2026". Set dates'):
        read(times=["03/04/2026"])
    assert read(times=["03/04/2026"], dates="month-first")["collected_at"][0] == datetime(2026, 3, 4)


def test_both_day_orders_in_one_column_are_refused():
    with pytest.raises(labvigil.InputError, match="has the day first"):
        read(times=["13/04/2026", "04/13/2026"])


def test_a_spreadsheets_serial_date():
    assert read(times=["46095.25"])["collected_at"][0] == datetime(2026, 3, 14, 6)


def test_a_clock_change_keeps_true_order_and_intervals():
    stated = read(times=["2026-10-25T02:40+02:00", "2026-10-25T02:10+01:00"])
    assert stated.select(hours().diff()).item(1, 0) == pytest.approx(0.5)
    unstated = read(times=["2026-10-24 08:00", "2026-10-25 08:00"], time_zone="Europe/Berlin")
    assert unstated.select(hours().diff()).item(1, 0) == pytest.approx(25)


def test_times_with_and_without_an_offset_need_the_zone():
    times = ["2026-07-01T06:00Z", "2026-07-01 08:00"]
    with pytest.raises(labvigil.InputError, match="Set time_zone"):
        read(times=times)
    assert read(times=times, time_zone="Europe/Berlin")["collected_at"].to_list() == [datetime(2026, 7, 1, 8)] * 2


@pytest.mark.parametrize(
    ("analyte", "value", "unit", "other", "expected"),
    [
        ("hemoglobin", 135, "g/L", "g/dL", 13.5),
        ("hemoglobin", 135, "G/L", "g/dL", 13.5),
        ("creatinine", 88.4, "µmol/L", "mg/dL", 1),
        ("glucose", 180, "MG/DL", "mmol/l", 9.99),
        ("mchc", 33, "%", "g/L", 330),
        ("wbc", 7, "G/L", "K/uL", 7),
        ("platelets", 250_000, "/mm3", "×10⁹/L", 250),
        ("rbc", 4.5, "m/uL", "10*12/L", 4.5),
        ("calcium", 5, "mEq/L", "mg/dL", 10),
        ("hematocrit", 0.41, "L/L", "%", 41),
        ("hba1c", 48, "mmol/mol", "%", 6.54),
        ("po2", 13.3, "kPa", "mm[Hg]", 99.76),
        ("never heard of", 2, "ng/mL", "ng/L", 2000),
    ],
)
def test_units_convert_by_analyte(analyte, value, unit, other, expected):
    factor, offset = Catalogue().conversion(analyte, unit, other)
    assert value * factor + offset == pytest.approx(expected, rel=1e-3)


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["", "+01:00", "-03:30", "Z"]),
    st.decimals(-1000, 100_000, places=3),
)
def test_plain_cells_read_alike_beside_untidy_ones(moments, offset, number):
    """A message's standard times and plain numbers take a shorter way than an export's."""
    times = [moment.isoformat(timespec="seconds") + offset for moment in moments]
    plain = read([str(number)] * len(times), times, decimal_mark=".")
    mixed = read([str(number)] * len(times) + ["< 1"], [*times, f"14 Mar 2026 08:00 {offset}"], decimal_mark=".")
    assert plain.equals(mixed.head(len(times)))
