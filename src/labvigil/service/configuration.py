"""The model in service, the settings and the switches. Each change is a new row, which verdicts name."""

import io
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

import sqlalchemy as sa

from labvigil.formats.feed import Test, Usage
from labvigil.model import DRIFT, PROBABILITIES, Model, encode_model, load_model
from labvigil.results.errors import InputError
from labvigil.results.settings import Settings, load_settings
from labvigil.service import audit
from labvigil.service.store import Turn
from labvigil.service.store.histories import clock_of
from labvigil.service.store.schema import clock, configurations, models, notes

INTERFERENCE = "interference"
SWITCHES = (*PROBABILITIES, INTERFERENCE, DRIFT)
_NEW: dict[str, Any] = {"models": [], "settings": {}, "codes": {}, "budgets": {}, "live": []}
_USAGE = "usage"


@dataclass(frozen=True)
class Configuration:
    id: int
    models: list[str]  # the one in service comes last, after those that it can be rolled back to
    given: dict[str, Any]  # the settings file's content
    codes: dict[str, Test]
    budgets: dict[str, float]  # an administrator's, which override the file's
    live: frozenset[str]

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.given | {"budget": self.given.get("budget", {}) | self.budgets})

    @cached_property
    def without_partners(self) -> Settings:
        return self.settings.model_copy(update={"real_dates": False})

    @cached_property
    def with_partners(self) -> Settings:
        """A few hours of one ward cannot show whether dates are real, as a file can. Live ones are."""
        return self.settings.model_copy(update={"real_dates": self.settings.real_dates is not False})


class Configurations:
    """What has been read from one database. Rows never change, so they are read once."""

    _models: ClassVar[dict[str, Model]] = {}  # the last one used. An id is a fingerprint, so it holds in any database.

    def __init__(self) -> None:
        self._configurations: dict[int, Configuration] = {}
        self._usage = (0, Usage())

    def current(self, connection: sa.Connection) -> Configuration:
        return self.numbered(connection, clock_of(connection).configuration)

    def numbered(self, connection: sa.Connection, number: int | None) -> Configuration:
        if number is None:
            return _configuration(0, _NEW)
        if not (found := self._configurations.get(number)):
            found = _configuration(number, _row(connection, number))
            self._configurations = {number: found}
        return found

    def model(self, connection: sa.Connection, configuration: Configuration) -> Model:
        if not configuration.models:
            raise InputError("No model is in service yet. Give one to labvigil serve, as --model PATH.")
        if not (found := self._models.get(model_id := configuration.models[-1])):
            file = connection.execute(sa.select(models.c.file).where(models.c.id == model_id)).scalar_one()
            Configurations._models = {model_id: (found := load_model(io.BytesIO(file)))}
        return found

    def usage(self, connection: sa.Connection, usage_turn: int) -> Usage:
        """Not to be changed. `changeable` gives a copy."""
        known, usage = self._usage
        if known != usage_turn:
            row = connection.execute(notes.select().where(notes.c.name == _USAGE)).one()
            self._usage = row.turn, (usage := Usage.model_validate_json(row.data))
        return usage

    def changeable(self, turn: Turn) -> Usage:
        return self.usage(turn.connection, turn.usage_turn).copied()

    def keep(self, turn: Turn, usage: Usage) -> None:
        if usage != self.usage(turn.connection, turn.usage_turn):
            write_note(turn.connection, _USAGE, turn.number, turn.at, usage.model_dump_json().encode())
            turn.execute(clock.update().values(usage_turn=turn.number))


def write_note(connection: sa.Connection, name: str, turn: int, at: datetime, data: bytes | None = None) -> None:
    values = {"turn": turn, "at": at, "data": data}
    if not connection.execute(notes.update().where(notes.c.name == name).values(values)).rowcount:
        connection.execute(notes.insert().values(name=name, **values))


def _row(connection: sa.Connection, number: int | None) -> dict[str, Any]:
    if number is None:
        return _NEW
    query = sa.select(*(configurations.c[name] for name in _NEW)).where(configurations.c.id == number)
    return dict(connection.execute(query).one()._mapping)


def _configuration(number: int, row: dict[str, Any]) -> Configuration:
    codes = {code: Test(**test) for code, test in row["codes"].items()}
    return Configuration(number, row["models"], row["settings"], codes, row["budgets"], frozenset(row["live"]))


def reconfigure(turn: Turn, who: str, action: str, detail: str, **changes: Any) -> bool:
    """Whether anything changed."""
    old = _row(turn.connection, clock_of(turn.connection).configuration)
    if old | changes == old:
        return False
    adding = configurations.insert().values(old | changes | {"at": turn.at}).returning(configurations.c.id)
    turn.execute(clock.update().values(configuration=turn.execute(adding).scalar_one()))
    audit.record(turn.connection, who, action, detail)
    return True


def use_settings(turn: Turn, who: str, settings: Settings | None, codes: dict[str, Test] | None) -> None:
    """What is not given stays as it was stored."""
    old = _row(turn.connection, clock_of(turn.connection).configuration)
    if settings is not None:
        given = settings.model_dump(mode="json", exclude_unset=True)
        changed = sorted(
            key for key in given.keys() | old["settings"].keys() if given.get(key) != old["settings"].get(key)
        )
        budgets = {} if "budget" in changed else old["budgets"]  # the later word counts
        reconfigure(turn, who, "changed settings", ", ".join(changed), settings=given, budgets=budgets)
    if codes is not None:
        listed = {code: asdict(test) for code, test in codes.items()}
        reconfigure(turn, who, "changed the code list", f"{len(codes)} codes", codes=listed)


def use_budgets(turn: Turn, who: str, budgets: dict[str, Any]) -> None:
    checked = load_settings({"budget": budgets}).budget.model_dump(exclude_unset=True)
    detail = ", ".join(f"{name} {budget:g}" for name, budget in checked.items())
    reconfigure(turn, who, "changed budgets", detail, budgets=checked)


def use_model(turn: Turn, who: str, model: Model) -> None:
    if not turn.execute(sa.select(models.c.id).where(models.c.id == model.id)).first():
        turn.add(models, [{"id": model.id, "file": encode_model(model), "added_at": turn.at}])
    earlier = _row(turn.connection, clock_of(turn.connection).configuration)["models"]
    if earlier[-1:] != [model.id]:
        reconfigure(turn, who, "put a model in service", model.id, models=[*earlier, model.id])


def roll_back(turn: Turn, who: str) -> str:
    """The model that is now in service."""
    *earlier, last = _row(turn.connection, turn.configuration)["models"] or [None]
    if not earlier:
        raise InputError("There is no earlier model to roll back to.")
    reconfigure(turn, who, "rolled a model back", f"from {last} to {earlier[-1]}", models=earlier)
    return earlier[-1]
