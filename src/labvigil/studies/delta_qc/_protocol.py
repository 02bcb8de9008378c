"""The study from end to end, as published and as it could be deployed."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from labvigil.formats import Source
from labvigil.model import DRIFT, Model
from labvigil.results.cluster import spread
from labvigil.studies.delta_qc import _learning as learning
from labvigil.studies.delta_qc import _tables as tables
from labvigil.studies.delta_qc._alarms import NEVER
from labvigil.studies.delta_qc._own_monitor import own_performance
from labvigil.studies.delta_qc._statistics import METHODS, best_as_deployed, best_as_published
from labvigil.studies.delta_qc._streams import BIASED, CRITICAL, DAYS, DEPLOYED, PUBLISHED, UNBIASED
from labvigil.studies.delta_qc._subject import Sites, Subject
from labvigil.studies.delta_qc._tables import FOREST, Methods
from labvigil.studies.own_check import own_model
from labvigil.studies.report import Report, measured
from labvigil.studies.request import Request

_PAPER = "“A study on quality control using delta data with machine learning technique”"
_AS_PUBLISHED, _AS_DEPLOYED = "As published", "As deployed"


def run(
    request: Request,
    *,
    analytes: str | Sequence[str] | None = None,
    test_site: Source | Sequence[Source] | None = None,
) -> Report:
    report = Report("Quality control on deltas: a forest against moving statistics", _PAPER)
    sites = Sites.of(request, test_site, report)
    names = sites.analytes(report) if analytes is None else request.analytes_named(analytes)
    subjects = [
        (sites.subject(name, PUBLISHED), learning.with_better_filter(sites.subject(name, DEPLOYED))) for name in names
    ]
    _show_design(report, sites, subjects)
    tunings = {_AS_PUBLISHED: learning.tuned(subjects[0][0]), _AS_DEPLOYED: learning.tuned(subjects[0][1])}
    tables.show_tuning(report, request.label(names[0]), tunings)
    model = own_model(request, sites.first, DRIFT, report)
    report.summary.append(
        f"Every figure is from this data; {NEVER:,} means no alarm. Run as published, the methods' false alarms differ "
        "widely, so read those figures with their tables. Run as deployed, they are equal."
    )
    for published, deployed in subjects:
        runs = {
            _AS_PUBLISHED: _as_published(published, tunings[_AS_PUBLISHED]),
            _AS_DEPLOYED: _as_deployed(deployed, tunings[_AS_DEPLOYED], model, request),
        }
        _show_analyte(report, request.label(published.analyte), published, runs)
    report.section(
        "What the simulation gives the forest",
        "An unrounded bias moves every delta off the values that the analyser reports, which a forest can learn "
        "whatever the bias's size. A filter that comes first lets the biased deltas pass limits that no unbiased one "
        "can. The paper reports 0.99.",
    )
    areas = {s.analyte: learning.areas_towards_realism(s, tunings[_AS_PUBLISHED]) for s, _ in subjects}
    report.headline["forest_auc"] = areas
    rows = ({"Analyte": request.label(a)} | {step: measured(x) for step, x in row.items()} for a, row in areas.items())
    report.table("realism", "The forest's AUC for blocks at the critical bias, at the test site", rows)
    return report


def _as_published(subject: Subject, tuning: learning.Tuning) -> Methods:
    found = spread("Moving statistics", partial(best_as_published, subject), list(METHODS))
    return dict(zip(METHODS, found, strict=True)) | {FOREST: learning.forest_as_published(subject, tuning)}


def _as_deployed(subject: Subject, tuning: learning.Tuning, model: Model | None, request: Request) -> Methods:
    found = spread("Moving statistics", partial(best_as_deployed, subject), list(METHODS))
    methods = dict(zip(METHODS, found, strict=True)) | {FOREST: learning.forest_as_deployed(subject, tuning)}
    return methods | ({"Labvigil": own_performance(model, subject, request)} if model else {})


def _show_design(report: Report, sites: Sites, subjects: list[tuple[Subject, Subject]]) -> None:
    if min(len(published.test) for published, _ in subjects) < DAYS * (UNBIASED + BIASED):
        report.notes.append(
            f"The test site has too few results for {DAYS} separate virtual days, so they overlap and are not "
            "independent. The limits also rest on few false alarms: take small differences lightly."
        )
    report.section(
        "Two runs",
        f"A virtual day is {UNBIASED} unbiased results and then {BIASED:,} biased ones. NPed counts the results up to "
        f"the first alarm, or {NEVER:,} if there is none; ANPed, MNPed and 95NPed are its mean, median and 95th "
        f"percentile over {DAYS} days. TPR and FPR are the shares of biased and of unbiased results in alarm. The "
        f"critical bias is {CRITICAL} of the allowable error, and the cumulative MNPed sums ten other biases.",
        "As published, the filters come before the bias, which is not rounded and reaches only the second result of a "
        "pair. Each bias has its own forest. The statistics' settings are the best on the test days at an FPR under "
        "5%, and false alarms are otherwise unequal: see the MNPed with no bias. Truncation comes before the bias as "
        "the forest's filter does, which helps the statistics far beyond their published figures.",
        "As deployed, the bias comes first, is rounded, and reaches every result after the onset. Results without a "
        "delta count as affected. Settings are chosen at the first site, where a method may also winsorise "
        "outliers instead of dropping them. Every method's limit allows a false "
        "alarm in 5% of the test site's stretches of 100 results. Labvigil also sees the patients' other analytes.",
    )
    report.table(
        "cohort",
        "Patients aged 14 to 60 (published: 423,290 and 22,460 results)",
        (
            {
                "Analyte": sites.request.label(published.analyte),
                "Allowable error": published.allowable,
                "First site: results": len(deployed.first_site),
                "Pairs to train": len(published.training),
                "Pairs to validate": len(published.validation),
                "Test site: results": len(deployed.test),
                "Pairs to test": len(published.test),
            }
            for published, deployed in subjects
        ),
    )


def _show_analyte(report: Report, label: str, subject: Subject, runs: dict[str, Methods]) -> None:
    report.section(label)
    keys = {mode: mode.split()[-1] for mode in runs}
    for mode, methods in runs.items():
        rows = tables.performance_rows(methods, subject.analyte if mode == _AS_PUBLISHED else None)
        report.table(f"{subject.analyte}_{keys[mode]}", f"{mode}, at the critical bias", rows)
        report.headline.setdefault("mnped", {}).setdefault(subject.analyte, {})[keys[mode]] = {
            method: {"critical": np.median(found.at(CRITICAL)), "cumulative": found.cumulative} if found else None
            for method, found in methods.items()
        }
    report.charts(
        {f"{mode}: MNPed, shaded to 95NPed": tables.detection_chart(f"{label}: {mode}", m) for mode, m in runs.items()}
    )
    for mode, methods in runs.items():
        caption = f"{mode}: ANPed · MNPed · 95NPed at each bias"
        report.table(f"{subject.analyte}_{keys[mode]}_biases", caption, tables.bias_rows(methods), folded=True)
    tables.show_data(report, subject)
    report.summary.append(
        f"{label}, median results affected by a simulated critical bias. "
        + " ".join(f"{mode}: {_in_brief(methods)}." for mode, methods in runs.items())
    )


def _in_brief(methods: Methods) -> str:
    medians = {method: float(np.median(found.at(CRITICAL))) for method, found in methods.items() if found}
    statistics = [median for method, median in medians.items() if method in METHODS]
    shown = {
        "best statistic": min(statistics, default=None),
        "forest": medians[FOREST],
        "Labvigil": medians.get("Labvigil"),
    }
    return ", ".join(f"{name} {median:,.0f}" for name, median in shown.items() if median is not None)
