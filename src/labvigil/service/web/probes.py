"""Health and Prometheus endpoints. They need no token, and give only counts and ages."""

from collections.abc import Iterator
from typing import Literal

import sqlalchemy as sa
from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel

from labvigil.service.configuration import SWITCHES
from labvigil.service.running import Service
from labvigil.service.store.schema import tallies
from labvigil.service.web.visits import Running

router = APIRouter()
_STATUSES = ("passed", "flagged", "not_checked")
_TOTALS = (
    sa.select(tallies.c.what, sa.func.sum(tallies.c.count))
    .where(tallies.c.what.in_(_STATUSES))
    .group_by(tallies.c.what)
)


class Condition(BaseModel):
    status: Literal["ok", "impaired", "not_checking"]
    problems: list[str]


@router.get("/health", responses={503: {"model": Condition, "description": "Specimens are not being checked."}})
def health(service: Running, response: Response) -> Condition:
    found = service.health()
    response.status_code = 503 if found.unchecked else 200
    return Condition(status=found.status, problems=found.unchecked + found.impaired)


@router.get("/metrics", response_class=Response)
def metrics(service: Running) -> Response:
    """In Prometheus's text format."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Figures(service))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        found = self._service.health()
        yield GaugeMetricFamily("labvigil_checking", "1 while specimens are being checked.", not found.unchecked)
        yield GaugeMetricFamily("labvigil_problems", "How many /health lists.", len(found.unchecked + found.impaired))
        received = CounterMetricFamily("labvigil_messages", "Since the start.", labels=["form", "fate"])
        for labels, count in sorted(self._service.received.items()):
            received.add_metric(labels, count)
        yield received
        if not (stands := found.standing):
            return
        for name, count in stands.counts.items():
            yield GaugeMetricFamily(f"labvigil_{name}", "At present.", count)
        for name in ("last_message", "oldest_unchecked", "oldest_undelivered"):
            if (age := getattr(stands, name)) is not None or name != "last_message":
                yield GaugeMetricFamily(f"labvigil_{name}_seconds", "Its age.", age or 0)
        with self._service.database.reading() as connection:
            live, totals = self._service.known.current(connection).live, connection.execute(_TOTALS).all()
        switches = GaugeMetricFamily("labvigil_live", "1 if the check is live, 0 if in shadow.", labels=["check"])
        specimens = GaugeMetricFamily("labvigil_specimens", "By their last verdict.", labels=["status"])
        for name in SWITCHES:
            switches.add_metric([name], name in live)
        for status, count in totals:
            specimens.add_metric([status], int(count))
        yield from (switches, specimens)
