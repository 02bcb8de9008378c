"""What every check does."""

from typing import ClassVar, Protocol, Self

import numpy as np
import polars as pl

from labvigil.expectation.ensemble import Outlook
from labvigil.networks import Stored
from labvigil.results.settings import Settings


class UnsupportedError(Exception):
    """The training data cannot support a check. The message says why."""


class Check(Protocol):
    name: ClassVar[str]  # its column in the findings, and its key under [budget] and [prevalence]
    head_start: ClassVar[float]  # log of how much commoner it is than wrong blood, in tubes that could have either
    gives_way: ClassVar[bool]  # whether its probability is lowered as far as another check explains the tube

    @classmethod
    def fit(cls, training: Outlook, settings: Settings, rng: np.random.Generator) -> Self:
        """Learn from results that are mostly correct, or raise `UnsupportedError`."""

    def assess(self, outlook: Outlook) -> pl.DataFrame:
        """A row for each tube: `log_ratio`, of error against none, is null where the check does not apply.

        It uses nothing later than the tube's draw. Further columns are for `explain`. In training, each
        patient must be judged only by what was learnt without their fold, and a column `true_error`
        may mark the tubes that hindsight shows to be wrong, which then do not count against any budget.

        Optional columns settle a contest with other checks. `against_NAME` is the log ratio of this error against
        that check's. A check that pools a draw's evidence gives `by_itself`, the log ratio without the pooling,
        and `whole_draw`, whether it suspects every tube.
        """

    def explain(self, outlook: Outlook, flagged: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, pl.DataFrame]:
        """For rows of the assessment, with their `tube` and `probability`: a finding each, and their results.

        Findings have `tube`, `cause`, `reason` and `action`. Results are as `ranges.expected_ranges` gives them.
        """

    def stored(self) -> Stored: ...

    @classmethod
    def restore(cls, stored: Stored) -> Self: ...
