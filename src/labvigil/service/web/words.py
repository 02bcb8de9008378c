"""The pages' names for things."""

from datetime import datetime, timedelta

from labvigil.service import cases
from labvigil.service.verdict import CLEARED, ERRORS, OUTCOMES

__all__ = ["ERRORS", "OUTCOMES"]
CHECKS = {
    "wrong_blood": "Wrong blood",
    "contamination": "Contamination",
    "sample_type": "Sample type",
    "interference": "Critical result spoilt by haemolysis, icterus or lipaemia",
    "drift": "Analyser drift",
}
STATES = {cases.OPEN: "Open", cases.AWAITING: "Awaiting redraw", cases.REDRAWN: "Redraw is in", cases.CLOSED: "Closed"}
REQUESTS = {"hold": "Held", "notify": "Released", "review": "Not held", "none": "Shadow"}
DECISIONS = OUTCOMES | STATES | {cases.WITHDRAWN: "No longer flagged", "reopened": "Reopened", CLEARED: "Not affected"}
TRUE_CHANGES = ("Transfusion", "Dialysis", "Treatment", "Illness", "Redraw agrees", "See note")


def duration(span: timedelta | float) -> str:
    """
    >>> [duration(seconds) for seconds in (20, 600, 3 * 3600 + 300, 72 * 3600)]
    ['20 s', '10 min', '3 h 05', '3 days']
    """
    seconds = int(max(span.total_seconds() if isinstance(span, timedelta) else span, 0))
    minutes, hours = seconds // 60, seconds // 3600
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes % 60:02}" if hours else f"{minutes} min" if minutes else f"{seconds} s"


def wall_clock(time: datetime | str) -> str:
    """
    >>> wall_clock("2026-03-02T07:05:00+01:00")
    '2 Mar 2026 07:05'
    """
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{time.day} {time:%b %Y %H:%M}"
