"""Tables to files. An output appears whole or not at all."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import IO

import polars as pl
lazy import xlsxwriter

from labvigil.formats._cells import FORMULA_STARTS
from labvigil.results.errors import InputError

type Content = pl.DataFrame | pl.LazyFrame | bytes  # a table is written in the format that its file's name says
_ROWS_IN_A_SHEET = 1_048_575
_ROWS_IN_A_BOOK = 3 * _ROWS_IN_A_SHEET  # it is built in memory
_FIRST_SPREADSHEET_DAY = datetime(1900, 3, 1)


def check_destination(path: str | PathLike[str], inputs: Sequence[object] = (), *, table: bool = False) -> None:
    """Refuse, before any long work, a path that cannot or must not be written."""
    path = Path(path)
    if table and path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: cannot tell the format from the name. End it in {', '.join(_WRITERS)}.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: it is a folder or a device. Give the name of a file.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}.")
    if any(isinstance(other, str | PathLike) and Path(other).resolve() == path.resolve() for other in inputs):
        raise InputError(f"{path}: this run also uses that file for something else. Choose another name.")


def check_rows(rows: Mapping[str | PathLike[str] | None, int]) -> None:
    """Refuse, before the work that makes it, a table too long for its file."""
    for path, count in rows.items():
        if path and Path(path).suffix.lower() == ".xlsx" and count > _ROWS_IN_A_BOOK:
            raise InputError(
                f"{path}: it would have {count:,} rows, and xlsx takes {_ROWS_IN_A_BOOK:,}. Use Parquet or CSV."
            )


@contextmanager
def staged() -> Iterator[Callable[[str | PathLike[str], Content], None]]:
    """Gives a function that writes a file. All take their names once all are on disk, readable by their owner alone."""
    written: list[tuple[Path, Path]] = []
    current = None

    def write(path: str | PathLike[str], content: Content) -> None:
        nonlocal current
        current = Path(path).resolve()
        with tempfile.NamedTemporaryFile(dir=current.parent, prefix=".labvigil-", delete=False) as file:
            written.append((Path(file.name), current))
            file.write(content) if isinstance(content, bytes) else _WRITERS[Path(path).suffix.lower()](
                content.lazy(), file.file
            )
            file.flush()
            os.fsync(file.fileno())

    try:
        yield write
        for draft, current in written:
            draft.replace(current)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise InputError(f"{current}: could not be written: {getattr(error, 'strerror', None) or error}.") from error
    finally:
        for draft, _ in written:
            draft.unlink(missing_ok=True)


def encode_table(table: pl.DataFrame, path: str | PathLike[str]) -> bytes:
    """The table in the format that the path's extension names."""
    buffer = io.BytesIO()
    _WRITERS[Path(path).suffix.lower()](table.lazy(), buffer)
    return buffer.getvalue()


def _delimited(table: pl.LazyFrame, buffer: IO[bytes], separator: str) -> None:
    safe = table.with_columns(pl.col(pl.String).str.replace(f"^({FORMULA_STARTS})", "'$1"))
    safe.sink_csv(buffer, separator=separator, datetime_format="%Y-%m-%d %H:%M:%S%.f")


def _workbook(rows: pl.LazyFrame, buffer: IO[bytes]) -> None:
    table = rows.collect()
    early = [c.name for c in table if c.dtype == pl.Datetime and (c < _FIRST_SPREADSHEET_DAY).any()]
    table = table.with_columns(pl.col(early).dt.to_string("%Y-%m-%d %H:%M:%S"))
    options = {"in_memory": True, "default_date_format": "yyyy-mm-dd hh:mm", "nan_inf_to_errors": True}
    with xlsxwriter.Workbook(buffer, options) as book:
        bold = book.add_format({"bold": True})
        for part in table.iter_slices(_ROWS_IN_A_SHEET) if table.height else [table]:
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, part.height, part.width - 1)
            for place, column in enumerate(part):
                longest = (
                    column.head(2000).cast(pl.String).str.len_chars().fill_null(0).max()
                    if column.dtype == pl.String
                    else 15
                )
                sheet.set_column(place, place, min(max(int(longest or 0), len(column.name) + 2) + 2, 80))  # type: ignore[arg-type]
                sheet.write_string(0, place, column.name, bold)
                # The typed writers never take text for a formula or a link.
                writers = {
                    pl.String: sheet.write_string,
                    pl.Datetime: sheet.write_datetime,
                    pl.Boolean: sheet.write_boolean,
                }
                write = writers.get(column.dtype.base_type(), sheet.write_number)
                for row, cell in zip(column.is_not_null().arg_true() + 1, column.drop_nulls(), strict=True):
                    write(row, place, cell)


_WRITERS: dict[str, Callable[[pl.LazyFrame, IO[bytes]], object]] = {
    ".parquet": lambda table, buffer: table.sink_parquet(buffer),
    ".csv": lambda table, buffer: _delimited(table, buffer, ","),
    ".tsv": lambda table, buffer: _delimited(table, buffer, "\t"),
    ".xlsx": _workbook,
}
