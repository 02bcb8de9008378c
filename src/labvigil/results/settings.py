"""The one optional settings file. docs/settings.md describes every key."""

import codecs
import tomllib
from collections.abc import Mapping
from functools import cached_property
from ipaddress import ip_network
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from bs4.dammit import UnicodeDammit
from pydantic import (
    AfterValidator,
    Field,
    HttpUrl,
    IPvAnyNetwork,
    PositiveFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from labvigil.results.catalogue import Analyte, Catalogue, Interference, Section
from labvigil.results.errors import InputError
from labvigil.results.fluids import Fluid

_Path = Annotated[Path, AfterValidator(lambda path: Path(expanduser(path)))]  # noqa: PTH111 (pathlib's can raise)
Role = Literal[
    "patient_id", "specimen_id", "collected_at", "collected_time", "analyte", "test_code", "loinc", "value", "number",
    "unit", "comparator", "resulted_at", "status", "ward", "analyser", "sex", "age", "born_on", "specimen_type",
    "utc_offset", "comment", "interference", "haemolysis_index", "icterus_index", "lipaemia_index",
]  # fmt: skip
_PerThousand = Annotated[float, Field(gt=0, le=100)]


class Budget(Section):
    """False alerts per 1,000 correct, checked specimens."""

    wrong_blood: _PerThousand = 3.0
    contamination: _PerThousand = 3.0
    sample_type: _PerThousand = 3.0


class Prevalence(Section):
    """Errors per 1,000 specimens, at which probabilities are stated."""

    wrong_blood: _PerThousand = 1.0
    contamination: _PerThousand = 2.0
    sample_type: _PerThousand = 4.3  # 1 in 230 gases


class Drift(Section):
    false_alarms_a_month: Annotated[float, Field(gt=0, le=1000)] = 2.0  # episodes, for the whole laboratory


class Scale(Section):
    part_results: Annotated[int, Field(ge=1000)] = 1_000_000  # a larger input is worked through in parts of this size
    scratch: _Path | None = None


class Service(Section):
    """Where `serve` listens, what it never holds, and how long it keeps what."""

    tls_certificate: _Path | None = None
    tls_key: _Path | None = None
    behind_proxy: bool = False
    proxy_addresses: tuple[IPvAnyNetwork, ...] = (ip_network("127.0.0.1"), ip_network("::1"))
    allowed_senders: tuple[IPvAnyNetwork, ...] = ()
    never_hold_wards: tuple[str, ...] = ()
    never_hold_tests: tuple[str, ...] = ()
    final_means_released: bool = True
    escalate_after_minutes: PositiveFloat = 30
    keep_days: Annotated[float, Field(ge=1, le=36_500)] | None = None


class Lis(Section):
    """Where verdicts go."""

    mllp: Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")] | None = None
    webhook: HttpUrl | None = None
    token_file: _Path | None = None
    ca_certificate: _Path | None = None
    unencrypted: bool = False
    application: str = ""
    facility: str = ""
    heartbeat_seconds: Annotated[float, Field(ge=0.1, le=3600)] = 30

    @model_validator(mode="after")
    def _one_way(self) -> Lis:
        if self.mllp and self.webhook:
            raise ValueError("should give either mllp or webhook")
        return self


class Settings(Section):
    dates: Literal["day-first", "month-first"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    time_zone: str | None = None
    real_dates: bool | None = None
    encoding: str | None = None
    blood_types: tuple[str, ...] = ()
    control_patients: tuple[str, ...] = ()
    unidentified_patients: tuple[str, ...] = ()
    patient_authority: str | None = None
    unmerged_patients: tuple[str, ...] = ()
    columns: dict[Role, str] = {}
    tests: dict[str, str] = {}
    analytes: dict[str, Analyte] = {}
    fluids: dict[str, Fluid] = {}
    interference: Interference = Interference()
    budget: Budget = Budget()
    prevalence: Prevalence = Prevalence()
    drift: Drift = Drift()
    scale: Scale = Scale()
    service: Service = Service()
    lis: Lis = Lis()

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError('should be a zone such as "Europe/London"')
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError('should be an encoding such as "cp1250"') from None

    @model_validator(mode="after")
    def _consistent(self) -> Settings:
        for name, fluid in self.fluids.items():
            if unknown := [analyte for analyte in fluid.contents if analyte not in self.catalogue]:
                raise ValueError(f"the fluid {name!r} contains {unknown[0]!r}, which is not in the catalogue")
        for name in self.analytes:
            entry = self.catalogue[name]
            below, above = entry.critical.below, entry.critical.above
            if entry.typical and not (below or 0) <= entry.typical <= (above or entry.typical):
                raise ValueError(
                    f"the critical limits of {name} must be in {entry.unit}, where {entry.typical:g} is usual"
                )
        return self

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.analytes, self.interference)


SettingsSource = Settings | Mapping[str, Any] | str | PathLike[str] | None


def decode(data: bytes, encoding: str | None = None) -> str:
    """Text as editors and spreadsheets save it: with a byte-order mark, in UTF-8, or in Windows-1252."""
    return UnicodeDammit(data, user_encodings=[encoding or "utf-8", "cp1252"]).unicode_markup or ""


def load_settings(source: SettingsSource) -> Settings:
    """Settings from a TOML file, or from a mapping of the same shape."""
    if isinstance(source, Settings):
        return source
    name = "Settings" if source is None or isinstance(source, Mapping) else str(source)
    try:
        if isinstance(source, str | PathLike):
            source = tomllib.loads(decode(Path(source).read_bytes()))
        return Settings.model_validate(source or {})
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{name}: not valid TOML: {error}.") from error
    except ValidationError as error:
        raise InputError(f"{name}: {'; '.join(map(_problem, error.errors()))}.") from error


def _problem(error: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if not key:
        return error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        return f"there is no setting called {key}"
    if error["type"] in ("model_type", "dict_type"):
        return f"{key} is {error['input']!r}, but should be a table: a line [{key}], with its settings below"
    should = error["msg"].removeprefix("Input ").removeprefix("Value error, ").partition(", unable to parse")[0]
    return f"{key} is {error['input']!r}, but {should}"
