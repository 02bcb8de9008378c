"""The study from end to end."""

import numpy as np
import polars as pl
from scipy import stats

from labvigil.formats import Source
from labvigil.metrics import Roc
from labvigil.metrics.delong import auc_interval
from labvigil.results.errors import InputError
from labvigil.studies.bayesian_network import _switching as switching
from labvigil.studies.bayesian_network._boundaries import show_boundaries
from labvigil.studies.bayesian_network._people import as_results, people_of
from labvigil.studies.bayesian_network._raters import read_ratings, show_second_experiment
from labvigil.studies.bayesian_network._switching import COMPARISONS, METHODS, RATES
from labvigil.studies.bayesian_network._time_of_draw import show_time_of_draw
from labvigil.studies.charts import roc_chart
from labvigil.studies.own_check import own_model, own_scores
from labvigil.studies.report import Measured, PValue, Report, Row, mean_of, measured, share
from labvigil.studies.request import Request

_PAPER = "“Detecting ‘Wrong Blood in Tube’ Errors: Evaluation of a Bayesian Network Approach”"
_FEWEST_PEOPLE = 200
_CLOSE = 0.03  # to a published AUC
_REPLICATES, _FULL_REPLICATES = 10, 50
_READINGS = {
    "network": {
        "network": "Both results foreign (above)",
        "network_diabetes_unknown": "Diabetes unknown",
        "network_one_tube": "One result foreign",
        "network_fitted": "Fitted to the mismatches",
    },
    "labrespond": {
        "labrespond": "Observed smoothed (above)",
        "labrespond_both_smoothed": "Expected smoothed too",
        "labrespond_unsmoothed": "Unsmoothed",
    },
}


def run(request: Request, *, patients: Source | None = None, ratings: Source | None = None) -> Report:
    rated = None if ratings is None else read_ratings(ratings, request)
    people = people_of(request, patients)
    if people.height < _FEWEST_PEOPLE or min(people[name].n_unique() for name in ("glucose", "hba1c")) < 2:
        raise InputError(
            f"The bayesian-network study needs {_FEWEST_PEOPLE} people with a glucose and an HbA1c on one day, not "
            f"all alike, but there are {people.height:,}. It also reads NHANES files, with SEQN, LBXSGL and LBXGH."
        )
    report = Report("Glucose against HbA1c: a Bayesian network", _PAPER)
    replicates = _FULL_REPLICATES if request.full else _REPLICATES
    _show_people(report, people)
    _show_areas(report, switching.experiment(people, request, replicates), replicates)
    _show_own_check(report, people, request)
    show_boundaries(report, *switching.scenario(people, request, 0, RATES[0], COMPARISONS["overall"]))
    show_time_of_draw(report, people)
    show_second_experiment(report, request, rated)
    return report


def _show_people(report: Report, people: pl.DataFrame) -> None:
    report.headline["people"] = people.height
    if not people["diabetes"].count():
        report.notes.append(
            "Who has diabetes is not known, so the network learnt that node from the results alone, and the "
            "subgroups are empty. --patients gives it."
        )
    elif unknown := people["diabetes"].null_count():
        report.notes.append(f"Diabetes is unknown for {unknown:,} of {people.height:,}, who are in neither subgroup.")
    training = round(switching.TRAINING_SHARE * people.height)
    report.section(
        "People",
        f"{people.height:,} people have both results (published: 6,486). Each replicate trains on {training:,} and "
        f"tests on the other {people.height - training:,}. Means are weighted by the survey weights, if any.",
    )

    def mean(analyte: str) -> pl.Expr:
        return pl.col(analyte).dot("weight") / pl.sum("weight")

    groups = people.group_by("diabetes").agg(pl.len(), pl.sum("weight"), g=mean("glucose"), h=mean("hba1c"))
    published = {0: ("No", 5.017, 5.32), 1: ("Yes", 7.931, 7.20), None: ("Unknown", None, None)}
    report.table(
        "people",
        "By diabetes",
        (
            {
                "Diabetes": published[status][0],
                "People": count,
                "Weighted share": share(weight / people["weight"].sum()),
                "Glucose, mmol/L": measured(glucose, 2),
                "Published glucose": published[status][1],
                "HbA1c, %": measured(hba1c, 2),
                "Published HbA1c": published[status][2],
            }
            for status, count, weight, glucose, hba1c in groups.sort("diabetes", nulls_last=True).rows()
        ),
    )


def _show_areas(report: Report, runs: pl.DataFrame, replicates: int) -> None:
    def area(method: str, name: str, rates: tuple[float, ...] = RATES) -> Measured:
        return mean_of(runs.filter(pl.col("rate").is_in(rates), comparison=name)[method])

    report.headline["auc"] = {method: {name: area(method, name).value for name in COMPARISONS} for method in METHODS}
    report.headline["published"] = {m: {n: getattr(c, m) for n, c in COMPARISONS.items()} for m in _READINGS}
    gaps = {(m, n): abs(area(m, n).value - getattr(c, m)) for m in _READINGS for n, c in COMPARISONS.items()}
    report.summary += [
        f"On simulated switches, the network's AUC is {measured(area('network', 'overall').value)} (published: 0.65) "
        f"and LabRespond's is {measured(area('labrespond', 'overall').value)} (0.55).",
        f"{sum(gap <= _CLOSE for gap in gaps.values())} of the paper's {len(gaps)} AUCs are matched within {_CLOSE}.",
    ]
    report.section(
        "The first experiment: against LabRespond",
        f"AUC as mean ± SD over {replicates} replicates at each of three switch rates. z is DeLong's, for the two "
        "methods on the same people with half of the pairs switched, averaged over the replicates.",
    )
    rows: list[Row] = []
    for name, kind in COMPARISONS.items():
        z = area("z", name, RATES[:1]).value
        rows.append(
            {
                "Switches": kind.label,
                "Network": area("network", name),
                "Network, published": measured(kind.network, 2),
                "LabRespond": area("labrespond", name),
                "LabRespond, published": measured(kind.labrespond, 2),
                "z": measured(z, 1),
                "p": PValue(2 * stats.norm.sf(abs(z))),
            }
        )
    report.table("areas", "By subgroup and size of error (the paper's Tables 1 and 3)", rows)
    names = {"network": "Network", "labrespond": "LabRespond"}
    by_rate = (
        {"Switches": kind.label} | {f"{names[m]}, {r:.0%}": area(m, name, (r,)) for m in names for r in RATES}
        for name, kind in COMPARISONS.items()
    )
    report.table("rates", "By the share of pairs switched", by_rate, folded=True)
    report.section(
        "What the paper leaves open",
        "It gives neither the distribution of a mismatch's results nor how LabRespond's matrices are smoothed, and "
        "these choices move the AUCs by more than chance does. The table above uses the readings that come nearest "
        "to the published figures on the paper's own data. They are not always each method's best.",
    )
    for method, name in (cell for cell, gap in gaps.items() if gap > _CLOSE):
        published, found = getattr(COMPARISONS[name], method), [area(r, name).value for r in _READINGS[method]]
        report.say(
            f"{names[method]}, {COMPARISONS[name].label}: {found[0]:.3f} against a published {published:.2f}. The "
            f"readings give {min(found):.3f} to {max(found):.3f}, so the choice of reading "
            f"{'can' if min(found) - _CLOSE <= published <= max(found) + _CLOSE else 'cannot'} account for it."
        )
    for method, readings in _READINGS.items():
        report.table(
            f"{method}_readings",
            f"{names[method]}: mean AUC under each reading",
            (
                {"Switches": kind.label, "Published": measured(getattr(kind, method), 2)}
                | {label: measured(area(reading, name).value) for reading, label in readings.items()}
                for name, kind in COMPARISONS.items()
            ),
        )


def _show_own_check(report: Report, people: pl.DataFrame, request: Request) -> None:
    model = own_model(request, as_results(switching.parts(people, request, 0)[0]).drop("case"), "wrong_blood", report)
    shown = {"network": "Network", "network_one_tube": "Network, one result foreign", "labrespond": "LabRespond"}
    areas, charts = {}, {}
    for name, kind in COMPARISONS.items():
        if kind.diabetes is None:
            training, test = switching.scenario(people, request, 0, RATES[0], kind)
            scores = {label: METHODS[method](training)(test) for method, label in shown.items()}
            if model:
                results = as_results(test)
                tubes, no_context = results.select("case", "specimen_id").unique(), request.context.clear()
                scores["Labvigil"] = own_scores(model, "wrong_blood", results.drop("case"), no_context, tubes, request)
        some = switching.counted(test, kind)
        some = np.zeros(test.height, bool) if some is None else some
        wrong = test["wrong"].to_numpy()[some]
        areas[name] = {label: measured(auc_interval(wrong, score[some])) for label, score in scores.items()}
        if some.any() and name in ("overall", "hba1c_large", "glucose_large"):
            charts[kind.label] = roc_chart(kind.label, {label: Roc.of(wrong, s) for label, s in scores.items()})
    report.section(
        "Beside Labvigil",
        "The first replicate, with half of the pairs switched. Labvigil sees glucose, sodium and potassium as one "
        "tube and HbA1c as another, with age and sex. It is not told who has diabetes.",
    )
    report.table("beside", "AUC (95% interval)", ({"Switches": COMPARISONS[n].label} | r for n, r in areas.items()))
    report.charts(charts)
    if model:
        report.headline["auc"]["labvigil"] = {name: row["Labvigil"].value for name, row in areas.items()}
        overall = {label: measured(figure.value) for label, figure in areas["overall"].items()}
        report.summary.append(
            f"On one replicate's cases, Labvigil's AUC is {overall['Labvigil']}. The network's is "
            f"{overall['Network']}, or {overall[shown['network_one_tube']]} if it takes only one result as foreign."
        )
