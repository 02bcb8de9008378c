"""The database: its tables, its transactions, and the patients' histories as they stood at any turn."""

from labvigil.service.store import schema
from labvigil.service.store.database import VALUES, Database, Record, Turn, UnavailableError, among, now

__all__ = ["VALUES", "Database", "Record", "Turn", "UnavailableError", "among", "now", "schema"]
