"""Dates and times as typed, to the wall clock and its offset from UTC."""

import re
from datetime import datetime, timedelta

import polars as pl

from labvigil.formats._cells import as_text, each_distinct
from labvigil.results.errors import InputError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = (
    r"(?:(?:t|[\s,:]+)(?<hour>\d{1,2})[:.h]?(?<minute>\d\d)(?:[:.]?(?<second>\d\d(?:\.\d+)?))?\s*(?<half>[ap])?\.?(?:m\.?)?)?"
    r"\s*(?<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?$"
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>\d{4}|\d\d?|[a-z]{3,9})[-/., ]+(?<b>\d\d?|[a-z]{3,9})[-/., ]+(?<c>\d{4}|\d\d?)"
)
_STANDARD = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:?\d\d)?)?")
_FEW_TIMES, _MINUTE = 2000, timedelta(minutes=1)
_SPREADSHEET_DAY_ZERO = -25_569  # in days since 1970


def parse_times(cells: pl.Series, order: str | None, zone: str | None) -> tuple[pl.DataFrame, str | None]:
    """`at` and `utc_offset`, null where unreadable, and the order of day and month if the cells show it.

    >>> parse_times(pl.Series(["03/04/2026 8:30 PM", "13/04/2026"]), None, None)[0]["at"][0]
    datetime.datetime(2026, 4, 3, 20, 30)
    """
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        aware = getattr(cells.dtype, "time_zone", None)
        at = (cells.dt.replace_time_zone(None) if aware else cells).cast(pl.Datetime("us"))
        times = at.to_frame("at").with_columns(utc_offset=_offset(cells) if aware else pl.lit(None, pl.Int32))
    elif (standard := _standard(cells)) is not None:
        times = standard
    else:

        def parse(distinct: pl.Series) -> pl.DataFrame:
            nonlocal order
            parts = _parts(distinct)
            order = order or _day_order(parts, cells.name)
            return _assemble(parts, order)

        times = each_distinct(as_text(cells), parse)
    return (in_zone(times, zone) if zone else times), order


def _standard(cells: pl.Series) -> pl.DataFrame | None:
    """A few times in ISO 8601, as a live message has them, without the cost of looking for every other form."""
    if len(cells) > _FEW_TIMES or (cells.count() and cells.dtype != pl.String):
        return None
    written = cells.to_list()
    try:
        known = {text: datetime.fromisoformat(text) for text in set(written) if text and _STANDARD.fullmatch(text)}
        times = [text if text is None else known[text] for text in written]
    except ValueError, KeyError:
        return None
    at = pl.Series("at", [time and time.replace(tzinfo=None) for time in times], pl.Datetime("us"))
    offsets = (time.utcoffset() if time else None for time in times)
    return pl.DataFrame([at, pl.Series("utc_offset", [o if o is None else o // _MINUTE for o in offsets], pl.Int32)])


def in_zone(times: pl.DataFrame, zone: str) -> pl.DataFrame:
    """On the site's wall clock. A time without an offset already is; in the repeated hour, the first is taken."""
    at, offset = pl.col("at"), pl.col("utc_offset")
    stated = (at - pl.duration(minutes=offset)).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    local = (
        t.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null") for t in (at, at.dt.offset_by("1h"))
    )
    moment = times.select(pl.when(offset.is_not_null()).then(stated).otherwise(pl.coalesce(local))).to_series()
    return pl.DataFrame({"at": moment.dt.replace_time_zone(None), "utc_offset": _offset(moment)})


def _offset(aware: pl.Series) -> pl.Series:
    return (aware.dt.base_utc_offset() + aware.dt.dst_offset()).dt.total_minutes().cast(pl.Int32)


def _parts(text: pl.Series) -> pl.DataFrame:
    plain = (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace(r"^(\d\d?)([a-z]{3})(\d{4}|\d\d)\b", "$1 $2 $3")
        .str.replace(r"^((?:1[89]|2[0-2])\d\d)([01]\d)([0-3]\d)(?:[t ]?(\d\d:?\d\d.*))?$", "$1-$2-$3 $4")
        .str.strip_chars()
    )
    parts = plain.str.extract_groups(_DATE + _CLOCK).struct.unnest()
    month = {name: pl.col(name).str.head(3).replace_strict(_MONTHS, range(1, 13), default=None) for name in "ab"}
    return parts.with_columns(
        pl.col("a", "b", "c", "hour", "minute").cast(pl.Int64, strict=False),
        pl.col("second").cast(pl.Float64),
        year_first=pl.col("a").str.contains(r"^\d{4}"),
        named_a=month["a"],
        named_b=month["b"],
        serial=plain.str.replace(",", ".").cast(pl.Float64, strict=False),
        text=text,
    )


def _day_order(parts: pl.DataFrame, column: str) -> str | None:
    a, b = pl.col("a"), pl.col("b")
    open_to_doubt = parts.filter(~pl.col("year_first"), a != b)
    days, months = (open_to_doubt.filter(x.is_between(13, 31), y <= 12)["text"] for x, y in ((a, b), (b, a)))
    advice = 'Set dates = "day-first" or "month-first" in a settings file (--settings).'
    if len(days) and len(months):
        raise InputError(f'{column}: "{days[0]}" has the day first, but "{months[0]}" the month. Export one form only.')
    if not len(days) and not len(months) and open_to_doubt.height:
        raise InputError(f'{column}: cannot tell day from month in "{open_to_doubt["text"][0]}". {advice}')
    return "day-first" if len(days) else "month-first" if len(months) else None


def _assemble(parts: pl.DataFrame, order: str | None) -> pl.DataFrame:
    a, b, c, hour, zone, serial = map(pl.col, ("a", "b", "c", "hour", "zone", "serial"))
    year_first = pl.col("year_first")
    month_first = pl.col("named_a").is_not_null() | (~year_first & b.is_not_null() & (order == "month-first"))
    year = pl.when(year_first).then(a).when(c < 69).then(c + 2000).when(c < 100).then(c + 1900).otherwise(c)
    month = pl.coalesce("named_a", "named_b", pl.when(month_first).then(a).otherwise(b))
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    date = pl.format("{}-{}-{}", year, month, day).str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    minutes = (60 * hour + pl.when(pl.col("minute") < 60).then("minute").otherwise(10_000)).fill_null(0)
    clock = pl.when(minutes <= 24 * 60).then(minutes * 60 + pl.col("second").fill_null(0))
    seconds = (
        pl.when(serial.is_between(10_000, 200_000))
        .then(((serial + _SPREADSHEET_DAY_ZERO) * 86_400).round())
        .when(serial.is_between(1e8, 1e10))
        .then(serial)
        .when(serial.is_between(1e11, 1e13))
        .then(serial / 1000)
    )
    east = zone.str.slice(1, 2).cast(pl.Int32, strict=False) * 60 + zone.str.extract(r"^.\d\d:?(\d\d)").cast(
        pl.Int32
    ).fill_null(0)
    return parts.select(
        at=pl.coalesce(
            date + pl.duration(microseconds=(clock * 1e6).round().cast(pl.Int64)),
            (seconds * 1e6).cast(pl.Int64, strict=False).cast(pl.Datetime("us")),
        ),
        utc_offset=pl.when(zone.str.starts_with("-"))
        .then(-east)
        .when(zone.is_not_null() | (date.is_null() & (serial >= 1e8)))
        .then(east.fill_null(0))
        .cast(pl.Int32),
    )


def with_clock(dates: pl.Series, clocks: pl.Series) -> pl.Series:
    """A date column and a time column as one. A spreadsheet pads each with the part that it lacks."""
    date = as_text(dates).str.replace(r"[ T]00:00(:00(\.0+)?)?$", "")
    clock = as_text(clocks).str.replace(r"^(1899|1900|1904)-\d\d-\d\d[ T]", "").str.replace(r"^(\d{1,3})$", "000$1")
    clock = clock.str.replace(r"^0*(\d{4})$", "$1")
    both = (
        pl.when(date.str.contains(":") | clock.is_null())
        .then(date)
        .when(clock.str.contains(r"\d[-/.]\d+[-/.]\d+ "))
        .then(clock)
    )
    return pl.select(both.otherwise(date + " " + clock)).to_series().alias(dates.name)
