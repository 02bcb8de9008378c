"""Framing, and the HL7 that the service writes."""

import hl7 as python_hl7
from hypothesis import given
from hypothesis import strategies as st

from labvigil.formats.messages import writing
from labvigil.formats.messages.mllp import Frames, framed


@given(st.lists(st.text(st.characters(exclude_characters="\x0b\x1c", codec="utf-8"))), st.data())
def test_however_a_stream_is_cut_it_gives_its_messages(messages, data):
    stream, frames = b"".join(framed(message) + b"\n" for message in messages), Frames(2**20)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    pieces = (stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    assert [frame.body.decode() for piece in pieces for frame in frames.after(piece)] == messages


@given(
    st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.sampled_from("|^~\\&\r\x0b\x1c"), min_size=1)
)
def test_any_text_in_a_report_stays_one_field(text):
    message = python_hl7.parse(writing.report("verdict", "1", None, ("", ""), {"reason": f"<{text}>"}))
    assert (len(message), message["OBX.5"]) == (3, f"<{text}>")
