"""Files and data frames to sheets: named columns of cells, not yet understood."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import polars as pl
lazy import fastexcel

from labvigil.formats._blocks import check_size, joined, recut, recut_json, unpacked
from labvigil.formats._cells import as_text
from labvigil.results.errors import InputError
from labvigil.results.settings import decode

if TYPE_CHECKING:
    import pandas as pd

type Source = str | PathLike[str] | pl.DataFrame | pl.LazyFrame | pd.DataFrame
# Says what a row lacks to be the header, or returns None if it is the header.
HeaderTest = Callable[[Sequence[str]], str | None]
Kind = Literal["hl7", "fhir"]

MOST_COLUMNS = 5_000
_HEADER_WITHIN = 50  # rows
_OPENING, _CELLS = 2**16, 2**23  # the bytes that tell a format, and the cells in a block of Parquet
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    name: str
    cells: pl.DataFrame
    spreadsheet: bool = False  # its numeric cells have a decimal point, whatever the text cells have
    messages: str | None = None  # what it was made from, if not a table. Its columns are then named by role.
    before: int = 0  # rows of the same sheet, if this is a later block of it
    own: range | None = None  # its own rows, if the others are only there to show how the sheet writes things

    def filled(self, rows: pl.Expr) -> tuple[pl.DataFrame, range]:
        """Those rows, and the places of its own among them."""
        kept, own = self.cells.select(rows).to_series(), range(self.cells.height) if self.own is None else self.own
        return self.cells.filter(kept), range(*(int(kept[:end].sum()) for end in (own.start, own.stop)))


class Messages(Protocol):
    def take(self, name: str, kind: Kind, texts: Iterable[str]) -> None:
        """A file, in blocks."""

    def kind_of(self, start: str) -> Kind | None: ...


def read_sheets(source: Source, lacks: HeaderTest, encoding: str | None) -> list[Sheet]:
    """Every table in the source that has the header looked for. The format is told by content."""
    sheets = list[Sheet]()
    for block in read_blocks(source, lacks, encoding):
        sheets.append(replace(last := sheets.pop(), cells=last.cells.vstack(block.cells)) if block.before else block)
    return sheets


def read_blocks(
    source: Source, lacks: HeaderTest, encoding: str | None, inbox: Messages | None = None
) -> Iterator[Sheet]:
    """The same, with a large sheet in blocks. A file of messages goes to the `inbox` instead."""
    if not isinstance(source, str | PathLike):
        yield _typed("data frame", _as_polars(source), lacks)
        return
    path = Path(source)
    try:
        with closing(unpacked(path)) as rest:
            yield from _blocks(path, next(rest, b""), rest, lacks, encoding, inbox)
    except (gzip.BadGzipFile, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path}: the file is damaged or cut short ({cause}). Export it again.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error


def _blocks(
    path: Path, first: bytes, rest: Iterator[bytes], lacks: HeaderTest, encoding: str | None, inbox: Messages | None
) -> Iterator[Sheet]:
    if first.startswith(b"PAR1"):
        on_disk = path.is_file() and _starts_with(path, first[:4])
        rows = pl.scan_parquet(path if on_disk else joined(path, first, rest), glob=False)
        height, step = rows.select(pl.len()).collect().item(), max(_CELLS // len(rows.collect_schema()), 1)
        for start in range(0, max(height, 1), step):
            yield replace(_typed(path.name, rows.slice(start, step).collect(), lacks), before=start)
    elif first.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield from _workbook(path.name, joined(path, first, rest), lacks)
    else:
        kind = inbox and inbox.kind_of(decode(first[:_OPENING], encoding))
        blocks: Iterable[bytes]
        if b"\0" in first[:_OPENING]:  # UTF-16 cannot be cut at a byte
            blocks = [joined(path, first, rest)]
        elif kind == "fhir":
            blocks = recut_json(path.name, first, rest)
        else:
            blocks = recut(path.name, first, rest, messages=bool(kind))
        texts = (decode(block, encoding) for block in blocks)
        if inbox and kind:
            inbox.take(path.name, kind, texts)
        else:
            yield from _delimited(path.name, texts, lacks)


def _starts_with(path: Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        raise InputError(f"Expected a path, or a Polars or pandas data frame, but got {type(frame).__name__}.")
    frame = frame.reset_index(drop=not any(name is not None and name not in frame for name in frame.index.names))
    columns = []
    for name, (_, column) in zip(_distinct(map(str, frame.columns)), frame.items(), strict=True):
        if type(column.dtype).__module__.startswith("numpy") and column.dtype.kind in "fiu":
            columns.append(pl.Series(name, column.to_numpy(), nan_to_null=True))
        else:  # as text, since one column may mix 5.1 and "<0.01"
            columns.append(pl.Series(name, column.astype("string").to_numpy(object, na_value=None).tolist(), pl.String))
    return pl.DataFrame(columns)


def _typed(name: str, cells: pl.DataFrame, lacks: HeaderTest) -> Sheet:
    _header_among(name, [(None, cells.columns)], lacks)
    return Sheet(name, cells.select(c for c, dtype in cells.schema.items() if not dtype.is_nested()))


def _header_among(name: str, rows: Sequence[tuple[Any, Sequence[str]]], lacks: HeaderTest) -> tuple[Any, list[str]]:
    """The first of the rows that is the header, with the mark that came with it."""
    rows = [(mark, row) for mark, row in rows if any(cell.strip() for cell in row)]
    if not rows:
        raise InputError(f"{name}: it is empty.")
    if max(len(row) for _, row in rows) > MOST_COLUMNS:
        raise InputError(f"{name}: more than {MOST_COLUMNS:,} columns. Export one row per result instead.")
    for mark, row in rows:
        if lacks(row) is None:
            return mark, _distinct(as_text(pl.Series(row, dtype=pl.String)).fill_null(""))
    _, likeliest = max(rows, key=lambda item: sum(bool(cell.strip()) for cell in item[1]))
    shown = ", ".join(cell.strip()[:30] for cell in likeliest[:20] if cell.strip())
    if not shown.isprintable():
        raise InputError(f"{name}: not a table that can be read. Use CSV, TSV, gzip, xlsx or Parquet.")
    raise InputError(f"{name}: {lacks(likeliest)} The columns are: {shown}.")


def _distinct(names: Any) -> list[str]:
    """Repeated and empty headers are numbered, so that no column hides another."""
    out: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        out[f"{name} (column {place})".strip() if not name or name in out else name] = None
    return list(out)


def _leading_rows(text: str) -> Iterator[tuple[tuple[str, int], list[str]]]:
    for separator in _SEPARATORS:
        lines = islice(io.StringIO(text[: 2**20]), _HEADER_WITHIN)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row in rows:
                yield (separator, rows.line_num), row
        except csv.Error:
            continue


def _delimited(name: str, texts: Iterable[str], lacks: HeaderTest) -> Iterator[Sheet]:
    header, separator, lines, rows = list[str](), "", 0, 0
    for body in (text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "") for text in texts):
        if not header:
            (separator, lines), header = _header_among(name, list(_leading_rows(body)), lacks)
            body = "".join(body.split("\n", lines)[lines:])
        elif not rows:
            raise InputError(f"{name}: its header is followed by no row.")
        cells = _cells(name, body, separator, header, lines)
        yield Sheet(name, cells, before=rows)
        lines, rows = lines + body.count("\n"), rows + cells.height


def _cells(name: str, body: str, separator: str, header: list[str], lines: int) -> pl.DataFrame:
    if f'{separator} "' not in body:
        try:
            data, schema = (separator * len(header) + "\n" + body).encode(), dict.fromkeys([*header, "\0"], pl.String)
            cells = pl.read_csv(data, has_header=False, separator=separator, schema=schema)[1:]
            if cells["\0"].null_count() == cells.height:
                return cells.drop("\0")
        except pl.exceptions.PolarsError:
            pass
    # Quotation marks that were typed by hand, or rows too long: the slower parser knows the line.
    rows = list(_rows(name, body, separator, len(header), lines))
    return pl.DataFrame(rows, schema=dict.fromkeys(header, pl.String), orient="row")


def _rows(name: str, body: str, separator: str, width: int, lines: int) -> Iterator[list[str]]:
    rows, start = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True), lines + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"{name}: line {start} has {len(row)} fields, but the header has {width}. "
                    f"Put quotation marks around any value that contains {separator!r}."
                )
            yield row[:width] + [""] * (width - len(row))
            start = lines + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}: line {start} has a quotation mark that is not closed properly.") from error


def _workbook(name: str, data: bytes, lacks: HeaderTest) -> list[Sheet]:
    if data.startswith(b"PK"):
        check_size(name, sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
    sheets, refusals = [], []
    try:
        book = fastexcel.read_excel(data)
        for title in book.sheet_names:
            cells = pl.DataFrame(book.load_sheet(title, header_row=None, dtypes="string"))
            where = name if len(book.sheet_names) == 1 else f"{name}, sheet {title}"
            try:
                row, header = _header_among(
                    where, list(enumerate(cells.head(_HEADER_WITHIN).fill_null("").rows())), lacks
                )
            except InputError as refusal:
                refusals.append((cells.height, refusal, Sheet(where, pl.DataFrame())))
            else:
                sheets.append(
                    Sheet(where, cells[row + 1 :].rename(dict(zip(cells.columns, header, strict=True))), True)
                )
    except fastexcel.FastExcelError as error:
        raise InputError(f"{name}: not a workbook that can be read. It may be damaged, or have a password.") from error
    if not sheets:
        raise max(refusals, key=lambda refusal: refusal[0])[1]
    return sheets + [unread for height, _, unread in refusals if height]
