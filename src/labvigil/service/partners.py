"""A second look at flagged tubes, among the other patients of their ward, whenever there is news of one nearby."""

from dataclasses import replace
from itertools import batched

import sqlalchemy as sa

from labvigil.checks.partners import REACH
from labvigil.service.configuration import Configurations, write_note
from labvigil.service.judging import Inputs, Judged, judge
from labvigil.service.revisions import record
from labvigil.service.store import Database, Record
from labvigil.service.store.histories import clock_of, latest_verdicts, specimens_by
from labvigil.service.store.schema import notes, specimens, tubes, verdicts

_CURSOR, _VERDICTS_AT_ONCE, _TUBES_AT_ONCE = "partners", 2000, 20
_NEWS = (
    sa.select(verdicts.c.id, specimens.c.ward, specimens.c.hours)
    .join(specimens, specimens.c.id == verdicts.c.version)
    .where(verdicts.c.id > sa.bindparam("after"))
    .order_by(verdicts.c.id)
    .limit(_VERDICTS_AT_ONCE)
)
_NEARBY = sa.select(tubes.c.specimen_id, tubes.c.hours).where(
    tubes.c.ward == sa.bindparam("ward"),
    tubes.c.hours.between(sa.bindparam("start"), sa.bindparam("end")),
    tubes.c.flagged,
)


def seen_up_to(connection: sa.Connection) -> int:
    """The last verdict that has been taken into account."""
    return connection.execute(sa.select(notes.c.turn).where(notes.c.name == _CURSOR)).scalar() or 0


def look_for_partners(database: Database, known: Configurations) -> bool:
    with database.reading() as connection:
        if not (news := connection.execute(_NEWS, {"after": seen_up_to(connection)}).all()):
            return False
        clock, near = clock_of(connection), set[str]()
        for ward in {row.ward for row in news if row.ward}:
            times = {row.hours for row in news if row.ward == ward}
            found = connection.execute(_NEARBY, {"ward": ward, "start": min(times) - REACH, "end": max(times) + REACH})
            near |= {name for name, hours in found if any(abs(hours - time) <= REACH for time in times)}
        configuration = known.numbered(connection, clock.configuration)
        model, judged = known.model(connection, configuration), []
        # A verdict that another model gave stands until its own patient has news.
        last = {
            n: v
            for n, v in latest_verdicts(connection, near).items()
            if "wrong_blood" in v.finding and v.finding["model_id"] == model.id
        }
        suspects = [one for one in specimens_by(connection, "specimen_id", last, clock.turn) if not one.error]
        for some in batched(suspects, _TUBES_AT_ONCE, strict=False):
            before = Inputs.stored(last[some[-1].specimen_id].inputs)
            inputs = replace(before, turn=clock.turn, configuration=configuration.id, partners=True)
            histories = specimens_by(connection, "patient_id", (one.patient_id for one in some), clock.turn)
            judged += judge(connection, model, configuration, inputs, histories, some)
    with database.turn() as turn:
        record(
            turn, known.numbered(turn.connection, turn.configuration), [one for one in judged if _differs(one, last)]
        )
        write_note(turn.connection, _CURSOR, news[-1].id, turn.at)
    return len(news) == _VERDICTS_AT_ONCE


def _differs(judged: Judged, last: dict[str, Record]) -> bool:
    """Only the partner is news here. A budget that has changed since, say, does not reach back to an old verdict."""
    return judged.finding.get("partner_specimen_id") != last[judged.specimen.specimen_id].finding.get(
        "partner_specimen_id"
    )
