"""The first experiment: switched results among real people, at three rates and six sizes of error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from labvigil.metrics import Roc
from labvigil.metrics.delong import compare_aucs
from labvigil.results.cluster import spread
from labvigil.studies.bayesian_network._labrespond import LabRespond, Smoothing
from labvigil.studies.bayesian_network._network import Mismatch, MismatchNetwork
from labvigil.studies.couples import exchanged, random_couples
from labvigil.studies.request import Request

RATES = (0.5, 0.1, 0.03)
TRAINING_SHARE = 2_000 / 6_486
FEWEST_OF_EACH_KIND = 5  # switched and unswitched people, for an AUC
_ROUNDING = 0.002  # 5 mg/dL of glucose is 0.2775 mmol/L, which the paper gives as 0.278


@dataclass(frozen=True)
class Comparison:
    """A row of the paper's Table 1 or 3, with the AUCs published there."""

    label: str
    network: float
    labrespond: float
    analyte: str | None = None  # the one that is switched; otherwise either
    least: float = 0.0  # the smallest error that a switch may cause
    diabetes: int | None = None  # the subgroup


COMPARISONS = {
    "overall": Comparison("Overall", 0.65, 0.55),
    "diabetic": Comparison("With diabetes", 0.79, 0.50, diabetes=1),
    "non_diabetic": Comparison("Without diabetes", 0.63, 0.56, diabetes=0),
    "hba1c_small": Comparison("HbA1c error ≥ 0.5 points", 0.76, 0.69, "hba1c", 0.5),
    "hba1c_medium": Comparison("HbA1c error ≥ 0.75 points", 0.83, 0.79, "hba1c", 0.75),
    "hba1c_large": Comparison("HbA1c error ≥ 1 point", 0.87, 0.84, "hba1c", 1.0),
    "glucose_small": Comparison("Glucose error ≥ 0.278 mmol/L", 0.68, 0.59, "glucose", 0.278),
    "glucose_medium": Comparison("Glucose error ≥ 0.555 mmol/L", 0.73, 0.65, "glucose", 0.555),
    "glucose_large": Comparison("Glucose error ≥ 1.11 mmol/L", 0.83, 0.78, "glucose", 1.11),
}
Scorer = Callable[[pl.DataFrame], np.ndarray]


def network(training: pl.DataFrame, mismatch: Mismatch = "both", *, told: bool = True) -> Scorer:
    """Unless `told`, it judges people without knowing who has diabetes."""
    columns = ("glucose", "hba1c", "diabetes")
    fitted = MismatchNetwork(mismatch=mismatch).fit(training.select(columns), training["wrong"], training["weight"])
    hidden = [] if told else [pl.lit(None, pl.Float64).alias("diabetes")]
    return lambda people: fitted.decision_function(people.select(columns).with_columns(hidden))


def labrespond(training: pl.DataFrame, smoothing: Smoothing = "observed") -> Scorer:
    columns = ("glucose", "hba1c", "sodium", "potassium", "male")
    fitted = LabRespond(smoothing=smoothing).fit(training.select(columns))
    return lambda people: fitted.decision_function(people.select(columns))


METHODS: dict[str, Callable[[pl.DataFrame], Scorer]] = {
    "network": network,
    "network_diabetes_unknown": lambda training: network(training, told=False),
    "network_one_tube": lambda training: network(training, "one"),
    "network_fitted": lambda training: network(training, "fitted"),
    "labrespond": labrespond,
    "labrespond_both_smoothed": lambda training: labrespond(training, "both"),
    "labrespond_unsmoothed": lambda training: labrespond(training, "none"),
}


def switched(people: pl.DataFrame, rate: float, kind: Comparison, rng: np.random.Generator) -> pl.DataFrame:
    """Everyone is paired at random, and each pair exchanges one result with that chance. Adds `wrong`."""
    rows = np.arange(people.height)
    couples = random_couples(np.zeros_like(rows), rows, rng)
    couples = couples[rng.random(len(couples)) < rate]
    which = np.full(len(couples), kind.analyte) if kind.analyte else rng.choice(["glucose", "hba1c"], len(couples))
    wrong = np.zeros(people.height, bool)
    for analyte in ("glucose", "hba1c"):
        values = people[analyte].to_numpy()
        chosen = couples[(which == analyte) & (np.ptp(values[couples], axis=1) >= kind.least - _ROUNDING)]
        people = people.with_columns(pl.Series(analyte, values[exchanged(len(values), chosen)]))
        wrong[chosen] = True
    return people.with_columns(wrong=wrong)


def parts(people: pl.DataFrame, request: Request, replicate: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The training and test sets, before any switch."""
    shuffled, cut = people[request.rng(0, replicate).permutation(people.height)], round(TRAINING_SHARE * people.height)
    return shuffled[:cut], shuffled[cut:]


def scenario(
    people: pl.DataFrame, request: Request, replicate: int, rate: float, kind: Comparison
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The training and test sets, each switched within itself. Subgroups share the overall scenario."""
    rng = request.rng(1, replicate, round(1000 * rate), round(1000 * kind.least))
    training, test = (switched(part, rate, kind, rng) for part in parts(people, request, replicate))
    return training, test


def counted(test: pl.DataFrame, kind: Comparison) -> np.ndarray | None:
    """The people whom a comparison counts; None if they are too few."""
    rows = np.ones(test.height, bool) if kind.diabetes is None else test["diabetes"].to_numpy() == kind.diabetes
    return rows if np.bincount(test["wrong"].to_numpy()[rows], minlength=2).min() >= FEWEST_OF_EACH_KIND else None


def experiment(people: pl.DataFrame, request: Request, replicates: int) -> pl.DataFrame:
    """For each replicate, `rate` and `comparison`: each method's AUC, and the network's `z` against LabRespond."""

    def replicate(number: int) -> list[dict[str, float | str]]:
        rows: list[dict[str, float | str]] = []
        for rate in RATES:
            for name, kind in COMPARISONS.items():
                if kind.diabetes is None:  # the subgroups follow "overall", and use its scores
                    training, test = scenario(people, request, number, rate, kind)
                    scores = {method: learn(training)(test) for method, learn in METHODS.items()}
                figures = dict.fromkeys([*METHODS, "z"], np.nan)
                if (some := counted(test, kind)) is not None:
                    wrong = test["wrong"].to_numpy()[some]
                    figures = {method: Roc.of(wrong, score[some]).auc for method, score in scores.items()}
                    figures["z"] = compare_aucs(wrong, scores["network"][some], scores["labrespond"][some])[0]
                rows.append({"rate": rate, "comparison": name, **figures})
        return rows

    return pl.DataFrame([row for rows in spread("Replicates", replicate, range(replicates)) for row in rows])
