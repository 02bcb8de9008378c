"""The line to the LIS: HL7 over MLLP, or JSON to a webhook. Nothing is connected to unless settings name it."""

import ipaddress
import socket
import ssl
from datetime import datetime
from typing import Any, Protocol

import httpx

from labvigil.formats.messages import writing
from labvigil.formats.messages.mllp import Frames, NotMllpError, framed
from labvigil.results.errors import InputError
from labvigil.results.settings import Lis, decode

_PATIENCE, _LONGEST_ANSWER = 10, 2**20  # seconds; bytes
_IN_THE_HEADER = ("patient_id", "patient_authority", "specimen_id", "collected_at")
_ABOUT_THE_MESSAGE = (400, 409, 413, 422)  # any other failure would befall the next message too


class AwayError(Exception):
    """The LIS cannot be reached, or takes nothing. The message holds no patient data."""


class Line(Protocol):
    def send(self, kind: str, body: dict[str, Any]) -> str | None:
        """None if the LIS took it, or else the refusal of this one message."""

    def close(self) -> None: ...


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def line_to(lis: Lis) -> Line | None:
    try:
        trust = ssl.create_default_context(cafile=lis.ca_certificate) if lis.mllp or lis.webhook else None
        token = decode(lis.token_file.read_bytes()).strip() if lis.token_file else None
    except OSError as error:
        raise InputError(f"[lis] token_file or ca_certificate cannot be read: {error.strerror}.") from None
    return None if trust is None else _Webhook(lis, trust, token) if lis.webhook else _Mllp(lis, trust)


class _Webhook:
    def __init__(self, lis: Lis, trust: ssl.SSLContext, token: str | None) -> None:
        self._url = httpx.URL(str(lis.webhook))
        if self._url.scheme != "https" and not (is_loopback(self._url.host) or lis.unencrypted):
            raise InputError(
                "[lis] webhook would send patient data in the clear. Use https, or set unencrypted = true."
            )
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("[lis] token_file should hold the token alone, on one line.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client = httpx.Client(verify=trust, headers=headers, timeout=_PATIENCE, trust_env=False)

    def send(self, kind: str, body: dict[str, Any]) -> str | None:
        try:
            answer = self._client.post(self._url, json={"kind": kind} | body)
        except httpx.HTTPError as error:
            raise AwayError(str(error) or type(error).__name__) from None
        if answer.is_success:
            return None
        if answer.status_code in _ABOUT_THE_MESSAGE or answer.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
            return f"HTTP {answer.status_code}"
        raise AwayError(f"it answers HTTP {answer.status_code}")

    def close(self) -> None:
        self._client.close()


class _Mllp:
    def __init__(self, lis: Lis, trust: ssl.SSLContext) -> None:
        host, _, port = str(lis.mllp).rpartition(":")
        if not 0 < int(port) < 2**16:
            raise InputError(f"[lis] mllp: {port} is not a port.")
        self._address, self._receiver = (host.strip("[]"), int(port)), (lis.application, lis.facility)
        plain = lis.unencrypted or (is_loopback(host) and not lis.ca_certificate)
        self._trust = None if plain else trust
        self._socket: socket.socket | None = None

    def send(self, kind: str, body: dict[str, Any]) -> str | None:
        control_id, specimen = f"{body['id']}.{body['revision']}", None
        if kind == "verdict":
            patient = body["patient_id"], body.get("patient_authority", "")
            specimen = patient, body["specimen_id"], datetime.fromisoformat(body["collected_at"])
            body = {name: item for name, item in body.items() if name not in _IN_THE_HEADER}
        message = writing.report(kind, control_id, datetime.now().astimezone(), self._receiver, body, specimen)
        while True:
            fresh = self._socket is None
            try:
                code, words = self._exchange(framed(message), control_id)
            except (OSError, NotMllpError) as error:
                self.close()
                if fresh:  # otherwise it may only have closed an idle connection
                    raise AwayError(str(error) or "its answer is not MLLP") from None
            else:
                return None if code in ("AA", "CA") else f"{code} {words}".strip()

    def _exchange(self, frame: bytes, control_id: str) -> tuple[str, str]:
        if self._socket is None:
            self._socket = socket.create_connection(self._address, _PATIENCE)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._trust:
                self._socket = self._trust.wrap_socket(self._socket, server_hostname=self._address[0])
            self._frames = Frames(_LONGEST_ANSWER)
        self._socket.sendall(frame)
        while data := self._socket.recv(2**16):
            # An LIS may follow its commit acknowledgement of an earlier message with a second one.
            for code, answered, words in [writing.acknowledged(one.body) for one in self._frames.after(data)]:
                if answered == control_id:
                    return code, words
        raise ConnectionError("it closed the connection without an acknowledgement")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
