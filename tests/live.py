"""The parts around the service: a PostgreSQL server, an LIS that takes verdicts, and one that sends results."""

import glob
import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import hl7
import psycopg
from hl7.client import MLLPClient, MLLPException


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not come to pass."
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Postgres:
    """A server of our own, in `folder`. It will not run as root, so root has the user postgres run it."""

    def __init__(self, folder):
        self.folder, self.port, self._numbers = Path(folder), free_port(), count()
        self._user = {"user": "postgres"} if os.geteuid() == 0 else {}
        if self._user:
            shutil.chown(folder, "postgres")
        self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")

    @staticmethod
    def program(name):
        return shutil.which(name, path=os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]]))  # noqa: PTH207

    def _run(self, name, *arguments):
        line = [self.program(name), "-D", self.folder / "data", *arguments]
        subprocess.run(line, check=True, cwd="/", stdout=subprocess.DEVNULL, **self._user)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-l", os.devnull, "-o", options)

    def stop(self):
        """As abruptly as a power cut."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self, like="template1"):
        server, name = f"postgresql://postgres@127.0.0.1:{self.port}", f"labvigil{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like}")
        return f"{server}/{name}"


class Lis:
    """Takes what the service sends, over MLLP or by webhook. `heard` has a dictionary for each message."""

    def __init__(self, webhook=False, tls=None):
        self.port, self.heard, self.refusing = free_port(), [], lambda message: False
        self._webhook, self._tls, self._open = webhook, tls, []
        self.start()

    @property
    def settings(self):
        return {"webhook": f"http://127.0.0.1:{self.port}/in"} if self._webhook else {"mllp": f"127.0.0.1:{self.port}"}

    def start(self):
        lis = self

        class Mllp(socketserver.BaseRequestHandler):
            def handle(self):
                lis._open.append(self.request)
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                pending = b""
                while data := self.request.recv(2**16):
                    *frames, pending = (pending + data).split(b"\x1c\r")
                    for frame in frames:
                        arrived, message = time.time(), hl7.parse(frame[1:].decode())
                        code = "AA" if lis._take(_items(message) | {"arrived": arrived}) else "AE"
                        self.request.sendall(b"\x0b" + str(message.create_ack(code)).encode() + b"\x1c\r")

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(204 if lis._take(body | {"authorization": self.headers["Authorization"]}) else 422)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Webhook if self._webhook else Mllp)
        self._server.handle_error = lambda *_: None
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _take(self, message):
        if taken := not self.refusing(message):
            self.heard.append(message)
        return taken

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        while self._open:
            if (connection := self._open.pop()).fileno() >= 0:
                connection.shutdown(socket.SHUT_RDWR)

    def of_kind(self, kind):
        return [message for message in self.heard if message["kind"] == kind]

    def about(self, specimen_id):
        return [message for message in self.of_kind("verdict") if message["specimen_id"] == specimen_id]


def _items(message):
    def named(segment, field):
        return str(segment[field]).partition("^")[0].removeprefix("LABVIGIL_").lower()

    request = message.segment("OBR")
    items = {"kind": named(request, 4), "specimen_id": message.unescape(str(request[3])), "message": message}
    return items | {named(result, 3): message.unescape(str(result[5])) for result in message.segments("OBX")}


def send(port, *messages):
    """Through python-hl7's client. Returns each acknowledgement's code and text."""
    with MLLPClient("127.0.0.1", port) as client:
        answers = [hl7.parse(client.send_message(message).strip(b"\x0b\x1c\r").decode()) for message in messages]
    return [(answer["MSA.1"], answer["ERR.8"] if len(answer) > 2 else "") for answer in answers]


class Served:
    """`labvigil serve` as a process of its own."""

    def __init__(self, log, *arguments):
        self.port, self.mllp_port, self.log = free_port(), free_port(), Path(log)
        self.url = f"http://127.0.0.1:{self.port}"
        self._line = [
            sys.executable,
            "-m",
            "labvigil",
            "serve",
            "--port",
            self.port,
            "--mllp-port",
            self.mllp_port,
            *arguments,
        ]

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(list(map(str, self._line)), stdout=subprocess.PIPE, stderr=log, text=True)
        assert any(line.startswith("Pages") for line in self.process.stdout), self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()


class Sender(threading.Thread):
    """As an interface engine does: each message is sent again until it is acknowledged."""

    def __init__(self, port, messages, pause=0.0):
        super().__init__(daemon=True)
        self._port, self._messages, self.pause, self.acknowledged, self.failures = port, messages, pause, [], 0
        self.start()

    def run(self):
        while len(self.acknowledged) < len(self._messages):
            try:
                with MLLPClient("127.0.0.1", self._port) as client:
                    for message in self._messages[len(self.acknowledged) :]:
                        if b"MSA|AA|" not in client.send_message(message):
                            raise ConnectionError
                        self.acknowledged.append(message)
                        time.sleep(self.pause)
            except OSError, MLLPException:
                self.failures += 1
                time.sleep(0.05)


def toml_for(lis, folder, more=""):
    path = Path(folder) / "settings.toml"
    path.write_text(more + "[lis]\n" + "".join(f'{key} = "{value}"\n' for key, value in lis.settings.items()))
    return path


@contextmanager
def small_disk(folder, megabytes):
    """A file system of its own, which takes root."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=777", "tmpfs", folder], check=True)
    try:
        yield Path(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    ballast = Path(folder) / "ballast"
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**16))
    yield
    ballast.unlink()
