"""One case: its page, and the reviewer's decisions."""

from fastapi import APIRouter, HTTPException, Response

from labvigil.results.errors import InputError
from labvigil.service import cases, review
from labvigil.service.verdict import ERRORS
from labvigil.service.web.case_evidence import evidence
from labvigil.service.web.visits import Form, Number, Reviewer, Visit, go_to

router = APIRouter(prefix="/cases")


def _page(visit: Visit, number: int, status: int = 200, problem: object = None) -> Response:
    with visit.service.database.reading() as connection:
        case = cases.case_numbered(connection, number)
        if case and case.joined_to:
            return _page(visit, case.joined_to, status, problem)
        if not case or not case.summary:
            raise HTTPException(404, "There is no such case, or it has passed the retention period.")
        shown = evidence(connection, case, visit.configuration.settings.catalogue)
    visit.record("viewed a case", f"case {number}")
    # After a conflict the typed words are kept, but the choice must be made afresh.
    kept = {name: values for name, values in visit.form.fields.items() if status != 409 or name in ("phoned", "note")}
    return visit.page("review.html", status, problem, case=case, sent=Form(kept), **shown)


@router.get("/{number}")
def case_page(visit: Reviewer, number: Number) -> Response:
    return _page(visit, number)


@router.get("/{number}/news")
def news(visit: Reviewer, number: Number, version: int) -> Response:
    with visit.service.database.reading() as connection:
        case = cases.case_numbered(connection, number)
    return visit.fragment("review_news.html", number=number, changed=bool(case and case.version != version))


@router.post("/{number}")
def decide(visit: Reviewer, number: Number) -> Response:
    form, who, step = visit.form, visit.user.name, visit.form.text("step")
    version, words = form.number("version"), {name: form.text(name) or None for name in ("phoned", "note")}
    outcome, _, reason = form.text("outcome").partition(":")
    try:
        with visit.service.database.turn() as turn:
            configuration = visit.service.known.numbered(turn.connection, turn.configuration)
            if step == "await":
                review.await_redraw(turn, number, version, who, **words)
            elif step == "reopen":
                review.reopen(turn, configuration, number, version, who, **words)
            else:
                words["reason"] = words["note"] if reason == "See note" else reason or None
                review.close(turn, configuration, number, version, who, outcome, form.all("wrong"), **words)
    except InputError as error:
        return _page(visit, number, 409 if isinstance(error, review.ConflictError) else 422, error)
    visit.service.wake()
    stay = step == "reopen" or (step != "await" and outcome in ERRORS)  # to see the results to correct
    return go_to(f"/cases/{number}" if stay else "/" if step == "await" else f"/?closed={number}")
