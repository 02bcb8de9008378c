"""Files and data frames to tables, and back."""

from labvigil.formats._context import read_context, shelve_context
from labvigil.formats._ledger import Reading
from labvigil.formats._reading import read_results
from labvigil.formats._sheets import Source
from labvigil.formats._specimens import without_repeat
from labvigil.formats._writing import Content, check_destination, check_rows, encode_table, staged

__all__ = [
    "Content",
    "Reading",
    "Source",
    "check_destination",
    "check_rows",
    "encode_table",
    "read_context",
    "read_results",
    "shelve_context",
    "staged",
    "without_repeat",
]
