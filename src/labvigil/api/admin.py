"""Administering the service, whether or not it is running. A running one follows at once."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from labvigil.api._files import File, check_outputs, opened
from labvigil.api._service import DATABASE, Place, operator, store
from labvigil.results.errors import InputError
from labvigil.service import accounts, audit, configuration, health, intake, switches
from labvigil.service.configuration import SWITCHES, Configurations
lazy from labvigil.model import Model


def status(*, database: Place = DATABASE) -> dict[str, Any]:
    """The `models`, of which the last is in service; `live` checks; `users`; `tokens`; `standing`; `refused`."""
    with store(database) as own, own.reading() as connection:
        current, (users, tokens) = Configurations().current(connection), accounts.listing(connection)
        return {
            "models": current.models,
            "live": [name for name in SWITCHES if name in current.live],
            "users": {user.name: user.role for user in users},
            "tokens": [token.name for token in tokens],
            "standing": health.standing(connection),
            "refused": [row._asdict() for row in intake.refused(connection, 10)],
        }


def live(checks: Iterable[str], *, database: Place = DATABASE) -> list[str]:
    """Make these checks live, or "all", beside those that are. Returns the live ones."""
    return _switched(checks, database, to_live=True)


def shadow(checks: Iterable[str], *, database: Place = DATABASE) -> list[str]:
    """Put these checks in shadow, or "all". Returns those that stay live."""
    return _switched(checks, database, to_live=False)


def _switched(checks: Iterable[str], database: Place, *, to_live: bool) -> list[str]:
    named = {check.replace("-", "_") for check in ([checks] if isinstance(checks, str) else checks)}
    named = switches.checked(SWITCHES if "all" in named else named)
    with store(database) as own, own.turn() as turn:
        current = Configurations().current(turn.connection)
        after = current.live | named if to_live else current.live - named
        switches.switch(turn, current, operator(), after)
    return [name for name in SWITCHES if name in after]


def holds(*, database: Place = DATABASE) -> pl.DataFrame:
    """The specimens that the LIS has been asked to hold, and whose cases are open."""
    with store(database) as own, own.reading() as connection:
        return switches.open_holds(connection)


def use_model(model: Model | File, *, database: Place = DATABASE) -> str:
    """Put a model in service, and return its id. Verdicts already given stand."""
    trained = opened(model)
    assert trained
    with store(database) as own, own.turn() as turn:
        configuration.use_model(turn, operator(), trained)
    return trained.id


def roll_back(*, database: Place = DATABASE) -> str:
    """Go back to the model before, and return its id."""
    with store(database) as own, own.turn() as turn:
        return configuration.roll_back(turn, operator())


def add_user(name: str, role: str = accounts.REVIEWER, *, database: Place = DATABASE) -> str:
    """The path of the user's one-time login, to follow the service's address."""
    with store(database) as own, own.writing() as connection:
        return accounts.WELCOME + accounts.add_user(connection, operator(), name, role)


def reset_user(name: str, *, database: Place = DATABASE) -> str:
    """End the user's password and logins. Returns a path as `add_user` does."""
    with store(database) as own, own.writing() as connection:
        return accounts.WELCOME + accounts.reset_user(connection, operator(), name)


def remove_user(name: str, *, database: Place = DATABASE) -> None:
    with store(database) as own, own.writing() as connection:
        accounts.remove_user(connection, operator(), name)


def add_token(name: str, *, database: Place = DATABASE) -> str:
    with store(database) as own, own.writing() as connection:
        return accounts.add_token(connection, operator(), name)


def remove_token(name: str, *, database: Place = DATABASE) -> None:
    with store(database) as own, own.writing() as connection:
        accounts.remove_token(connection, operator(), name)


def read_again(*, database: Place = DATABASE) -> int:
    """Queue the refused messages once more, and return how many."""
    with store(database) as own, own.turn() as turn:
        return intake.read_again(turn, operator())


def backup(out: str | os.PathLike[str], *, database: Place = DATABASE) -> None:
    """Copy a SQLite database whole, even while the service writes to it."""
    with store(database) as own:
        if not own.file:
            raise InputError("Back up a PostgreSQL database with pg_dump.")
        check_outputs(own.file, f"{own.file}-wal", f"{own.file}-shm", others=[out])
        try:
            with tempfile.TemporaryDirectory(dir=Path(out).absolute().parent, prefix=".labvigil-") as folder:
                (draft := Path(folder) / DATABASE).touch(0o600)
                own.copy_to(draft)
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
                draft.replace(out)
        except OSError as error:
            raise InputError(f"{out}: could not be written: {error.strerror}.") from error
        with own.writing() as connection:
            audit.record(connection, operator(), "made a backup")
