"""The routes put together, behind the headers and the error handling that all of them share."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labvigil.formats.messages.plain import Submission
from labvigil.service.faults import UNFORESEEN, log_fault
from labvigil.service.running import Service
from labvigil.service.store import UnavailableError
from labvigil.service.web import administration, analysers, api, case, login, probes, queue, yields
from labvigil.service.web.visits import LoginNeededError, notice

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
}
_UNAVAILABLE = "The database is unavailable, so nothing was stored or checked. Try again."


def application(service: Service, *, secure: bool) -> FastAPI:
    """`secure` says that browsers reach it over HTTPS."""
    app = FastAPI(
        title="Labvigil",
        version=version("labvigil"),
        description=api.__doc__ or "",
        openapi_url="/api/openapi.json",
        docs=None,
        redirect_slashes=False,
        # Addresses and exceptions can name patients, and a host's agent would send them to its collector.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.secure = service, secure
    for part in (api, probes):
        app.include_router(part.router)
    for part in (login, queue, case, analysers, yields, administration):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in (HTTPException, RequestValidationError, UnavailableError, LoginNeededError, ClientDisconnect):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(_Guard)
    # The API reads its bodies itself, so as to keep even those that are invalid.
    submission = Submission.model_json_schema(ref_template="#/components/schemas/{model}")
    app.openapi()["components"]["schemas"] |= submission.pop("$defs") | {"Submission": submission}
    return app


def _refusal(request: Request, error: Exception) -> Response:
    headers: Any = None
    if isinstance(error, LoginNeededError):
        return RedirectResponse(error.location, 303)
    if isinstance(error, HTTPException):
        status, words, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, UnavailableError):
        status, words, headers = 503, _UNAVAILABLE, {"Retry-After": "2"}
    elif isinstance(error, RequestValidationError):
        status, words = 422, " ".join(f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
    elif isinstance(error, ClientDisconnect):
        status, words = 400, "The request was cut short."
    else:
        log_fault("answering over HTTP", error)
        status, words = 500, UNFORESEEN
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": words}, status, headers)
    return notice(words, status, headers)


class _Guard:
    """The server's own handler would log an exception's message, which may hold a patient's data."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in _HEADERS.items())]
            await send(message)

        try:
            await self._app(scope, receive, with_headers)
        except Exception as error:
            response = _refusal(Request(scope), error)
            if not started:
                await response(scope, receive, with_headers)
