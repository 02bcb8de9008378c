"""The append-only trail of who saw, decided and changed what. It names cases by number, and no patient."""

import polars as pl
import sqlalchemy as sa

from labvigil.service.store import now
from labvigil.service.store.schema import audit

_COLUMNS = pl.Schema(
    {"id": pl.Int64(), "at_utc": pl.Datetime("us")} | dict.fromkeys(("who", "action", "detail"), pl.String())
)


def record(connection: sa.Connection, who: str, action: str, detail: str = "") -> None:
    connection.execute(audit.insert(), {"at": now(), "who": who, "action": action, "detail": detail})


def trail(connection: sa.Connection, latest: int | None = None) -> pl.DataFrame:
    rows = connection.execute(audit.select().order_by(audit.c.id.desc()).limit(latest)).all()
    return pl.DataFrame([tuple(row) for row in reversed(rows)], _COLUMNS, orient="row")
