"""The review queue: critical values first, then holds that have waited too long, then by risk and age."""

from typing import Annotated, Any
from urllib.parse import urlencode

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Response

from labvigil.service import cases as states
from labvigil.service.patients import patients_by_id
from labvigil.service.store.schema import cases, specimens, tubes
from labvigil.service.switches import unheard
from labvigil.service.web.visits import Reviewer, Visit

router = APIRouter()
_PAGE = 50
_Text = Annotated[str, Query(max_length=200, pattern="^[^\x00]*$")]
_RISK = sa.func.round(100 * cases.c.risk)  # within a percentage point, the older comes first
_ORDER = cases.c.urgent.desc(), cases.c.escalated.desc(), _RISK.desc(), cases.c.id


async def _filters(
    ward: _Text = "",
    cause: _Text = "",
    state: _Text = "",
    find: _Text = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> dict[str, Any]:
    return {"ward": ward, "cause": cause, "state": state, "find": find.strip(), "page": page}


Filters = Annotated[dict[str, Any], Depends(_filters)]


def _conditions(asked: dict[str, Any]) -> list[Any]:
    state, find = asked["state"], asked["find"]
    usual = (*states.UNSETTLED, states.CLOSED) if find else states.UNSETTLED
    conditions: list[Any] = [cases.c.state.in_([state] if state and state != "escalated" else usual)]
    conditions += [cases.c.escalated] * (state == "escalated")
    conditions += [cases.c[key] == asked[key] for key in ("ward", "cause") if asked[key]]
    if find:
        forms = {find, find.upper(), find.lower()}
        named = sa.select(specimens.c.specimen_id).where(
            specimens.c.given_id.in_(forms) | specimens.c.patient_id.in_(forms)
        )
        conditions.append(cases.c.id.in_(sa.select(tubes.c.case_id).where(tubes.c.specimen_id.in_(named))))
    return conditions


def _lines(visit: Visit, asked: dict[str, Any]) -> dict[str, Any]:
    conditions = _conditions(asked)
    order = [cases.c.closed_at.desc()] if asked["state"] == states.CLOSED else _ORDER
    with visit.service.database.reading() as connection:
        total = connection.execute(sa.select(sa.func.count()).select_from(cases).where(*conditions)).scalar_one()
        pages = max(-(-total // _PAGE), 1)
        page = min(asked["page"], pages)
        query = cases.select().where(*conditions).order_by(*order).offset((page - 1) * _PAGE).limit(_PAGE)
        lines = connection.execute(query).all()
        people = patients_by_id(connection, (name for line in lines for name in line.summary.get("patients", [])))
        undelivered = unheard(connection, lines)
    chosen = {key: value for key, value in asked.items() if value and key != "page"}
    links = {step: urlencode(chosen | {"page": page + step}) for step in (-1, 0, 1) if 1 <= page + step <= pages}
    return {
        "lines": lines,
        "people": people,
        "unheard": undelivered,
        "total": total,
        "page": page,
        "pages": pages,
        "links": links,
        "chosen": chosen,
    }


@router.get("/")
def queue(visit: Reviewer, asked: Filters, closed: Annotated[int, Query(ge=0, lt=2**62)] = 0) -> Response:
    with visit.service.database.reading() as connection:
        last = states.case_numbered(connection, closed) if closed else None
        used = sa.select(cases.c.ward).where(cases.c.state.in_([*states.UNSETTLED, asked["state"]])).distinct()
        wards = sorted({*connection.execute(used).scalars(), asked["ward"]} - {None, ""})
    return visit.page(
        "queue.html", asked=asked, wards=[(ward, ward) for ward in wards], closed=last, **_lines(visit, asked)
    )


@router.get("/queue/lines")
def lines(visit: Reviewer, asked: Filters) -> Response:
    return visit.fragment("queue_lines.html", **_lines(visit, asked))


@router.get("/standing")
def standing(visit: Reviewer) -> Response:
    return visit.page("standing.html")
