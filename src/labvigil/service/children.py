"""The service's other processes. Each reads the database's URL from its standard input, and ends when that closes."""

import logging
import os
import signal
import subprocess
import sys

from labvigil.results.progress import ONE_THREAD
from labvigil.service.faults import LOG_FORMAT
from labvigil.service.store import Database


def start(module: str, database: Database, stdout: int | None = None) -> subprocess.Popen[bytes]:
    line = [sys.executable, "-P", "-m", module]  # without -P, a file in the working folder could pass for a library
    process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=stdout, env=ONE_THREAD | os.environ)
    tell(process, database.url.render_as_string(hide_password=False))
    return process


def tell(process: subprocess.Popen[bytes], line: str) -> None:
    assert process.stdin
    os.write(process.stdin.fileno(), f"{line}\n".encode())


def begin() -> str:
    """In the new process. Returns the URL."""
    logging.basicConfig(format=LOG_FORMAT)
    for number in (signal.SIGINT, signal.SIGTERM):  # its parent says when to stop
        signal.signal(number, signal.SIG_IGN)
    return sys.stdin.readline().strip()
