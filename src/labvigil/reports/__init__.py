"""Plain data to charts and self-contained HTML."""

from labvigil.reports._screening import screening_report

__all__ = ["screening_report"]
