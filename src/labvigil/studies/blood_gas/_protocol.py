"""The study from end to end."""

from typing import Any

import numpy as np
import polars as pl

from labvigil.formats import Source
from labvigil.results.errors import InputError
from labvigil.results.wording import counted
from labvigil.studies.blood_gas import _hold_out as hold_out
from labvigil.studies.blood_gas._features import WINDOWS, candidates, window_for
from labvigil.studies.blood_gas._gases import VARIABLES, gases_of, sets_of
from labvigil.studies.blood_gas._hold_out import RULE, RULE_MMHG, Verdicts, best_threshold
from labvigil.studies.blood_gas._models import LOGISTIC, families
from labvigil.studies.blood_gas._pictures import show_reduction, show_shap
from labvigil.studies.blood_gas._reduction import CorrelatedComponents
from labvigil.studies.blood_gas._selection import FULL, USUAL, Candidate, Development, best_of, quietly
from labvigil.studies.blood_gas._univariate import show_univariate, with_means
from labvigil.studies.own_check import own_model, own_scores
from labvigil.studies.report import Report, measured, share
from labvigil.studies.request import Request

_PAPER = "a study of 33,800 intensive-care gases at Karolinska University Hospital"
_PUBLISHED_SETS = {"Training": 21_589, "Testing": 5_397, "Hold-out": 6_814}
_REFINED = 2  # families


def run(request: Request, *, reviewed: Source | None = None) -> Report:
    gases, effort = gases_of(request, reviewed), FULL if request.full else USUAL
    training, testing, held = sets = sets_of(gases, request.rng(0))
    venous, developing = gases["venous"].to_numpy(), np.concatenate([training, testing])
    window = window_for(gases, request.context)
    table = with_means(gases, candidates(gases, request.context, window), training)
    if not table.width:
        raise InputError("The gases' results are all alike, so there is nothing to learn from.")
    report = Report("Is this blood gas arterial?", _PAPER)
    _note_departures(report, table, window, request, reviewed=reviewed is not None)
    _show_sets(report, gases, sets)
    show_univariate(report, table[developing], venous[developing])

    raw = table.to_numpy()
    reduction = CorrelatedComponents().fit(raw[training], venous[training])
    features, names = reduction.transform(raw), reduction.get_feature_names_out(table.columns).tolist()
    show_reduction(report, reduction, raw[developing], table.columns, venous[developing], request)
    with quietly():
        models, final = _select(report, Development(features, venous, training, testing, effort, request.seed), names)

    def verdicts(score: np.ndarray, *, is_probability: bool = True) -> Verdicts:
        return Verdicts(score[held], score[held] >= best_threshold(venous[testing], score[testing]), is_probability)

    methods = {name: verdicts(model.probability(features)) for name, model in models.items()}
    if (own := _own_scores(report, gases, held, request)) is not None:
        methods["Labvigil"] = verdicts(own, is_probability=False)
    po2 = gases["pO2"].fill_null(strategy="max").to_numpy()[held]
    methods[RULE] = Verdicts(-po2, po2 < RULE_MMHG, is_probability=False)
    hold_out.show_hold_out(report, gases[held], methods, final, request, effort.resamples)
    shown = {"The final model": methods[final].score} | {
        n: methods[n].score for n in (LOGISTIC, "Labvigil") if n in methods
    }
    hold_out.show_curves(report, venous[held], shown)
    hold_out.show_entered_as_arterial(report, gases[held], methods)
    show_shap(report, models[final], features[training], features[held], names, request)
    return report


def _note_departures(report: Report, table: pl.DataFrame, window: int, request: Request, *, reviewed: bool) -> None:
    if not reviewed:
        report.notes.append(
            "The recorded type is taken as the truth, so a real mislabelling counts against a method that finds it. "
            "The paper had every gas reviewed. --reviewed gives such corrections."
        )
    monitors = {"SpO2": "Matched SpO2", "arterial pressure": "Lowest MAP", "FiO2": "FiO2 before"}
    if lacking := [name for name, column in ({v: v for v in VARIABLES} | monitors).items() if column not in table]:
        report.notes.append(f"The input and its --context lack these of the paper's variables: {', '.join(lacking)}.")
    if window != WINDOWS[0]:
        report.notes.append(
            f"The monitors are charted seldom, so they are read within {window} minutes of a gas, not {WINDOWS[0]}."
        )
    if not request.full:
        report.notes.append(
            f"The searches use small grids, {USUAL.trials} Bayesian trials a step and at most {USUAL.most_searched:,} "
            f"gases; intervals take {USUAL.resamples} resamples. --full uses whole grids, {FULL.trials} trials, every "
            f"gas and {FULL.resamples:,} resamples."
        )


def _show_sets(report: Report, gases: pl.DataFrame, sets: tuple[np.ndarray, ...]) -> None:
    wrong = gases.filter(pl.col("entered") != pl.col("venous"))
    found = (
        f"{wrong.height:,} ({share(wrong.height / gases.height, 2)}), in {wrong['admission'].n_unique():,} admissions"
    )
    report.section(
        "Gases",
        f"{gases.height:,} gases from {gases['admission'].n_unique():,} admissions (published: 33,800 from 691). Known "
        f"to be mislabelled: {found if wrong.height else 'none'} (published: 150, or 0.44%, in 80). A week without "
        "a gas starts a new admission, and a held-out patient's admissions are all held out. The other gases are "
        "split one by one, so an admission can be in both the training and the testing set.",
    )

    def described(some: pl.DataFrame) -> dict[str, Any]:
        stays = some.unique("admission")
        return {
            "Admissions": stays.height,
            "Male": share(np.mean(stays["sex"].drop_nulls().to_numpy() == "M")) if stays["sex"].count() else None,
            "Median age": stays["age"].median(),
            "Gases": some.height,
            "Non-arterial": some["venous"].sum(),
        }

    rows = zip(_PUBLISHED_SETS.items(), sets, strict=True)
    listed = ({"Set": name, **described(gases[own]), "Gases, published": theirs} for (name, theirs), own in rows)
    report.table("sets", "The three sets", listed)


def _in_words(settings: dict[str, Any]) -> str:
    shown = {name.rpartition("__")[2]: f"{x:.2g}" if isinstance(x, float) else x for name, x in settings.items()}
    return ", ".join(f"{name} {value}" for name, value in shown.items())


def _select(report: Report, development: Development, names: list[str]) -> tuple[dict[str, Candidate], str]:
    """Each family's model on every feature, then the best two refined; and the name of the better refined one."""

    def areas(one: Candidate) -> dict[str, Any]:
        figures = {"CV AUCPR": measured(one.validated, 4), "Testing AUCPR": measured(one.tested, 4)}
        return figures | {"Settings": _in_words(one.settings)}

    known = families(development.seed)
    models = {name: development.by_grid(family) for name, family in known.items()}
    ranked = sorted(models, key=lambda name: models[name].rank, reverse=True)
    report.section(
        "Choosing the model",
        "In the paper every family's AUCPR passed 0.987. XGBoost and the random forest came first, and stopped gaining "
        "at 9 and 8 features.",
    )
    report.table("grid_search", "After grid search", ({"Family": name} | areas(models[name]) for name in ranked))
    steps = {name: development.forward(known[name], models[name]) for name in ranked[:_REFINED]}
    rows = (
        {"Family": name, "Features": len(one.columns), "Added": names[one.columns[-1]]} | areas(one)
        for name, own in steps.items()
        for one in own
    )
    report.table("forward_selection", "Forward selection with Bayesian optimisation (the paper's Table 3)", rows)
    refined = {f"{name}, {counted(len(best_of(own).columns), 'feature')}": best_of(own) for name, own in steps.items()}
    return refined | models, max(refined, key=lambda name: refined[name].rank)


def _own_scores(report: Report, gases: pl.DataFrame, held: np.ndarray, request: Request) -> np.ndarray | None:
    """The probability that each gas is venous, with its recorded type and those of the patient's others hidden."""
    unseen = pl.col("patient_id").is_in(gases["patient_id"].gather(held).implode())
    if not (model := own_model(request, request.results.filter(~unseen), "sample_type", report)):
        return None
    hidden = pl.when(pl.col("specimen_id").is_in(gases["specimen_id"].implode())).then(pl.lit("arterial"))
    results = request.results.join(gases, on="patient_id", how="semi", maintain_order="left")
    results = results.with_columns(specimen_type=hidden.otherwise("specimen_type"))
    cases = gases.select("specimen_id").with_row_index("case")
    return own_scores(model, "sample_type", results, request.context, cases, request)
