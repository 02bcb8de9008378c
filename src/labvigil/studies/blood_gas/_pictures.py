"""The feature space, and what the final model makes of it."""

import numpy as np
import shap
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.manifold import TSNE
from xgboost.sklearn import XGBClassifier

from labvigil.reports.plots import drawn
from labvigil.studies.blood_gas._reduction import CorrelatedComponents
from labvigil.studies.blood_gas._selection import Candidate
from labvigil.studies.charts import two_clouds
from labvigil.studies.report import Report, measured
from labvigil.studies.request import Request

_MOST_MAPPED, _MOST_EXPLAINED, _BACKGROUND = 1_500, 300, 30
_NAMED_LOADINGS = 4


def show_reduction(
    report: Report,
    reduction: CorrelatedComponents,
    raw: np.ndarray,
    names: list[str],
    venous: np.ndarray,
    request: Request,
) -> None:
    """For the development set's gases."""
    reduced, after = reduction.transform(raw), reduction.get_feature_names_out(names).tolist()
    correlated = np.array(names)[reduction.correlated_]
    scaled = (reduced - reduced.mean(0)) / np.maximum(reduced.std(0), 1e-12)
    correlation = scaled.T @ scaled / len(scaled)
    report.section(
        "Fewer predictors",
        f"{len(correlated)} predictors have a correlation above 0.75 with another. BIC keeps "
        f"{len(reduction.components_)} of their principal components, so {len(names)} predictors become {len(after)} "
        "(published: 39 become 29). The strongest correlation left is "
        f"{measured(np.abs(np.triu(correlation, 1)).max(), 2)}.",
    )

    def made_of(loading: np.ndarray) -> str:
        unit = loading / np.linalg.norm(loading)
        return "; ".join(f"{correlated[n]} ({unit[n]:+.2f})" for n in np.argsort(-np.abs(unit))[:_NAMED_LOADINGS])

    components = zip(reduction.components_, reduction.loadings_.T, strict=True)
    rows = ({"Component": f"PC{number + 1}", "Largest loadings": made_of(loading)} for number, loading in components)
    report.table("components", "The components kept", rows)

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none"), shrink=0.6)
        axes.set_yticks(range(len(after)), [f"{name}  {n}" for n, name in enumerate(after, 1)], fontsize=8)
        axes.set_xticks(range(0, len(after), 2), map(str, range(1, len(after) + 1, 2)))
        axes.grid(False)

    charts: dict[str, str] = {"Correlations afterwards": drawn("Correlation matrix", draw, 470, 90 + 10 * len(after))}
    some = request.rng(3).permutation(len(raw))[: None if request.full else _MOST_MAPPED]
    unreduced = CorrelatedComponents(limit=np.inf).fit(raw, venous).transform(raw)
    for when, features in (("before", unreduced), ("after", reduced)):
        if features.shape[1] > 1:
            plane = TSNE(max_iter=500, random_state=request.seed).fit_transform(features[some])
            kinds = ("Arterial", "Non-arterial")
            charts[f"t-SNE {when}"] = two_clouds(f"t-SNE {when}", plane, venous[some], kinds, "Direction", width=290)
    report.charts(charts)


def show_shap(
    report: Report, final: Candidate, training: np.ndarray, held_out: np.ndarray, names: list[str], request: Request
) -> None:
    rng = request.rng(4)
    features = rng.permutation(held_out)[: None if request.full else _MOST_EXPLAINED, final.columns]
    if isinstance(final.model, RandomForestClassifier | XGBClassifier):
        parts = shap.TreeExplainer(final.model).shap_values(features, check_additivity=False)
    else:
        background = rng.permutation(training)[:_BACKGROUND, final.columns]
        explainer = shap.PermutationExplainer(final.model.predict_proba, background, seed=request.seed)
        parts = explainer(features, max_evals=10 * len(final.columns) + 5, silent=True).values
    parts = parts[:, :, 1] if parts.ndim == 3 else parts
    order = np.argsort(np.abs(parts).mean(0))
    labels = [names[final.columns[place]] for place in order]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        height = np.arange(len(order)) + rng.uniform(-0.25, 0.25, parts.shape)
        rank = features[:, order].argsort(0).argsort(0) / len(features)
        marks = axes.scatter(parts[:, order], height, c=rank, cmap="coolwarm", s=10, linewidths=0, rasterized=True)
        figure.colorbar(marks, label="The predictor, from low to high", ticks=[])
        axes.set_yticks(range(len(order)), labels)
        axes.set(xlabel="SHAP value: towards arterial (left) or non-arterial (right)")

    report.section("What the final model uses", f"SHAP values on {len(features):,} hold-out gases.")
    report.charts({"The paper's Figure 6": drawn("SHAP values", draw, 640, max(220, 70 + 30 * len(order)))})
    means = zip(labels[::-1], np.abs(parts).mean(0)[order[::-1]], strict=True)
    report.table(
        "shap", "Mean absolute SHAP value", ({"Predictor": n, "SHAP": measured(x)} for n, x in means), folded=True
    )
