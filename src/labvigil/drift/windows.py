"""The evidence that a stream has changed, weighed over how long ago that was and how large the change."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labvigil.drift.points import Streams
from labvigil.results.groups import changes
from labvigil.results.progress import each

WINDOWS = np.array([2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610, 987])  # results since the onset
_PRIOR = np.minimum(21 / WINDOWS, 1)  # a change that matters would have been noticed before a long window filled
_SIZES = np.array([0.25, 0.5, 1, 2])  # of the change, in the unit of a channel's terms
_GRAIN = 2.0**-16  # sums of multiples of this are exact, so they do not depend on where a stream was cut
_MOST_EVIDENCE = 600.0
_BATCH = 30_000


@dataclass(frozen=True)
class Terms:
    """For each point, a change of size s has the log likelihood ratio s * pull - s**2 * weight / 2."""

    pull: np.ndarray
    weight: np.ndarray


def window_sums(streams: Streams, terms: Terms) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of WINDOWS, the summed pull and weight at each point, had a change begun so many results ago.

    A point counts for less while the patient's earlier result is in the window too, since that would carry the
    change into its expectation. So each point has three terms, which leave the window at different times.
    """
    count, showing = len(streams), streams.showing
    gaps = np.vstack([np.zeros(count, int), streams.gaps])
    layer, point = np.nonzero((gaps < WINDOWS[-1]) & streams.counts & (terms.weight > 0))
    gap, opens = gaps[layer, point], changes(streams.stream)
    end = np.append(np.flatnonzero(opens)[1:], count)[np.cumsum(opens)[point] - 1]
    parts = [
        np.round(np.diff(share, axis=0, prepend=0)[layer, point] * term[point] / _GRAIN) * _GRAIN
        for term, share in ((terms.pull, showing), (terms.weight, showing**2))
    ]
    entering = [np.bincount(point, part, count) for part in parts]
    for window in WINDOWS:
        leaves = np.minimum(point + np.maximum(window - gap, 0), end)
        pull, weight = (
            np.cumsum(enters - np.bincount(leaves, part, count + 1)[:count], dtype=float)
            for enters, part in zip(entering, parts, strict=True)
        )
        yield pull, weight


def evidence(
    streams: Streams, terms: Terms, trust: np.ndarray, wanted: np.ndarray | None = None, *, rises_only: bool = False
) -> np.ndarray:
    """At each point, or each that is `wanted`, log(1 + Bayes factor) for a change, with the sign of the change.

    `trust` has a row for each stream number and a column for each window: the share of its sums that is believed.
    """

    def weigh(rows: slice) -> np.ndarray:
        part, chosen = (
            streams.part(rows),
            slice(None) if wanted is None or wanted[rows].all() else np.flatnonzero(wanted[rows]),
        )
        position, stream = part.position[chosen], part.stream[chosen]
        total, lean = np.zeros((2, len(stream)))
        windows = window_sums(part, Terms(terms.pull[rows], terms.weight[rows]))
        for sums, shorter, believed, prior in zip(windows, [0, *WINDOWS[:-1]], trust.T, _PRIOR, strict=True):
            share, (pull, weight) = believed[stream], (values[chosen] for values in sums)
            rise, cost = share * (pull if rises_only else np.abs(pull)), share * weight / 2
            factor = sum(np.exp((size * (rise - size * cost)).clip(-40, _MOST_EVIDENCE)) for size in _SIZES)
            factor = factor * prior * (position >= shorter)  # a young stream has no long windows yet
            total += factor
            lean += np.copysign(factor, pull)
        return np.copysign(np.log1p(total / (_PRIOR.sum() * len(_SIZES))), 1 if rises_only else lean)

    opens = np.flatnonzero(changes(streams.stream))
    cuts = [*opens[changes(opens // _BATCH)], len(streams)]
    return np.concatenate([[], *each("Weighing", weigh, list(map(slice, cuts[:-1], cuts[1:], strict=True)))])
