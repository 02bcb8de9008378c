"""Starting and stopping: the sockets, the rules for listening beyond this machine, and the threads."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import uvicorn

from labvigil.formats.feed import Test
from labvigil.model import Model
from labvigil.results.errors import InputError
from labvigil.results.settings import Service as Listening
from labvigil.results.settings import Settings
from labvigil.service import accounts
from labvigil.service.configuration import Configurations
from labvigil.service.lis import is_loopback, line_to
from labvigil.service.listener import Listener
from labvigil.service.running import Service
from labvigil.service.setup import set_up
from labvigil.service.store import Database
from labvigil.service.web import application

MOST_HTTP_CONNECTIONS = 256


@dataclass(frozen=True)
class Server:
    url: str
    host: str
    mllp_port: int | None
    model_id: str
    live: frozenset[str]
    notes: list[str]


@contextmanager
def running(
    database: Database,
    model: Model | None,
    settings: Settings | None,
    codes: dict[str, Test] | None,
    who: str,
    host: str,
    port: int,
    mllp_port: int | None,
) -> Iterator[Server]:
    """Settings or codes that are not given stay as they were stored. Nothing is stored unless the service can start."""
    with database.reading() as connection:
        using = settings or Configurations().current(connection).settings
    listening, notes = using.service, list[str]()
    tls = _tls(listening)
    _check_reach(host, listening, mllp=mllp_port is not None)
    with ExitStack() as stack:
        service = Service(database, line_to(using.lis))
        with _bound(host, port, "--port"):
            web = stack.enter_context(
                socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            )
        web.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its header
        listener = None
        if mllp_port is not None:
            with _bound(host, mllp_port, "--mllp-port"):
                listener = stack.enter_context(Listener((host, mllp_port), service, listening.allowed_senders, tls))
        set_up(database, who, settings, codes, model)
        with database.reading() as connection:
            configuration = service.known.current(connection)
            in_service = service.known.model(connection, configuration)
            if not accounts.listing(connection)[0]:
                notes.append("To use the pages, add a user: labvigil admin add-user NAME --role administrator")
        if model and model.id != in_service.id:
            notes.append(
                f"Model {in_service.id} stays in service, though --model is {model.id}. "
                "To change it, run labvigil admin use-model PATH."
            )
        service.start()
        stack.callback(service.stop)
        if listener:
            threading.Thread(target=listener.serve_forever, args=(0.1,), daemon=True).start()
            stack.callback(listener.shutdown)
        stack.enter_context(_serving(service, web, listening))
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{web.getsockname()[1]}"
        yield Server(
            url, host, listener.server_address[1] if listener else None, in_service.id, configuration.live, notes
        )


@contextmanager
def _serving(service: Service, web: socket.socket, listening: Listening) -> Iterator[None]:
    proxies = [str(network) for network in listening.proxy_addresses]
    config = uvicorn.Config(
        application(service, secure=bool(listening.tls_certificate or listening.behind_proxy)),
        log_config=None,
        log_level="error",
        access_log=False,  # an address may name a specimen
        server_header=False,
        lifespan="off",
        ws="none",
        proxy_headers=listening.behind_proxy,
        forwarded_allow_ips=proxies,
        limit_concurrency=MOST_HTTP_CONNECTIONS,
        timeout_graceful_shutdown=5,
        ssl_certfile=listening.tls_certificate,
        ssl_keyfile=listening.tls_key,
    )
    config.load()
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([web],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _check_reach(host: str, listening: Listening, *, mllp: bool) -> None:
    if is_loopback(host):
        return
    if not (listening.tls_certificate or listening.behind_proxy):
        raise InputError(
            f"Listening on {host} would put patient data on the network in the clear. In settings, under [service], "
            "give tls_certificate and tls_key, or declare a proxy that encrypts, with behind_proxy = true."
        )
    if mllp and not listening.allowed_senders:
        raise InputError(
            f"MLLP has no login, so listening on {host} needs the senders' addresses. In settings, under [service], "
            'give allowed_senders = ["10.0.0.5"]; or turn MLLP off with --no-mllp.'
        )


def _tls(listening: Listening) -> ssl.SSLContext | None:
    if not listening.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(listening.tls_certificate, listening.tls_key, password="")
    except OSError as error:
        cause = (
            "they should be a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise InputError(f"[service] tls_certificate and tls_key cannot be used: {cause}.") from None
    return context


@contextmanager
def _bound(host: str, port: int, option: str) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another with --host or {option}."
        ) from None
