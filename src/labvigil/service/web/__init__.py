"""Everything served over HTTP: the API, the probes, and the review pages."""

from labvigil.service.web.app import application

__all__ = ["application"]
