"""A synthetic hospital that plays the LIS: it sends its results as HL7."""

import socket
import threading
from datetime import datetime, timedelta

import polars as pl

from labvigil.formats.messages.mllp import Frames, framed
from labvigil.formats.messages.writing import context_messages, result_messages
from labvigil.simulation.bias import with_bias
from labvigil.simulation.hospital import Hospital

_SENT_AT_ONCE, _HELD_BACK, _SECONDS_APART = 1500, 1200, 1.0  # specimens, and the pace of those held back
_FAULT = {"analyte": "sodium", "analyser": "chemistry 1", "absolute": 4.0}


def staged(hospital: Hospital, now: datetime) -> tuple[pl.DataFrame, pl.DataFrame, list[str], list[str]]:
    """History and its context to load; messages to send at once, up to about `now`; and messages to send slowly.

    One analyser develops a bias during those that are sent at once.
    """
    times = hospital.results.unique("specimen_id")["collected_at"].sort()
    start, present = times[-_SENT_AT_ONCE - _HELD_BACK], times[-_HELD_BACK]
    results = with_bias(hospital.results, start=times[-_HELD_BACK - _SENT_AT_ONCE // 3], **_FAULT).drop("biased")  # type: ignore[arg-type]
    shift = timedelta(days=(now - present).days)
    results = results.with_columns(pl.col("collected_at", "resulted_at") + shift).sort("resulted_at", "specimen_id")
    context = hospital.context.with_columns(pl.col("at") + shift)
    collected, start, present = pl.col("collected_at"), start + shift, present + shift
    burst = [
        *context_messages(context.filter(pl.col("at") >= start).sort("patient_id", "at")),
        *result_messages(results.filter(collected >= start, collected < present)),
    ]
    trickle = list(result_messages(results.filter(collected >= present)))
    return results.filter(collected < start), context.filter(pl.col("at") < start), burst, trickle


def play(address: tuple[str, int], burst: list[str], trickle: list[str], stopped: threading.Event) -> None:
    frames = Frames(2**16)
    try:
        with socket.create_connection(address) as connection:
            for place, message in enumerate([*burst, *trickle]):
                if stopped.wait(_SECONDS_APART * (place >= len(burst))):
                    return
                connection.sendall(framed(message))
                while (answer := connection.recv(2**16)) and not list(frames.after(answer)):
                    pass
    except OSError:
        if not stopped.is_set():
            raise
