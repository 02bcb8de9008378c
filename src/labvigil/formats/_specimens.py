"""Entries to specimens: which rows are one tube, what describes it, and which result of a test stands."""

import polars as pl

from labvigil.formats import _vocabulary as words
from labvigil.formats._cells import mapped, matches, nulls
from labvigil.formats._ledger import leave_out
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings
from labvigil.results.table import GAS_TYPES, INTERFERENCES, hours

NON_NUMERIC, REPEATED, REPLACED = "not a number", "repeated row", "replaced by a later result"
MIXED_CLOCKS = (
    "Some collection times have an offset from UTC and some have none. "
    'Set time_zone to the laboratory\'s, such as time_zone = "Europe/London".'
)
_INTERFERENCE = "(?i)moly|ha?em|i[ck]ter|lip"
TIME_IN_AN_ID = "%Y-%m-%dT%H:%M:%S"  # of a specimen that came without one
SAME_SPECIMEN_HOURS = 6  # some systems stamp each test of one tube with its own time


def given_id() -> pl.Expr:
    return pl.col("specimen_id").fill_null(
        pl.format("{}@{}", "patient_id", pl.col("collected_at").dt.to_string(TIME_IN_AN_ID))
    )


def without_repeat(specimen_id: pl.Expr) -> pl.Expr:
    """The id as it was given, less the #2 that `identify` puts after one that is used again."""
    return specimen_id.str.replace(r"#\d+#*$", "")


def identify(entries: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Give each specimen one id of its own and one time, and number it in `specimen`. Also how many were renamed."""
    if 0 < entries["utc_offset"].null_count() < entries.height:
        raise InputError(MIXED_CLOCKS)
    if entries["specimen_id"].has_nulls():
        entries = entries.with_columns(given_id())
    entries = entries.with_columns(hours=hours())
    tube = ["specimen_id", "patient_id"]
    stamps = entries.select(*tube, "hours", "collected_at", "utc_offset").unique([*tube, "hours"])
    renamed = 0
    if stamps["specimen_id"].n_unique() < stamps.height:
        stamps = _disentangled(entries, stamps)
        renamed = stamps.filter(pl.col("own_id") != pl.col("specimen_id"))["own_id"].n_unique()
        entries = entries.drop("collected_at", "utc_offset").join(stamps, on=[*tube, "hours"], maintain_order="left")
        entries = entries.with_columns(specimen_id="own_id").drop("own_id")
    return entries.with_columns(specimen=pl.col("specimen_id").rank("dense")).drop("hours"), renamed


def _disentangled(entries: pl.DataFrame, stamps: pl.DataFrame) -> pl.DataFrame:
    tube, at = ["specimen_id", "patient_id"], pl.col("hours")
    stamps = stamps.sort(*tube, "hours").with_columns(
        visit=(at.diff().over(tube) > SAME_SPECIMEN_HOURS).fill_null(True).cum_sum()
    )
    # A test at two collection times is a timed series under one accession number, so two specimens.
    series = (
        entries.select(*tube, "hours", "analyte")
        .join(stamps, on=[*tube, "hours"])
        .group_by("visit", "analyte")
        .agg(at.n_unique())
        .filter(at > 1)["visit"]
    )
    opens = pl.col("visit").is_first_distinct() | pl.col("visit").is_in(series.implode())
    stamps = stamps.with_columns(own=opens.cum_sum()).with_columns(
        pl.first("collected_at", "utc_offset").over("own"), start=at.first().over("own")
    )
    place = pl.struct("start", "patient_id").rank("dense").over("specimen_id")
    own_id = pl.when(place == 1).then("specimen_id").otherwise(pl.format("{}#{}", "specimen_id", place))
    stamps = stamps.with_columns(own_id=own_id)
    while stamps["own_id"].n_unique() < stamps["own"].n_unique():  # the export itself has such an id
        clash = (pl.col("own").n_unique().over("own_id") > 1) & (pl.col("own_id") != pl.col("specimen_id"))
        stamps = stamps.with_columns(own_id=pl.when(clash).then(pl.col("own_id") + "#").otherwise("own_id"))
    return stamps.drop("visit", "own", "start")


def describe(entries: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Spread over each specimen what any of its rows says about it."""
    describes, kind, typed = pl.col("describes"), pl.col("specimen_type"), False
    remarks = [mapped(_about_interference(entries[column]), words.interferences) for column in ("comment", "text")]
    if entries["describes"].count():
        entries, graded, typed = _with_descriptors(entries, settings)
        remarks.append(graded)
    said = pl.concat_str("interference", *remarks, separator=",", ignore_nulls=True)
    entries = entries.with_columns(interference=said.replace("", None))
    not_blood = kind.is_in([words.NOT_BLOOD, words.CONTROL, words.UNKNOWN_TYPE])
    # One accession number may cover blood and urine, so only a type given as a result speaks for other rows.
    told = pl.when(not_blood & (describes == "specimen_type")).then(kind).max().over("specimen")
    entries = entries.with_columns(
        leave_out(
            pl.lit(True),
            pl.coalesce(pl.when(not_blood).then(kind), told) if typed else pl.when(not_blood).then(kind),
        ),
        pl.when(kind.is_in(GAS_TYPES)).then(kind),
    )
    if entries["describes"].count():
        entries = entries.with_columns(leave_out(describes.is_not_null(), "describes the specimen"))
    shared = ["ward", "sex", "age", "specimen_type", *(f"{name}_index" for name in INTERFERENCES)]
    entries = entries.with_columns(pl.max(c).over("specimen") for c in shared if entries[c].count())
    if entries["interference"].count():
        reported = (
            pl.when(pl.col("interference").str.contains(n).any().over("specimen")).then(pl.lit(n))
            for n in INTERFERENCES
        )
        entries = entries.with_columns(
            interference=pl.concat_str(reported, separator=",", ignore_nulls=True).replace("", None)
        )
    return entries


def _with_descriptors(entries: pl.DataFrame, settings: Settings) -> tuple[pl.DataFrame, pl.Series, bool]:
    """With the types and indices that were given as results. Also any graded index, and whether any is a type."""
    describes = pl.col("describes")
    typed, in_words = entries.select(
        typed=pl.when(describes == "specimen_type").then("text"),
        in_words=pl.when(describes.is_not_null(), pl.col("value").is_null()).then("text"),
    )
    graded = entries.select(pl.when(mapped(in_words, words.is_graded_present, pl.Boolean)).then(describes)).to_series()
    entries = entries.with_columns(
        *(
            pl.coalesce(pl.when(describes == f"{n}_index").then("value"), f"{n}_index").alias(f"{n}_index")
            for n in INTERFERENCES
        ),
        specimen_type=pl.coalesce(
            mapped(typed, lambda t: words.specimen_type(t, settings.blood_types)), "specimen_type"
        ),
        type_text=pl.coalesce(typed, "type_text"),
    )
    return entries, graded, bool(typed.count())


def _about_interference(text: pl.Series) -> pl.Series:
    if not any(matches(text, _INTERFERENCE)):
        return nulls(len(text))
    return pl.select(pl.when(text.str.contains(_INTERFERENCE)).then(text)).to_series()


def settle(entries: pl.DataFrame) -> pl.DataFrame:
    """Keep the latest result of each test on each specimen, if it is a number that still stands."""
    value, test = pl.col("value"), ["specimen", "analyte"]
    blank = value.is_null() & pl.col("text").is_null() & (pl.col("standing") < 1)  # a correction to nothing counts
    if not entries["value"].has_nulls() and not entries["withdrawn"].any() and entries[test].is_unique().all():
        return entries
    entries = entries.with_columns(leave_out(blank, NON_NUMERIC))
    rivals = entries.with_row_index("row").filter(pl.col("left_out").is_null()).filter(pl.len().over(test) > 1)
    if rivals.height:
        when = pl.col("resulted_at") - pl.duration(minutes=pl.col("resulted_offset").fill_null(0))
        # With nothing else to go by, a number outranks words, and a later row an earlier one.
        rivals = rivals.sort(when, "standing", value.is_not_null(), "row")
        reason = (
            pl.when(value.is_null() & ~pl.col("withdrawn"))
            .then(pl.lit(NON_NUMERIC))
            .when(value.eq_missing(value.last().over(test)))
            .then(pl.lit(REPEATED))
            .otherwise(pl.lit(REPLACED))
        )
        losers = (
            rivals.with_columns(left_out=reason).filter(pl.col("row") != pl.col("row").last().over(test)).sort("row")
        )
        entries = entries.with_columns(entries["left_out"].clone().scatter(losers["row"], losers["left_out"]))
    return entries.with_columns(leave_out(pl.col("withdrawn"), "cancelled")).with_columns(
        leave_out(value.is_null(), NON_NUMERIC)
    )
