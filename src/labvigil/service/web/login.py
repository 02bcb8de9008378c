"""Logging in and out, and choosing a password."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from labvigil.results.errors import InputError
from labvigil.service import accounts
from labvigil.service.web.visits import COOKIE, Reviewer, Running, Sent, Visit, go_to, rendered

router = APIRouter()


def _entered(request: Request, secret: str, path: str) -> Response:
    response = go_to(path if re.fullmatch(r"(/[a-z]+)(/\d+)?", path) else "/")
    response.set_cookie(COOKIE, secret, httponly=True, samesite="lax", secure=request.app.state.secure)
    return response


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


@router.get("/login")
def login_page(after: Annotated[str, Query(alias="next")] = "/") -> Response:
    return rendered("login.html", user=None, problem=None, after=after, name="")


@router.post("/login")
def log_in(request: Request, service: Running, form: Sent) -> Response:
    try:
        secret = accounts.log_in(service.database, form.text("name"), form.exact("password"), _address(request))
    except InputError as error:
        status = 429 if isinstance(error, accounts.ThrottledError) else 401
        return rendered("login.html", status, user=None, problem=error, after=form.text("next"), name=form.text("name"))
    return _entered(request, secret, form.text("next"))


@router.get("/welcome")
def welcome_page(ticket: str = "") -> Response:
    """It takes a press of the button to use the ticket, since mail and chat programs fetch the links that they see."""
    return rendered("welcome.html", user=None, problem=None, ticket=ticket)


@router.post("/welcome")
def use_ticket(request: Request, service: Running, form: Sent) -> Response:
    try:
        with service.database.writing() as connection:
            secret = accounts.redeem(connection, form.text("ticket"))
    except InputError as error:
        return rendered("notice.html", 401, user=None, problem=error)
    return _entered(request, secret, "/")


@router.post("/logout")
def log_out(request: Request, visit: Reviewer) -> Response:
    with visit.service.database.writing() as connection:
        accounts.log_out(connection, request.cookies[COOKIE], visit.user.name)
    response = go_to("/login")
    response.delete_cookie(COOKIE)
    return response


def _password_page(visit: Visit, status: int = 200, problem: object = None) -> Response:
    return visit.page("password.html", status, problem, shortest=accounts.SHORTEST_PASSWORD)


@router.get("/password")
def password_page(visit: Reviewer) -> Response:
    return _password_page(visit)


@router.post("/password")
def choose_password(request: Request, visit: Reviewer) -> Response:
    database, form, name = visit.service.database, visit.form, visit.user.name
    try:
        if form.exact("password") != form.exact("again"):
            raise InputError("The two new passwords differ.")
        if visit.user.has_password:
            accounts.log_in(database, name, form.exact("present"), _address(request))
        password_hash = accounts.hashed(form.exact("password"))
    except InputError as error:
        return _password_page(visit, 422, error)
    with database.writing() as connection:
        return _entered(request, accounts.set_password(connection, name, password_hash), "/")
