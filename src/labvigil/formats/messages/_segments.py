"""The syntax of HL7 v2: a stream to messages, and a message to segments.

hl7conv2 splits the fields. It knows only the usual delimiters, ends a segment at any line feed, and undoes escapes
before it splits, so those three things are done here.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from hl7conv2.hl7conv2 import Hl7Json

_HEADER = r"[^\w\s]{4,6}"  # the field separator and three to five encoding characters
_PADDING = "\r\n\x0b\x1c\0\ufeff"  # line ends, MLLP's frame, and a byte-order mark
_USUAL = "|^~\\&"


def is_hl7(text: str) -> bool:
    return bool(re.match(rf"[{_PADDING} ]*(MSH|FHS|BHS){_HEADER}", text))


def messages_in(text: str) -> Iterator[str]:
    """Each message, from its MSH on. A batch's own segments stay behind the last of a message's, and are ignored."""
    starts = [found.start() for found in re.finditer(rf"MSH(?<![^{_PADDING}]MSH){_HEADER}", text.lstrip())]
    return map(text.lstrip().__getitem__, map(slice, starts, [*starts[1:], None], strict=False))


class Segment:
    """
    >>> _, result = segments_of("MSH|^~\\\\&|LIS\\rOBX|1|NM|WBC^White cells||4.2|10\\\\S\\\\9/L")
    >>> result.name, result.text(3, 2), result.text(6), result.text(7)
    ('OBX', 'White cells', '10^9/L', '')
    """

    __slots__ = ("_escaped", "_fields", "_shift", "name")

    def __init__(self, fields: Mapping[str, str], escaped: Mapping[str, str]) -> None:
        self._fields, self._escaped, self.name = fields, escaped, fields["segment_name"]
        self._shift = self.name == "MSH"  # whose first field is the separator itself

    def text(self, field: int, component: int = 1, part: int = 1, repeat: int = 0) -> str:
        """By HL7's own numbers. Empty where absent or null."""
        for key in _keys(field - self._shift, component, repeat):
            if found := self._fields.get(key):
                break
        else:
            return ""
        if part > 1 or "&" in found:
            found = "".join(found.split("&")[part - 1 : part])
        if "\\" in found:
            found = re.sub(r"\\([^\\]*)\\", self._unescaped, found)
        return "" if found == '""' else found.strip()

    def repeats(self, field: int) -> range:
        count = 1
        while any(key in self._fields for key in _keys(field - self._shift, 1, count)):
            count += 1
        return range(count)

    def _unescaped(self, sequence: re.Match[str]) -> str:
        if re.fullmatch("X([0-9A-Fa-f]{2})+", sequence[1]):
            return bytes.fromhex(sequence[1][1:]).decode("latin-1")
        return self._escaped.get(sequence[1], " " if sequence[1].startswith(".") else "")  # the rest is formatting


@lru_cache(maxsize=1024)
def _keys(field: int, component: int, repeat: int) -> list[str]:
    stems = [f"{field}[{repeat}]"] if repeat else [str(field), f"{field}[0]"]
    return [key for stem in stems for key in [stem] * (component == 1) + [f"{stem}.{component}"]]


def segments_of(message: str) -> list[Segment]:
    separator = message[3]
    marks = separator + message[4:].partition(separator)[0]
    if marks[3:] == "&":  # senders that give three characters leave out the escape
        marks = marks[:3] + "\0&"
    marks = marks.ljust(len(_USUAL), "\0")[: len(_USUAL)]
    message = message.rstrip(_PADDING).replace("\r\n", "\r").replace("\0", "")
    # A line feed ends a segment only if another follows; and among carriage returns, only one that is read.
    name = "EVN|PID|MRG|PV1|ORC|OBR|OBX|NTE|SPM|SAC|BTX" if "\r" in message else "[A-Z][A-Z0-9]{2}"
    message = re.sub(rf"\n+(?=(?:{name}){re.escape(separator)})", "\r", message).replace("\n", " ")
    if marks != _USUAL:
        literal = {usual: f"\\X{ord(usual):X}\\" for usual in _USUAL}
        message = message.translate(str.maketrans(literal | dict(zip(marks, _USUAL, strict=True))))
    escaped = dict(zip("FSRET", marks, strict=True))
    return [Segment(fields, escaped) for fields in Hl7Json(message, escaping_enabled=False).hl7_json]
