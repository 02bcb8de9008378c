"""The administrator's page: switches, budgets, the feed, users, tokens and the audit trail."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse

from labvigil.model import PROBABILITIES
from labvigil.results.errors import InputError
from labvigil.results.settings import decode
from labvigil.service import accounts, audit, intake, switches
from labvigil.service.configuration import use_budgets
from labvigil.service.judging import unchecked_tests
from labvigil.service.store import Turn
from labvigil.service.store.histories import clock_of
from labvigil.service.store.schema import messages, outbox
from labvigil.service.web.visits import Administrator, Number, Visit, go_to

router = APIRouter(prefix="/admin")
_LISTED = 20


def _page(visit: Visit, status: int = 200, problem: object = None, secret: tuple[str, str] | None = None) -> Response:
    configuration, known = visit.configuration, visit.service.known
    with visit.service.database.reading() as connection:
        model, (users, tokens) = known.model(connection, configuration), accounts.listing(connection)
        refusals = sa.select(outbox.c.answer).where(outbox.c.refusals > 0).order_by(outbox.c.id.desc()).limit(1)
        shown = {
            "refused": intake.refused(connection, _LISTED),
            "last_refusal": connection.execute(refusals).scalar(),
            "trail": audit.trail(connection, _LISTED).reverse().rows(named=True),
            "unchecked": unchecked_tests(
                known.usage(connection, clock_of(connection).usage_turn),
                model.manifest.scope,
                configuration.settings.catalogue,
            ),
        }
    budgets = model.manifest.budgets(configuration.settings)
    shown |= {"model": model, "budgets": budgets, "lis": configuration.settings.lis, "users": users, "tokens": tokens}
    return visit.page("admin.html", status, problem, secret=secret, **shown)


def _doing(visit: Visit, action: Callable[[Turn], Any], then: str | Callable[[Any], tuple[str, str]]) -> Response:
    """`then` is where to go, or says how to show a secret that the action made. It is shown once, and never stored."""
    try:
        with visit.service.database.turn() as turn:
            made = action(turn)
    except InputError as error:
        return _page(visit, 422, error)
    visit.service.wake()
    return go_to(then) if isinstance(then, str) else _page(visit, secret=then(made))


@router.get("")
def administration(visit: Administrator) -> Response:
    return _page(visit)


@router.post("/switches")
def switch(visit: Administrator) -> Response:
    live = [] if visit.form.text("step") == "off" else visit.form.all("live")
    after = "/admin/holds" if not live or visit.configuration.live - set(live) else "/admin"
    return _doing(visit, lambda turn: switches.switch(turn, visit.configuration, visit.user.name, live), after)


@router.get("/holds")
def holds(visit: Administrator) -> Response:
    with visit.service.database.reading() as connection:
        return visit.page("holds.html", holds=switches.open_holds(connection, 10 * _LISTED).rows(named=True))


@router.get("/holds.csv")
def holds_file(visit: Administrator) -> Response:
    with visit.service.database.reading() as connection:
        table = switches.open_holds(connection)
    return visit.download(table, "holds.csv", "the open holds")


@router.post("/budgets")
def budgets(visit: Administrator) -> Response:
    given = {check: text.replace(",", ".") for check in PROBABILITIES if (text := visit.form.text(check))}
    return _doing(visit, lambda turn: use_budgets(turn, visit.user.name, given), "/admin")


@router.post("/refused")
def refused(visit: Administrator) -> Response:
    def act(turn: Turn) -> None:
        if visit.form.text("step") == "again":
            intake.read_again(turn, visit.user.name)
        else:
            intake.dismiss(turn, visit.user.name, visit.form.number("up_to"))

    return _doing(visit, act, "/admin")


@router.get("/messages/{number}")
def message(visit: Administrator, number: Number) -> Response:
    with visit.service.database.reading() as connection:
        body = connection.execute(sa.select(messages.c.body).where(messages.c.id == number)).scalar()
    if body is None:
        raise HTTPException(404, "There is no such message.")
    visit.record("viewed a message", f"message {number}")
    return PlainTextResponse("\n".join(decode(body, visit.configuration.settings.encoding).splitlines()))


@router.post("/users")
def users(request: Request, visit: Administrator) -> Response:
    who, form = visit.user.name, visit.form

    def link(ticket: str) -> tuple[str, str]:
        return (
            "Give this link to the user. It works once, within a day.",
            f"{str(request.base_url).rstrip('/')}{accounts.WELCOME}{ticket}",
        )

    if name := form.text("remove"):
        return _doing(visit, lambda turn: accounts.remove_user(turn.connection, who, name), "/admin")
    if name := form.text("reset"):
        return _doing(visit, lambda turn: accounts.reset_user(turn.connection, who, name), link)
    return _doing(
        visit, lambda turn: accounts.add_user(turn.connection, who, form.text("name"), form.text("role")), link
    )


@router.post("/tokens")
def tokens(visit: Administrator) -> Response:
    who, form = visit.user.name, visit.form
    if name := form.text("remove"):
        return _doing(visit, lambda turn: accounts.remove_token(turn.connection, who, name), "/admin")
    words = "Copy this token now. It cannot be shown again."
    return _doing(visit, lambda turn: accounts.add_token(turn.connection, who, form.text("name")), lambda t: (words, t))


@router.get("/audit.csv")
def trail(visit: Administrator) -> Response:
    with visit.service.database.reading() as connection:
        table = audit.trail(connection)
    return visit.download(table, "audit.csv", "the audit trail")
