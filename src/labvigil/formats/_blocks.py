"""A text file a block at a time, each ending where a row or a message does."""

import gzip
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from labvigil.results.errors import InputError

MOST_BYTES = 4 * 2**30  # of a file that has to be read whole, unpacked
BLOCK = 2**25  # bytes
_MOST_EXPANSION = 500  # exports pack to about a tenth
_LINES_IN_A_CELL = 1000


def check_size(name: str, size: int, most: int = 0) -> None:
    if size > (most := max(most, MOST_BYTES)):
        raise InputError(f"{name}: more than {most / 2**30:.3g} GiB when unpacked. Split it, by month for example.")


def unpacked(path: Path) -> Generator[bytes]:
    size = 0
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        while block := stream.read(BLOCK):
            size += len(block)
            check_size(path.name, size, _MOST_EXPANSION * path.stat().st_size)
            yield block


def joined(path: Path, first: bytes, rest: Iterator[bytes]) -> bytes:
    blocks = [first]
    for block in rest:
        blocks.append(block)
        check_size(path.name, max(BLOCK * (len(blocks) - 1), path.stat().st_size))
    data = b"".join(blocks)
    check_size(path.name, len(data))
    return data


def recut(name: str, first: bytes, rest: Iterator[bytes], *, messages: bool) -> Iterator[bytes]:
    """The same bytes, cut between rows or between HL7 messages."""
    pending = first
    for block in rest:
        end = _last_message(pending) if messages else _last_row(pending)
        if not end and len(pending) > BLOCK:
            raise InputError(f"{name}: one {'message' if messages else 'line'} is over {BLOCK / 2**20:g} MiB long.")
        if end:
            yield pending[:end]
        pending = pending[end:] + block
    yield pending


def recut_json(name: str, first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, cut between documents: only there can one line end with a brace and the next start with one."""
    pending = [first]
    for block in rest:
        if end := max(pending[-1].rfind(gap) for gap in (b"}\n{", b"}\r\n{")) + 1:
            yield b"".join([*pending[:-1], pending[-1][:end]])
            pending = [pending[-1][end:]]
        pending.append(block)
        check_size(name, sum(map(len, pending)))
    yield b"".join(pending)


def _last_message(data: bytes) -> int:
    start = len(data)
    while (start := data.rfind(b"MSH", 1, start)) > 0:
        if re.match(rb"[\r\n\x0b\x1c]MSH[^\w\s]{4}", data[start - 1 : start + 7]):
            return start
    return 0


def _last_row(data: bytes) -> int:
    """A line's end that is not inside quotation marks. If a stray mark seems to put them all inside, the last."""
    ending = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(ending, 0, len(data) - (ending == b"\r")) + 1
    inside = data.count(b'"', 0, end) % 2
    for _ in range(_LINES_IN_A_CELL):
        if not inside or not end:
            break
        start = data.rfind(ending, 0, end - 1) + 1
        inside, end = inside ^ data.count(b'"', start, end) % 2, start
    return last if inside or not end else end
