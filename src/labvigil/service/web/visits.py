"""What every page needs: who is asking, the form that they sent, and a page to answer with."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any
from urllib.parse import parse_qs, urlencode
from zoneinfo import ZoneInfo

import polars as pl
from fastapi import Depends, HTTPException, Path, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment

from labvigil.formats import encode_table
from labvigil.reports import templates
from labvigil.reports.evidence import CAUSES
from labvigil.results.table import BY_RULE
from labvigil.service import accounts, audit
from labvigil.service.accounts import ADMINISTRATOR, User
from labvigil.service.configuration import Configuration
from labvigil.service.running import Service
from labvigil.service.store import now
from labvigil.service.web import words

COOKIE = "labvigil"
_LONGEST_FORM, _MOST_FIELDS, _LONGEST_TEXT = 2**16, 300, 2000
Number = Annotated[int, Path(ge=1, lt=2**62)]


class LoginNeededError(Exception):
    def __init__(self, request: Request) -> None:
        path = request.url.path
        self.location = "/login" + f"?{urlencode({'next': path})}" * (request.method == "GET" and path != "/")


async def _service(request: Request) -> Service:
    return request.app.state.service


Running = Annotated[Service, Depends(_service)]


async def body_of(request: Request, most: int, refusal: str) -> bytes:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) > most:
        raise HTTPException(413, refusal)
    async for piece in request.stream():
        body += piece
        if len(body) > most:
            raise HTTPException(413, refusal)
    return bytes(body)


@dataclass(frozen=True)
class Form:
    fields: Mapping[str, list[str]]

    def all(self, name: str) -> list[str]:
        return self.fields.get(name, [])

    def exact(self, name: str) -> str:
        return "".join(self.all(name)[:1])

    def text(self, name: str) -> str:
        return self.exact(name).strip()

    def number(self, name: str) -> int:
        return int(text) if (text := self.text(name)).isdecimal() and len(text) < 18 else -1


async def _form(request: Request) -> Form:
    if request.method != "POST":
        return Form({})
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(403, "That form came from another site, so nothing was saved.")
    too_long = f"That is too long, so nothing was saved. A note may have {_LONGEST_TEXT:,} characters."
    text = (await body_of(request, _LONGEST_FORM, too_long)).decode(errors="replace")
    if text.count("&") >= _MOST_FIELDS:
        raise HTTPException(413, too_long)
    fields = {
        name: [value.replace("\0", "").replace("\r\n", "\n") for value in values]
        for name, values in parse_qs(text).items()
    }
    if any(len(value) > _LONGEST_TEXT for values in fields.values() for value in values):
        raise HTTPException(413, too_long)
    return Form(fields)


Sent = Annotated[Form, Depends(_form)]


@dataclass(frozen=True)
class Visit:
    service: Service
    user: User
    form: Form
    configuration: Configuration

    def page(self, template: str, status: int = 200, problem: object = None, **data: Any) -> HTMLResponse:
        return self.fragment(template, status, health=self.service.health(), problem=problem, **data)

    def fragment(self, template: str, status: int = 200, **data: Any) -> HTMLResponse:
        shared = {"user": self.user, "live": self.configuration.live, "local": self.local, "now": now()}
        return rendered(template, status, **shared, **data)

    def record(self, action: str, detail: str = "") -> None:
        """In the audit trail."""
        with self.service.database.writing() as connection:
            audit.record(connection, self.user.name, action, detail)

    def download(self, table: pl.DataFrame, name: str, what: str, detail: str = "") -> Response:
        """With the byte-order mark by which a spreadsheet knows UTF-8. Nothing leaves before it is on record."""
        self.record(f"downloaded {what}", detail)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(b"\xef\xbb\xbf" + encode_table(table, name), media_type="text/csv", headers=headers)

    def local(self, utc: datetime) -> datetime:
        """On the laboratory's clock, or else this machine's."""
        zone = self.configuration.settings.time_zone
        return utc.replace(tzinfo=UTC).astimezone(ZoneInfo(zone) if zone else None).replace(tzinfo=None)


def _visit(request: Request, service: Running, form: Sent) -> Visit:
    by_itself = "x-refresh" in request.headers
    if not (user := accounts.user_of(service.database, request.cookies.get(COOKIE, ""), active=not by_itself)):
        raise LoginNeededError(request)
    if request.method == "POST" and not hmac.compare_digest(form.text("token").encode(), user.form_token.encode()):
        raise HTTPException(403, "That form is from an earlier login, so nothing was saved. Open the page again.")
    with service.database.reading() as connection:
        return Visit(service, user, form, service.known.current(connection))


Reviewer = Annotated[Visit, Depends(_visit)]


async def _administrator(visit: Reviewer) -> Visit:
    if visit.user.role != ADMINISTRATOR:
        raise HTTPException(403, "Only an administrator may do that.")
    return visit


Administrator = Annotated[Visit, Depends(_administrator)]


@cache
def _templates() -> Environment:
    environment = templates("labvigil.service.web")
    environment.auto_reload = False
    environment.filters |= {"duration": words.duration, "wall": words.wall_clock}
    environment.globals |= {"words": words, "causes": CAUSES, "by_rule": BY_RULE}
    return environment


def rendered(template: str, status: int = 200, headers: Any = None, **data: Any) -> HTMLResponse:
    return HTMLResponse(_templates().get_template(template).render(**data), status, headers)


def notice(problem: str, status: int, headers: Any = None) -> HTMLResponse:
    return rendered("notice.html", status, headers, user=None, problem=problem)


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
