"""One check on the specimens that it can check: curves, calibration, and the operating point."""

import numpy as np
import polars as pl

from labvigil.metrics import Estimate, Roc, average_precision, bootstrap, calibration, ppv, precision_recall
from labvigil.validation._bench import Bench
from labvigil.validation._figures import (
    CORRECT,
    FEWEST_CORRECT,
    FEWEST_ERRORS,
    PLANTED,
    Figures,
    require,
    shares,
    widened,
)

_PREVALENCES = (0.1, 1.0, 10.0)  # per 1,000, beside the chosen one
_EDGES = (0.001, 0.01, 0.1, 0.5)
_FEWEST_IN_A_BIN, _POINTS = 5, 40
_DETECTIONS = (0.5, 0.8)


def present_rule(check: str) -> str:
    """The column of the scores that holds today's defence against this error."""
    return "po2" if check == "sample_type" else "delta"


def rules_alert(check: str) -> pl.Expr:
    return (pl.col(present_rule(check)) >= 1).fill_null(False)


def enough(cases: pl.DataFrame, check: str) -> pl.DataFrame:
    """The cases that the check applied to."""
    checked = cases.filter(pl.col(check).is_not_null())
    require(checked.filter(CORRECT), FEWEST_CORRECT, "checked specimens")
    require(checked.filter(PLANTED), FEWEST_ERRORS, "venous gases" if check == "sample_type" else "planted errors")
    return checked


def operating_point(cases: pl.DataFrame, check: str, bench: Bench, rng: np.random.Generator) -> Figures:
    """Labvigil at the budget in force, and the rules as written."""
    cases, methods = enough(cases, check), {"labvigil": bench.alerts(check), "rules": rules_alert(check)}
    among = {"caught": PLANTED, "false_alerts": CORRECT}
    found = shares(cases, {(m, name): (hit, some) for m, hit in methods.items() for name, some in among.items()}, rng)
    figures: Figures = {
        "specimens": cases.filter(CORRECT).height,
        "patients": cases["patient_id"].n_unique(),
        "errors": cases.filter(PLANTED).height,
    }
    for method in methods:
        caught, false_alerts = (found[method, name] for name in among)
        values = [
            {"prevalence": prevalence, "ppv": _ppv(caught, false_alerts, prevalence / 1000)}
            for prevalence in sorted({*_PREVALENCES, bench.policy(check, "prevalence")})
        ]
        figures[method] = {"caught": caught, "false_alerts": false_alerts, "ppv": values}
    wrong, score = cases["error"].is_not_null().to_numpy(), cases[check].to_numpy()
    return figures | bootstrap(lambda weight: {"auc": Roc.of(wrong, score, weight).auc}, cases["patient_id"], rng)


def _ppv(caught: Estimate, false_alerts: Estimate, prevalence: float) -> Estimate:
    """Its interval takes the worse, and the better, end of both."""
    kept = 1 - np.array([false_alerts.value, false_alerts.high, false_alerts.low])
    return Estimate(*ppv([caught.value, caught.low, caught.high], kept, prevalence))


def curves(cases: pl.DataFrame, check: str, prevalence: float, rng: np.random.Generator) -> Figures:
    """By method. The rules' curves come from scaling all their limits together."""
    columns = {"labvigil": check, "rules": present_rule(check)}
    columns |= {} if check == "sample_type" else {"refitted": "refitted"}
    cases = enough(cases, check)
    wrong, correct = cases["error"].is_not_null().to_numpy(), cases["error"].null_count()
    rates, found = np.geomspace(max(1 / correct, 1e-4), 1, _POINTS), {}
    for method, column in columns.items():
        score = cases[column].fill_null(0).to_numpy()

        def figures(weight: np.ndarray, score: np.ndarray = score) -> dict[str | float, float]:
            roc, precision = (
                Roc.of(wrong, score, weight),
                average_precision(wrong, score, weight, prevalence=prevalence),
            )
            needed: dict[str | float, float] = {f"{share:.0%}": 1 - roc.specificity_at(share) for share in _DETECTIONS}
            return {"auc": roc.auc, "ap": precision, **needed, **{r: roc.sensitivity_at(1 - r) for r in rates}}

        estimates = bootstrap(figures, cases["patient_id"], rng)
        recall, precision = precision_recall(wrong, score, prevalence=prevalence)
        seen = np.flatnonzero(precision < 1)  # before the first false alert, precision is not known
        drawn = np.unique(seen[np.searchsorted(recall[seen], np.linspace(0, 1, 2 * _POINTS))])
        found[method] = {
            "auc": estimates["auc"],
            "average_precision": estimates["ap"],
            "false_alerts_to_catch": {f"{s:.0%}": widened(estimates[f"{s:.0%}"], correct) for s in _DETECTIONS},
            "roc": {"false_alerts": rates, "caught": [estimates[rate] for rate in rates]},
            "precision_recall": {"recall": recall[drawn], "precision": precision[drawn]},
        }
    return found


def calibrated(cases: pl.DataFrame, check: str, prevalence: float, rng: np.random.Generator) -> Figures:
    """In bands of probability, with the planted errors weighted down to the prevalence."""
    cases = enough(cases, check)
    wrong, probability = cases["error"].is_not_null().to_numpy(), cases[check].to_numpy()

    def table(weight: np.ndarray | None = None) -> pl.DataFrame:
        return calibration(wrong, probability, weight, prevalence=prevalence, edges=_EDGES)

    observed = bootstrap(lambda weight: dict(table(weight).select("bin", "observed").rows()), cases["patient_id"], rng)
    bands, edges = [], (0, *_EDGES, 1)
    for row in table().iter_rows(named=True):
        place, known = row.pop("bin"), min(row["wrong"], row["correct"]) >= _FEWEST_IN_A_BIN
        bands.append(
            row | {"from": edges[place], "to": edges[place + 1], "observed": observed[place] if known else None}
        )
    return {"bands": bands}
