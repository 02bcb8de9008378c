"""The MLLP listener. A message that could not be stored gets no answer, which every sender takes as "send again"."""

import ipaddress
import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from labvigil.formats.messages.live import MOST_BYTES
from labvigil.formats.messages.mllp import Frames, NotMllpError, framed
from labvigil.formats.messages.writing import acknowledgement
from labvigil.service.faults import log, log_fault
from labvigil.service.running import Service
from labvigil.service.store import UnavailableError

MOST_CONNECTIONS = 64
_STALLED = 60  # seconds of silence inside a frame or a handshake. Between frames, a connection may idle for ever.
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(
        self,
        address: tuple[str, int],
        service: Service,
        allowed: Sequence[Network],
        tls: ssl.SSLContext | None,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._service, self._allowed, self._tls = service, allowed, tls
        self._open: set[socket.socket] = set()
        self._room = threading.BoundedSemaphore(MOST_CONNECTIONS)
        super().__init__(address, socketserver.BaseRequestHandler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        sender = ipaddress.ip_address(client_address[0])
        sender = getattr(sender, "ipv4_mapped", None) or sender
        if self._allowed and not any(sender in network for network in self._allowed):
            why = "it is not among allowed_senders"
        elif not self._room.acquire(blocking=False):
            why = f"{MOST_CONNECTIONS} connections are open already"
        else:
            return True
        log.warning("An MLLP connection from %s was refused: %s.", sender, why)
        return False

    def finish_request(self, request: Any, client_address: Any) -> None:
        connection: socket.socket = request
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if hasattr(socket, "TCP_KEEPIDLE"):  # else a sender that vanished keeps its place for hours
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _STALLED)
            connection.settimeout(_STALLED)
            connection = self._tls.wrap_socket(connection, server_side=True) if self._tls else connection
            self._open.add(connection)
            self._converse(connection, client_address[0])
        except NotMllpError:
            log.warning("The connection from %s was closed: it sent bytes outside an MLLP frame.", client_address[0])
        except ssl.SSLError as error:
            log.warning("The connection from %s was closed: TLS failed (%s).", client_address[0], error.reason)
        except OSError, UnavailableError:
            pass
        finally:
            self._open.discard(connection)
            connection.close()
            self._room.release()

    def _converse(self, connection: socket.socket, sender: str) -> None:
        frames = Frames(MOST_BYTES)
        while True:
            connection.settimeout(_STALLED if frames.open else None)
            if not (data := connection.recv(2**16)):
                return
            connection.settimeout(_STALLED)
            for frame in frames.after(data):
                refusal = self._service.receive("hl7", frame.body, sender, too_long=frame.too_long).refusal
                connection.sendall(framed(acknowledgement(frame.body, datetime.now().astimezone(), refusal)))

    def handle_error(self, request: Any, client_address: Any) -> None:
        if error := sys.exception():
            log_fault("answering over MLLP", error)

    def server_close(self) -> None:
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()
