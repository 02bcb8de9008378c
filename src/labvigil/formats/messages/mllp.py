"""MLLP, in which each HL7 message travels over TCP between a start byte and an end byte."""

from collections.abc import Iterator
from dataclasses import dataclass

_START, _END = b"\x0b", b"\x1c"
_PADDING = b"\r\n\0 \t"
_KEPT_OF_A_LONG_ONE = 2**16


class NotMllpError(Exception):
    """Bytes came outside a frame, so the other side speaks something else, such as HTTP or TLS."""


@dataclass(frozen=True)
class Frame:
    body: bytes
    too_long: bool = False  # if so, `body` is only its beginning


def framed(message: str) -> bytes:
    return _START + message.encode() + _END + b"\r"


class Frames:
    """
    >>> frames = Frames(most_bytes=100)
    >>> [frame.body for piece in (b"\\x0bon", b"e\\x1c\\r\\n\\x0btwo\\x1c") for frame in frames.after(piece)]
    [b'one', b'two']
    """

    def __init__(self, most_bytes: int) -> None:
        self._most, self._body, self._too_long = most_bytes, bytearray(), False
        self.open = False

    def after(self, data: bytes) -> Iterator[Frame]:
        """The frames that these bytes complete."""
        for place, piece in enumerate(data.split(_END)):
            if place and self.open:
                frame = Frame(bytes(self._body), self._too_long)
                self._body, self._too_long, self.open = bytearray(), False, False
                yield frame
            if not self.open and (piece := piece.lstrip(_PADDING)) and not piece.startswith(_START):
                raise NotMllpError
            if _START in piece:  # a sender that starts again has given up the unfinished frame, unacknowledged
                self._body, self._too_long, self.open = bytearray(), False, True
            if not self._too_long:
                self._body += piece.rpartition(_START)[2]
            if len(self._body) > self._most:
                self._body, self._too_long = self._body[: min(self._most, _KEPT_OF_A_LONG_ONE)], True
