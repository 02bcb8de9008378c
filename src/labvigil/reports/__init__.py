"""Plain data to charts and self-contained HTML."""

from labvigil.reports._monitoring import alarm_in_words, monitoring_report
from labvigil.reports._screening import screening_report

__all__ = ["alarm_in_words", "monitoring_report", "screening_report"]
