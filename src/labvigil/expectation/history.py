"""A patient's past, as a summary of fixed size for each analyte, and the network inputs made from it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dtbsv

from labvigil.expectation.treatments import EFFECTS, Treatments
from labvigil.results.draws import Draws
from labvigil.results.groups import changes, opener

# The summary's columns. Values are normal scores and times are hours.
LAST, SECOND, THIRD, AT, GAP, COUNT, RECENT, RECENT_WEIGHT, USUAL, USUAL_WEIGHT, SPREAD, JUMP = range(12)
RECENT_HOURS, USUAL_HOURS = 72.0, 2 * 365 * 24.0
EPISODE_GAP_HOURS = 5 * 24.0  # a longer pause between draws starts a new episode of care
CONTEXT_ANALYTES = 48  # the commonest analytes inform the expectation of all the others
_SUMMARY_SIZE = JUMP + 1
# The places of some of `History.own`'s inputs.
OWN_LAST, OWN_TO_SECOND, OWN_TO_USUAL, OWN_SEEN, OWN_VENOUS = 0, 1, 4, 5, 17
OWN_CANDIDATES, OWN_SUMMARY, OWN_TREATED = 5, [5, 7, 8, 15, 16, 17, 18, 19, 20], [19, 20]


def summarised(score: np.ndarray, hours: np.ndarray, opens: np.ndarray) -> np.ndarray:
    """The summary after each result of consecutive series, which start where `opens`."""
    new, seen = np.empty((_SUMMARY_SIZE, len(score))), ~opens
    place = np.arange(len(score))
    earlier, count = place - seen, place - opener(opens)
    new[LAST], new[SECOND], new[THIRD] = score, score[earlier], score[earlier[earlier]]
    new[AT], new[GAP], new[COUNT] = hours, hours - hours[earlier], count + 1
    for mean, weight, memory, kept in (
        (RECENT, RECENT_WEIGHT, RECENT_HOURS, 0.8),
        (USUAL, USUAL_WEIGHT, USUAL_HOURS, 0.98),
    ):
        new[weight] = _running(seen * kept * np.exp(-new[GAP] / memory), np.ones(len(score)))
        new[mean] = _running(1 - 1 / new[weight], score / new[weight])
    for size, reference, least in ((SPREAD, USUAL, 0.05), (JUMP, LAST, 0.15)):
        share = seen * np.maximum(1 / np.maximum(count, 1), least)
        new[size] = _running(seen * (1 - share), share * np.minimum(np.abs(score - new[reference, earlier]), 2))
    return new.T


def _running(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Each is `kept` times the one before, plus `added`. That is a bidiagonal system, which BLAS solves in one call."""
    bands = np.zeros((2, len(kept)), order="F")
    bands[1, :-1] = -kept[1:]
    return dtbsv(1, bands, added, lower=1, diag=1) if len(kept) else added


@dataclass(frozen=True)
class History:
    """What was known before each draw. Index -1 means nothing."""

    draws: Draws
    summaries: np.ndarray  # after each result, and a last row for the empty history
    before: np.ndarray  # per result: the summary of its own analyte from earlier draws
    latest: np.ndarray  # per draw and context analyte: the same
    pause: np.ndarray  # per draw: hours since the draw before, or NaN
    episode: np.ndarray  # per draw: hours since the episode of care began
    treatments: Treatments | None = None

    @classmethod
    def of(cls, draws: Draws, scores: np.ndarray, analytes: int, *, remember: bool = True) -> History:
        """Without `remember`, every draw is a first visit."""
        person = draws.patient if remember else np.arange(len(draws))
        patient, hours = person[draws.draw], draws.hours[draws.draw]
        order = np.argsort(patient * analytes + draws.analyte, kind="stable")
        opens = changes(patient[order], draws.analyte[order])
        previous = np.where(opens, -1, np.roll(order, 1))
        before = np.full(len(order) + 1, -1)
        before[order] = previous[opener(opens | changes(draws.draw[order]))]

        summaries = np.zeros((len(order) + 1, _SUMMARY_SIZE))
        summaries[order] = summarised(scores[order], hours[order], opens)

        new_patient = changes(person)
        latest = np.full((len(draws) + 1, min(analytes, CONTEXT_ANALYTES)), -1, np.int32)
        common = np.flatnonzero(draws.analyte < latest.shape[1])
        latest[draws.draw[common] + 1, draws.analyte[common]] = common
        latest = np.maximum.accumulate(latest[:-1])
        latest[latest < draws.starts[opener(new_patient), None]] = -1
        pause = np.where(new_patient, np.nan, np.diff(draws.hours, prepend=0))
        episode = draws.hours - draws.hours[opener(~(pause < EPISODE_GAP_HOURS))]
        return cls(draws, summaries, before, latest, pause, episode)

    def without_previous(self) -> History:
        """The same, had each analyte's latest draw never been taken."""
        return replace(self, before=self.before[self.before], latest=self.before[self.latest])

    def own(self, rows: np.ndarray) -> np.ndarray:
        """Inputs from each result's own analyte. The first five are candidates for its mean."""
        s = self.summaries.take(self.before[rows], 0).T
        since = np.abs(self.draws.hours[self.draws.draw[rows]] - s[AT]).astype(np.float32)
        s = s.astype(np.float32, order="C")
        last, seen = s[LAST], s[COUNT] > 0
        treated = np.zeros((len(EFFECTS), len(rows)))
        if self.treatments:
            treated = seen * self.treatments.between(self.draws.draw[self.before[rows]], self.draws.draw[rows]).T
        return np.array(
            [
                last,
                *(s[other] - last for other in (SECOND, THIRD, RECENT, USUAL)),
                seen,
                s[COUNT] > 1,
                np.log1p(s[COUNT]) / 2,
                seen * (np.log1p(since) / 2 - 1.5),
                *(seen * np.exp(-np.minimum(since / span, 20)) for span in (3, 24, 240)),
                np.log1p(s[GAP]) / 3,
                s[RECENT_WEIGHT] / 3,
                2 * s[SPREAD],
                2 * s[JUMP],
                np.abs(s[SECOND] - last),
                self.draws.venous[rows],
                seen * self.draws.venous[self.before[rows]],
                *treated,
            ],
            np.float32,
        ).T.copy()

    def news(self, chosen: np.ndarray, rows: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """For each result: the common analytes measured since its own last value, and that value, as they fade.

        A blood gas an hour ago says more of the bicarbonate than yesterday's bicarbonate does.
        `draw` is each row's place among the `chosen` draws.
        """
        latest, own = self.latest[chosen], self.before[rows, None]
        last, at = self.summaries[:, LAST], self.summaries[:, AT]
        fresh = ((latest >= 0) / (1 + np.abs(self.draws.hours[chosen, None] - at[latest]) / 12)).astype(np.float32)
        fresh = fresh.take(draw, 0) * ((at[latest].take(draw, 0) > at[own]) | (own < 0))
        return np.hstack([fresh * last[latest].astype(np.float32).take(draw, 0), fresh * last[own].astype(np.float32)])

    def context(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inputs for each draw: those about the patient, and those about each common analyte.

        Age and sex come first. Every input is zero where it is unknown, so that one that training
        never saw has no effect later.
        """
        draws, latest = self.draws, self.latest[chosen]
        last, second, at, jump = (self.summaries[:, column][latest] for column in (LAST, SECOND, AT, JUMP))
        seen = latest >= 0
        fresh = seen / (1 + np.abs(draws.hours[chosen, None] - at) / 24)
        step, weight = (last - second) * fresh, fresh.sum(1) + 1
        age, pause, clock = draws.age[chosen], self.pause[chosen], draws.clock[chosen] * (2 * np.pi / 24)
        about = [
            np.nan_to_num((age - 60) / 20),
            ~np.isnan(age),
            draws.sex[chosen],
            ~np.isnan(pause),
            np.nan_to_num(np.log1p(pause) / 2 - 1),
            np.log1p(self.episode[chosen]) / 4,
            -np.expm1(-self.episode[chosen] / 12),
            np.sin(clock),
            (np.cos(clock) - 1) / 2,
            np.log(draws.size[chosen]) - 2,
            3 * np.abs(step).sum(1) / weight,
            3 * (jump * fresh).sum(1) / weight,
            (np.abs(last) * fresh).sum(1) / weight,
        ]
        return np.array(about, np.float32).T.copy(), np.stack([last, last * fresh, step, fresh], 1, dtype=np.float32)
