"""A closer account of how correct chemistry tubes stray from the expectation, learnt from them alone.

The expectation is symmetric, and has one tail for a whole draw. But true changes are lopsided and often take one
analyte: urea falls more readily than sodium does, and glucose leaps by itself. Those are what pass for a fluid.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from labvigil.checks import density_network
from labvigil.checks.comparison import Comparison, Suspects
from labvigil.checks.density_network import Panels
from labvigil.expectation.ensemble import Outlook
from labvigil.expectation.history import OWN_LAST, OWN_SEEN
from labvigil.networks import Stored, Weights, nested, numbered
from labvigil.results.groups import sum_by
from labvigil.results.processes import teach
from labvigil.results.progress import each

_MOST_ANALYTES, _LEAST_SHARE = 24, 0.02  # of the tubes, in which an analyte must be measured
_SURVEYED = 2000  # tubes, from which the analytes are chosen
_IMPOSSIBLE = 30.0  # a log ratio
_NEAR_ZERO = 0.02  # of an analyte's median: below about this, results no longer change by proportions


@dataclass(frozen=True)
class _Layout:
    """The analytes that are followed, steadiest first, since those say most about the others."""

    analytes: np.ndarray
    step: np.ndarray  # as reported
    offset: np.ndarray  # added before the logarithm
    usual_spread: np.ndarray  # of the logarithm

    @classmethod
    def of(cls, c: Comparison, eligible: np.ndarray, steps: np.ndarray) -> Self:
        count = np.bincount(c.analyte, minlength=len(eligible)) * eligible
        common = np.argsort(-count, kind="stable")[:_MOST_ANALYTES]
        common = common[count[common] >= _LEAST_SHARE * len(c.size)]
        expected, spread = _expected(c)
        offset = steps[common] / 2 + _NEAR_ZERO * np.array([np.median(expected[c.analyte == a]) for a in common])
        usual = np.array(
            [np.median((spread / (expected + o))[c.analyte == a]) for a, o in zip(common, offset, strict=True)]
        )
        order = np.argsort(usual, kind="stable")
        return cls(common[order], steps[common][order], offset[order], usual[order])

    def places(self, c: Comparison) -> tuple[np.ndarray, np.ndarray]:
        """The results that are followed, and the place of each one's analyte. A bound is not a measurement."""
        rows, place = np.nonzero((c.analyte[:, None] == self.analytes) & (c.outlook.draws.bound[c.rows, None] == 0))
        return rows, place

    def logs(self, c: Comparison, values: np.ndarray) -> np.ndarray:
        """By tube, version and analyte, from versions of the results, one a column."""
        rows, place = self.places(c)
        table, offset = np.zeros((len(c.size), values.shape[1], len(self.analytes))), self.offset[place, None]
        table[c.case[rows], :, place] = np.log(np.maximum(values[rows] + offset, offset / 10))
        return table

    def panels(self, c: Comparison) -> Panels:
        (rows, place), width = self.places(c), len(self.analytes)

        def table(column: np.ndarray, absent: float = 0) -> np.ndarray:
            out = np.full((len(c.size), width, *column.shape[1:]), absent, float)
            out[c.case[rows], place] = column
            return out

        forecast, own = c.forecast.take(rows), c.own[rows]
        expected, in_units = (part[rows] for part in _expected(c))
        level = expected + self.offset[place]
        spread, loadings = in_units / level, table(forecast.loadings / forecast.spread[:, None])
        correlation = loadings @ loadings.transpose(0, 2, 1)
        correlation[:, range(width), range(width)] = 1
        whitening = np.linalg.inv(np.linalg.cholesky(correlation))
        left = 1 / whitening.diagonal(0, 1, 2)
        others = np.column_stack(
            [
                forecast.mean,
                np.arcsinh(own[:, OWN_SEEN] * (own[:, OWN_LAST] - forecast.mean) / forecast.spread),
                2 * np.log(spread / self.usual_spread[place]),
                np.ones(len(rows)),
            ]
        )
        coarseness = np.minimum(self.step[place] / in_units, 2)
        return Panels(
            table(np.ones(len(rows))),
            table(np.log(level)),
            table(spread, 1),
            np.tril(-whitening * left[..., None], -1),
            left,
            table(np.column_stack([own, others, left[c.case[rows], place], coarseness])),
            table(others),
            c.about,
            c.ward,
        )


def _expected(c: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Each result's expected value and spread, in its own unit."""
    scale = c.outlook.expectation.scale
    expected = scale.values(c.analyte, c.forecast.mean)
    return expected.clip(0), c.forecast.spread / np.exp(scale.stretched(c.analyte, expected)[1])


@dataclass(frozen=True)
class TubeDensity:
    layout: _Layout
    networks: list[Weights]  # one for each member of the expectation, and blind to the same patients

    @classmethod
    def fit(
        cls, training: Outlook, suspects: Suspects, eligible: np.ndarray, steps: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Learn from `suspects` in random order. `eligible` and the reporting `steps` are per analyte."""
        folds, batches = training.folds[suspects.draw], suspects.batches(training)
        layout = _Layout.of(
            Comparison(training, 0, suspects.take(np.arange(len(suspects))[:_SURVEYED])), eligible, steps
        )

        def seen(batch: np.ndarray) -> tuple[Panels, np.ndarray]:
            c = Comparison(training, int(folds[batch[0]]), suspects.take(batch))
            panels = layout.panels(c)
            single = (a.astype(np.float32) if a.dtype == float else a for a in vars(panels).values())
            return Panels(*single), layout.logs(c, c.values)[:, 0].astype(np.float32)

        parts, log_parts = zip(*each("Following correct tubes", seen, batches), strict=True)
        panels, logs, fold = Panels.joined(list(parts)), np.concatenate(log_parts), folds[np.concatenate(batches)]
        rounding = np.minimum(layout.step / 2 / np.exp(logs), 1).astype(np.float32)
        members, wards = training.expectation.members, len(training.expectation.scope.wards)
        generators = rng.spawn(len(members))

        def fit(member: int) -> Weights:
            taught = np.flatnonzero((fold != member) & panels.measured.any(1))
            return density_network.fit_network(panels, logs, rounding, taught, wards, generators[member])

        return cls(layout, teach("Learning how correct tubes stray", fit, members, int(panels.measured.sum())))

    def log_density(self, c: Comparison, member: int, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """By tube and version: of the reported results, were `values` the true ones and `kept` their slope."""
        (rows, _), logs = self.layout.places(c), self.layout.logs(c, values)
        # No share of a fluid leaves a patient with less than nothing.
        stretch = np.log(kept[rows]) + _IMPOSSIBLE * (values[rows] < np.minimum(c.values[rows], 0))
        density = density_network.log_density(self.networks[member], self.layout.panels(c), logs)
        return density - logs.sum(2) - sum_by(c.case[rows], stretch, len(c.size))

    def stored(self) -> Stored:
        return vars(self.layout) | nested({f"network{member}": net for member, net in enumerate(self.networks)})

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        return cls(_Layout(*(stored[field.name] for field in fields(_Layout))), numbered(stored, "network"))
