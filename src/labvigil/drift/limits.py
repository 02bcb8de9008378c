"""Alarm episodes, and the limits at which the laboratory's history would have had a stated number of them."""

import numpy as np

from labvigil.results.groups import changes

RATES = np.geomspace(0.01, 1000, 51)  # false alarms a month, at which a model keeps its limits
CALM = 0.5  # an episode ends when the signal falls below this share of the limit
_SHARES = {"shift": 0.85, "imprecision": 0.15}  # of the false alarms
KINDS = tuple(_SHARES)
_TRIED = np.arange(3, 40, 0.25)
_ANCHOR = 50  # episodes, below which counts are too few to be read off and the tail is fitted
_BEYOND_CHANCE = 8.0  # so far above the anchor, an episode in the history was a true change


def signal_of(evidence: np.ndarray, limit: float, kind: str) -> np.ndarray:
    """1 at the limit. For a shift it grows like a z score. Imprecision hardly shows until it nears its limit."""
    ratio = np.abs(evidence) / limit
    return np.sqrt(ratio) if kind == "shift" else np.minimum(ratio**2, np.sqrt(ratio))


def episodes(stream: np.ndarray, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last point in alarm, for each episode.

    >>> episodes(np.zeros(6), np.array([0.2, 1.1, 0.8, 1.3, 0.4, -1.0]))
    (array([1, 5]), array([3, 5]))
    """
    size = np.abs(signal)
    alarms = np.flatnonzero(size >= 1)
    opens = changes(stream[alarms], np.cumsum(size < CALM)[alarms])
    return alarms[opens], alarms[np.roll(opens, -1)]


def fit_limits(stream: np.ndarray, evidence: np.ndarray, kind: str, months: float) -> np.ndarray:
    """The limit for each of RATES. The count of false episodes falls exponentially as the limit rises."""

    def count(limit: float) -> int:
        return len(episodes(stream, signal_of(evidence, limit, kind))[0])

    # Only the points near an alarm, and the first calm one after each stretch, decide the counts.
    near = signal_of(evidence, _TRIED[0], kind) >= CALM
    near |= np.roll(near, 1)
    stream, evidence = stream[near], evidence[near]
    counts = np.maximum.accumulate([count(limit) for limit in _TRIED[::-1]])[::-1]
    beyond = round(_BEYOND_CHANCE / (_TRIED[1] - _TRIED[0]))
    chance = counts[:-beyond] - counts[beyond:]
    anchor = int(np.flatnonzero(chance >= min(_ANCHOR, chance.max()))[-1]) if chance.any() else 0
    false = counts[: anchor + beyond] - counts[anchor + beyond]
    # By theory the mean excess of a log Bayes factor over a high limit is 1, which counts as 30 episodes.
    excess = (np.trapezoid(false[anchor:], _TRIED[anchor : anchor + beyond]) + 30) / (false[anchor] + 30)
    wanted, at_anchor = RATES * _SHARES[kind] * months, max(false[anchor], 1)
    read_off = np.interp(-np.log(wanted), -np.log(false[: anchor + 1].clip(1)), _TRIED[: anchor + 1])
    return np.where(wanted < at_anchor, _TRIED[anchor] + excess * np.log(at_anchor / wanted), read_off)
