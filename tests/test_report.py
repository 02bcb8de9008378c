"""The screening report, in Chromium."""

import polars as pl
from cases import CHEMISTRY, COUNT, OTHER_CHEMISTRY, OTHER_COUNT, steady, table, tube

import labvigil


def opened(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()]
    return page


def test_a_draw_is_one_case_and_a_critical_result_comes_first(page, model, tmp_path):
    results = table(
        steady(COUNT), steady(CHEMISTRY, name="C"), tube("X", 3, OTHER_COUNT), tube("Y", 3, OTHER_CHEMISTRY),
        steady(CHEMISTRY, patient="B", name="D"), tube("Z", 9, OTHER_CHEMISTRY | {"potassium": 6.4}, "B"),
    )  # fmt: skip
    labvigil.screen(results, model=model, report=tmp_path / "r.html")
    first, second = opened(page, tmp_path / "r.html").locator("article").all()
    assert "Critical: Potassium 6.4. Phone now as unconfirmed, and redraw" in first.text_content()
    assert "Specimen X" in second.text_content()
    assert "Specimen Y" in second.text_content()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_markup_in_the_data_is_shown_as_text(page, model, tmp_path):
    markup = '<img src=x onerror="document.title=1">'
    results = table(
        steady(COUNT, patient=markup, ward=markup), tube(markup, 3, OTHER_COUNT | {markup: 1}, markup, ward=markup)
    )
    labvigil.screen(results, model=model, report=tmp_path / "r.html")
    assert opened(page, tmp_path / "r.html").locator("img").count() == 0
    assert page.locator("article").text_content().count(markup) == 3


def test_the_first_200_draws_have_charts_and_all_are_in_the_table(page, model, tmp_path):
    one = table(steady(COUNT), tube("X", 3, OTHER_COUNT))
    results = pl.concat(one.with_columns(pl.col("patient_id", "specimen_id") + f"-{n}") for n in range(205))
    labvigil.screen(results, model=model, report=tmp_path / "r.html")
    assert opened(page, tmp_path / "r.html").locator("article:has(svg)").count() == 200
    assert page.locator("#all + div tr").count() == 1 + 205


def test_the_demo_writes_a_report_of_planted_errors(page, command, tmp_path):
    assert command("demo").returncode == 0
    folder = tmp_path / "labvigil-demo"
    text = opened(page, folder / "report.html").locator("main").text_content()
    planted = pl.read_csv(folder / "planted-errors.csv")["specimen_id"]
    assert sum(specimen in text for specimen in planted) > len(planted) / 2
