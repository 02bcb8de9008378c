"""Stored messages to stored verdicts. All that has come meanwhile is taken together, so it speeds up under load."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import polars as pl
import sqlalchemy as sa

from labvigil.model import Model
from labvigil.service import cases
from labvigil.service.configuration import Configuration, Configurations
from labvigil.service.faults import UNFORESEEN, log_fault
from labvigil.service.filing import file_messages
from labvigil.service.intake import FILED, REFUSED, WAITING, reason_of
from labvigil.service.judging import Inputs, Judged, displaced, judge, unchecked
from labvigil.service.revisions import record, restate
from labvigil.service.store import VALUES, Database, UnavailableError, among
from labvigil.service.store.histories import Specimen, clock_of, latest_verdicts, specimens_by
from labvigil.service.store.packing import unpacked
from labvigil.service.store.schema import due, messages, specimens, tubes

_MOST_MESSAGES, _MOST_BYTES, _MOST_PATIENTS = 250, 2**21, 300  # at once
_UNIT_SAMPLE = 20_000  # results
_WAITING = (
    sa.select(messages.c.id, sa.func.length(messages.c.body).label("size"))
    .where(messages.c.state == WAITING)
    .order_by(messages.c.id)
    .limit(_MOST_MESSAGES)
)
_STILL_WAITING = messages.c.id.in_(VALUES) & (messages.c.state == WAITING)
_TAKE = messages.update().where(_STILL_WAITING).values(state=FILED, turn=sa.bindparam("number")).returning(messages)
_DUE = due.select().order_by(due.c.id).limit(_MOST_PATIENTS)
_DONE = due.delete().where(due.c.id.in_(VALUES))
_FLAGGED = sa.select(tubes.c.specimen_id).where(tubes.c.patient_id.in_(VALUES), tubes.c.flagged)


class Screener:
    def __init__(self, database: Database, known: Configurations) -> None:
        self._database, self._known = database, known
        self._unitless: tuple[str, pl.DataFrame] = ("", pl.DataFrame())

    def step(self) -> bool:
        """Whether there was anything to do."""
        with self._database.reading() as connection:
            waiting = connection.execute(_WAITING).all()
        sizes = accumulate((message.size for message in waiting), initial=0)
        if waiting:
            self._file([message.id for message, size in zip(waiting, sizes, strict=False) if size < _MOST_BYTES])
        return self._judge() or bool(waiting)

    def _file(self, numbers: list[int]) -> None:
        """A message that cannot be read is found by halving, and refused alone."""
        try:
            with self._database.turn() as turn:
                stored = sorted(among(turn.connection, _TAKE, numbers, number=turn.number), key=lambda row: row.id)
                usage = self._known.changeable(turn)
                file_messages(turn, stored, self._known.numbered(turn.connection, turn.configuration), usage)
                self._known.keep(turn, usage)
        except UnavailableError:
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            if len(numbers) > 1:
                self._file(numbers[: len(numbers) // 2])
                self._file(numbers[len(numbers) // 2 :])
                return
            refusing = messages.update().where(_STILL_WAITING).values(state=REFUSED, reason=reason_of(error))
            with self._database.writing() as connection:
                among(connection, refusing, numbers)

    def _judge(self) -> bool:
        with self._database.reading() as connection:
            if not (rows := connection.execute(_DUE).all()):
                return False
            clock, since = clock_of(connection), dict[str, float]()
            for row in rows:
                since[row.patient_id] = min(row.hours, since.get(row.patient_id, row.hours))
            configuration = self._known.numbered(connection, clock.configuration)
            model = self._known.model(connection, configuration)
            histories = specimens_by(connection, "patient_id", since, clock.turn)
            reached = [one for one in histories if one.tests is not None and one.hours >= since[one.patient_id]]
            wanted = [one for one in reached if not one.error]
            names = displaced(self._known.usage(connection, clock.usage_turn), model.manifest.scope)
            inputs = Inputs(
                clock.turn, configuration.id, False, self._doubted(connection, model, configuration, wanted), names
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
        with self._database.turn() as turn:
            configuration = self._known.numbered(turn.connection, turn.configuration)
            record(turn, configuration, judged)
            if known_wrong := [one for one in reached if one.error]:
                restate(turn, configuration, known_wrong)
            if gone := flagged - {one.specimen_id for one in histories}:
                cases.withdraw(turn, gone - {s.specimen_id for s in specimens_by(turn.connection, "specimen_id", gone)})
            among(turn.connection, _DONE, [row.id for row in rows])
        return True

    def _doubted(
        self, connection: sa.Connection, model: Model, configuration: Configuration, new: Sequence[Specimen]
    ) -> dict[str, str]:
        """Whether an unstated unit is the model's is told from the laboratory's recent results, not one patient's."""
        scope, (model_id, sample) = model.manifest.scope, self._unitless
        if model_id != model.id:
            recent = specimens.select().where(specimens.c.until.is_(None)).order_by(specimens.c.id.desc())
            sample = scope.unitless(unpacked(connection.execute(recent.limit(_UNIT_SAMPLE // 10)).all()[::-1]))
        if (fresh := scope.unitless(unpacked(new))).height:
            sample = pl.concat([sample, fresh]).unique(["specimen_id", "analyte"], keep="last", maintain_order=True)
        self._unitless = model.id, sample.tail(_UNIT_SAMPLE)
        return scope.doubted_units(sample, configuration.settings.catalogue) if sample.height else {}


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
        return [Judged(one, vars(inputs) | {"history": 0}, finding) for one in wanted]
