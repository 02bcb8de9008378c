"""Sample type: a blood gas entered as arterial that is venous, or the reverse."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import polars as pl
from scipy.special import expit
lazy from scipy.optimize import minimize  # slow to import, and screening does not need it

from labvigil.checks.comparison import Suspects
from labvigil.checks.gas_features import GASES, VALUES, Features, gas_features
from labvigil.checks.interface import UnsupportedError
from labvigil.checks.ranges import expected_ranges
from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Stored
from labvigil.results.settings import Settings

_MISLABELLED = np.array([0.005, 0.02])  # the shares of arterial and of venous blood that are recorded as the other
_FEWEST_VENOUS = 5


@dataclass(frozen=True)
class SampleType:
    """Logistic regression that starts from physiology. Recorded types move it as far as their number warrants."""

    name: ClassVar[str] = "sample_type"
    head_start: ClassVar[float] = np.log(4)
    gives_way: ClassVar[bool] = False
    analytes: np.ndarray  # the place of each of GASES among the model's analytes, or -1
    factors: np.ndarray  # from the catalogue's units to the model's
    weights: np.ndarray  # a row for each fold

    @classmethod
    def fit(cls, training: Outlook, settings: Settings, rng: np.random.Generator) -> Self:
        scope = training.expectation.scope
        factors = scope.factors(settings.catalogue)
        if not {"po2", "so2"} & factors.keys():
            raise UnsupportedError("there are too few results of pO2 or oxygen saturation")
        analytes = np.array([scope.analytes.index(name) if name in factors else -1 for name in GASES])
        untaught = cls(analytes, np.array([factors.get(name, 1.0) for name in GASES]), np.empty(0))
        tubes, rows = untaught._gases(training)
        venous, (features, _) = _venous(training, tubes), gas_features(training, tubes, rows, list(untaught.factors))
        x, fold = np.column_stack(features.columns), training.folds[training.draws.tube_draw[tubes]]
        weights = [
            _refined(features, x[fold != member], venous[fold != member]) for member in training.expectation.members
        ]
        return cls(untaught.analytes, untaught.factors, np.array(weights))

    def _gases(self, outlook: Outlook) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The tubes to be judged that have oxygen and an arterial or venous type, and their rows of each of GASES."""
        draws, row_of = outlook.draws, {}
        for name, analyte in zip(GASES, self.analytes, strict=True):
            rows = np.flatnonzero(draws.analyte == analyte)
            row_of[name] = np.full(len(draws.tube_draw), -1)
            row_of[name][draws.tube[rows]] = rows
        gas = outlook.judged[draws.tube_draw] & ((row_of["po2"] >= 0) | (row_of["so2"] >= 0))
        if gas.any():
            gas &= outlook.tubes["specimen_type"].str.contains("arterial|venous").fill_null(False).to_numpy()
        return np.flatnonzero(gas), {name: rows[gas] for name, rows in row_of.items()}

    def assess(self, outlook: Outlook) -> pl.DataFrame:
        (tubes, rows), draw = self._gases(outlook), outlook.draws.tube_draw
        table = {name: np.full(len(draw), np.nan) for name in ("log_ratio", *VALUES)}
        if len(tubes):
            features, values = gas_features(outlook, tubes, rows, list(self.factors))
            weights = self.weights.mean(0) if outlook.fold is None else self.weights[outlook.fold[draw[tubes]]]
            ratio = (np.column_stack(features.columns) * weights).sum(1) * np.where(_venous(outlook, tubes), -1, 1)
            for name, column in (values | {"log_ratio": ratio}).items():
                table[name][tubes] = column
        return pl.DataFrame(table, nan_to_null=True)

    def explain(self, outlook: Outlook, flagged: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, pl.DataFrame]:
        tubes, entered = flagged["tube"].to_numpy(), pl.col("entered")
        so2, spo2 = (pl.col(name).round().cast(pl.Int32) for name in ("so2", "spo2"))
        findings = flagged.with_columns(entered=outlook.tubes["specimen_type"].gather(tubes)).select(
            "tube",
            cause=pl.lit(self.name),
            reason=pl.format(
                "Entered as {}, but looks {}: its saturation is {}%{}.",
                entered,
                pl.when(entered == "arterial").then(pl.lit("venous")).otherwise(pl.lit("arterial")),
                so2,
                pl.format(", and the pulse oximeter read {}%", spo2).fill_null(""),
            ),
            action=pl.lit("Confirm the sample type."),
        )
        return findings, expected_ranges(outlook, tubes, Suspects(outlook.draws.tube_draw[tubes], tubes))

    def stored(self) -> Stored:
        return dict(vars(self))

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        return cls(**stored)


def _venous(outlook: Outlook, tubes: np.ndarray) -> np.ndarray:
    return outlook.draws.venous[outlook.draws.tube_starts[tubes]]


def _refined(features: Features, x: np.ndarray, venous: np.ndarray) -> np.ndarray:
    """The likeliest weights, given the prior and recorded types that are sometimes wrong."""
    prior, doubt = np.array(features.prior, float), np.array(features.doubt)
    if min(venous.sum(), (~venous).sum()) < _FEWEST_VENOUS:
        return prior
    base, reliable = np.log(venous.sum() / (~venous).sum()), 1 - _MISLABELLED.sum()

    def cost(moves: np.ndarray) -> tuple[float, np.ndarray]:
        truly = expit(x @ (prior + doubt * moves) + base)
        recorded = _MISLABELLED[0] + reliable * truly
        likelihood = np.where(venous, recorded, 1 - recorded)
        slope = np.where(venous, -1, 1) * reliable * truly * (1 - truly) / likelihood
        return moves @ moves / 2 - np.log(likelihood).sum(), moves + doubt * (slope @ x)

    return prior + doubt * minimize(cost, np.zeros(len(prior)), jac=True, method="L-BFGS-B").x
