"""Judges the specimens whose verdicts are due. It only reads the store, so it can do that beside the filing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl
import sqlalchemy as sa

from labvigil.model import Model
from labvigil.service.configuration import Configuration, Configurations
from labvigil.service.faults import UNFORESEEN, log_fault
from labvigil.service.judging import Inputs, Judged, displaced, judge, unchecked
from labvigil.service.store import VALUES, Database, among
from labvigil.service.store.histories import Specimen, clock_of, latest_verdicts, specimens_by
from labvigil.service.store.schema import due, tubes
from labvigil.service.unstated_units import UnstatedUnits

_MOST_PATIENTS = 300  # at once
_DUE = due.select().order_by(due.c.id).limit(_MOST_PATIENTS)
_FLAGGED = sa.select(tubes.c.specimen_id).where(tubes.c.patient_id.in_(VALUES), tubes.c.flagged)


@dataclass(frozen=True)
class Examined:
    due: list[int]  # the rows that this answers
    judged: list[Judged]
    known_wrong: list[Specimen]  # confirmed errors, which need no judging
    gone: set[str]  # flagged specimens that their patient no longer has


class Examiner:
    def __init__(self, database: Database) -> None:
        self._database, self._known, self._units = database, Configurations(), UnstatedUnits()

    def examine(self) -> Examined | None:
        """Some of what is due, if anything is."""
        with self._database.reading() as connection:
            rows, clock, since = connection.execute(_DUE).all(), clock_of(connection), dict[str, float]()
            configuration = self._known.numbered(connection, clock.configuration)
            model = self._known.model(connection, configuration).ready  # before a specimen has to wait for that
            if not rows:
                return None
            for row in rows:
                since[row.patient_id] = min(row.hours, since.get(row.patient_id, row.hours))
            histories = specimens_by(connection, "patient_id", since, clock.turn)
            reached = [one for one in histories if one.tests is not None and one.hours >= since[one.patient_id]]
            wanted = [one for one in reached if not one.error]
            names = displaced(self._known.usage(connection, clock.usage_turn), model.manifest.scope)
            inputs = Inputs(
                clock.turn,
                configuration.id,
                False,
                self._units.doubted(connection, model, configuration, wanted),
                names,
            )
            # A partner takes long to find, and is looked for afterwards. One that has been found is not lost meanwhile.
            flagged = {row.specimen_id for row in among(connection, _FLAGGED, since)}
            had = latest_verdicts(connection, flagged & {one.specimen_id for one in wanted}).values()
            paired = {row.specimen_id for row in had if "partner_specimen_id" in row.finding}
            groups = {
                True: [one for one in wanted if one.specimen_id in paired],
                False: [one for one in wanted if one.specimen_id not in paired],
            }
            judged = [
                one
                for partners, group in groups.items()
                for one in _judged(
                    connection, model, configuration, replace(inputs, partners=partners), histories, group
                )
            ]
        gone = flagged - {one.specimen_id for one in histories}
        return Examined([row.id for row in rows], judged, [one for one in reached if one.error], gone)


def _judged(
    connection: sa.Connection,
    model: Model,
    configuration: Configuration,
    inputs: Inputs,
    histories: Sequence[Specimen],
    wanted: Sequence[Specimen],
) -> list[Judged]:
    """A patient whose results the checks fail on is told as not checked, and holds up no other."""
    arguments = connection, model, configuration, inputs, histories
    try:
        return judge(*arguments, wanted) if wanted else []
    except sa.exc.SQLAlchemyError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if len(patients := sorted({one.patient_id for one in wanted})) > 1:
            middle = patients[len(patients) // 2]
            halves = ([one for one in wanted if (one.patient_id < middle) == side] for side in (True, False))
            return [one for half in halves for one in _judged(*arguments, half)]
        log_fault("checking a specimen", error)
        finding = unchecked(model.id, f"The checks failed on this patient's results. {UNFORESEEN}")
        return [Judged(one, vars(inputs) | {"history": 0, "unused": []}, finding) for one in wanted]
