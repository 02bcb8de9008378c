"""Plain data to charts and self-contained HTML."""

from labvigil.reports._drift_charts import control_chart
from labvigil.reports._html import templates
from labvigil.reports._monitoring import alarm_in_words, monitoring_report
from labvigil.reports._screening import screening_report

__all__ = ["alarm_in_words", "control_chart", "monitoring_report", "screening_report", "templates"]
