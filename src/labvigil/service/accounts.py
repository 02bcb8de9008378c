"""Named users, their logins, and the API's tokens. Only hashes of secrets are stored."""

import hashlib
import re
import secrets
import threading
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from labvigil.results.errors import InputError
from labvigil.service import audit
from labvigil.service.store import Database, Record, now
from labvigil.service.store.schema import attempts, logins, tokens, users

REVIEWER, ADMINISTRATOR = "reviewer", "administrator"
WELCOME = "/welcome?ticket="  # where a ticket is used
SHORTEST_PASSWORD, _LONGEST_PASSWORD = 12, 256
LONGEST_LOGIN, LONGEST_IDLE, _TICKET_LASTS = timedelta(hours=13), timedelta(hours=2), timedelta(hours=24)
_FAILURES_A_NAME, _FAILURES_AN_ADDRESS, _LOCKED_FOR = 5, 30, timedelta(minutes=5)
_NAME = re.compile(r"\w[\w .@'-]{0,63}")
_SESSION, _TICKET = "session", "ticket"
_HASHER = PasswordHasher()
_HASHING = threading.Semaphore(2)  # each takes 64 MiB


class ThrottledError(InputError):
    pass


@dataclass(frozen=True)
class User:
    name: str
    role: str
    has_password: bool
    form_token: str  # that every form of this login must bring back


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _plain(name: str) -> str:
    return " ".join(name.lower().split())


def _checked(name: str, what: str) -> str:
    if not _NAME.fullmatch(name := _plain(name)) or name == "labvigil":
        raise InputError(
            f"A {what}'s name may have up to 64 letters, digits, spaces and . @ ' - _, and is not Labvigil."
        )
    return name


def hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise InputError(f"A password needs {SHORTEST_PASSWORD} to {_LONGEST_PASSWORD} characters.")
    with _HASHING:
        return _HASHER.hash(password)


def add_user(connection: sa.Connection, who: str, name: str, role: str) -> str:
    """The new user's one-time ticket, with which they choose their own password."""
    if role not in (REVIEWER, ADMINISTRATOR):
        raise InputError(f'A role is "{REVIEWER}" or "{ADMINISTRATOR}", not "{role}".')
    if connection.execute(users.select().where(users.c.name == (name := _checked(name, "user")))).first():
        raise InputError(f"There is a user called {name} already.")
    connection.execute(users.insert().values(name=name, role=role, added_at=now()))
    audit.record(connection, who, "added a user", f"{name}, {role}")
    return _issue(connection, name, _TICKET, _TICKET_LASTS)


def reset_user(connection: sa.Connection, who: str, name: str) -> str:
    """End the user's password and logins, and give a new ticket."""
    _end_logins(connection, users.update().where(users.c.name == _plain(name)).values(password=None), name)
    connection.execute(attempts.delete().where(attempts.c.name == _plain(name)))
    audit.record(connection, who, "reset a password", _plain(name))
    return _issue(connection, _plain(name), _TICKET, _TICKET_LASTS)


def remove_user(connection: sa.Connection, who: str, name: str) -> None:
    if _plain(name) == who:
        raise InputError("You cannot remove yourself. Another administrator can.")
    _end_logins(connection, users.delete().where(users.c.name == _plain(name)), name)
    audit.record(connection, who, "removed a user", _plain(name))


def _end_logins(connection: sa.Connection, change: sa.Update | sa.Delete, name: str) -> None:
    if not connection.execute(change).rowcount:
        raise InputError(f"There is no user called {name}.")
    connection.execute(logins.delete().where(logins.c.name == _plain(name)))


def set_password(connection: sa.Connection, name: str, password_hash: str) -> str:
    """Every login of the user ends. Returns the secret of a new one."""
    _end_logins(connection, users.update().where(users.c.name == name).values(password=password_hash), name)
    audit.record(connection, name, "chose a password")
    return _issue(connection, name, _SESSION, LONGEST_IDLE)


def _issue(connection: sa.Connection, name: str, kind: str, lasts: timedelta) -> str:
    secret, at = secrets.token_urlsafe(32), now()
    connection.execute(logins.delete().where(logins.c.expires_at < at))
    connection.execute(
        logins.insert().values(digest=_digest(secret), name=name, kind=kind, at=at, expires_at=at + lasts)
    )
    return secret


@cache
def _nobodys_hash() -> str:
    return _HASHER.hash(secrets.token_hex())


def log_in(database: Database, name: str, password: str, address: str) -> str:
    """A login's secret. An unknown name takes as long to refuse as a wrong password."""
    name = _plain(name) if _NAME.fullmatch(_plain(name)) else ""
    with database.turn() as turn:  # counted before it is checked, so that guesses side by side gain nothing
        turn.execute(attempts.delete().where(attempts.c.at < turn.at - _LOCKED_FOR))
        recent = turn.execute(
            attempts.select().where((attempts.c.name == name) | (attempts.c.address == address))
        ).all()
        by_name, by_address = sum(row.name == name for row in recent), sum(row.address == address for row in recent)
        if by_name >= _FAILURES_A_NAME or by_address >= _FAILURES_AN_ADDRESS:
            raise ThrottledError(
                f"Too many attempts. Wait {_LOCKED_FOR.seconds // 60} minutes, or ask an administrator."
            )
        turn.add(attempts, [{"name": name, "address": address, "at": turn.at}])
        stored = turn.execute(sa.select(users.c.password).where(users.c.name == name)).scalar()
    try:
        with _HASHING:
            right: bool = _HASHER.verify(stored or _nobodys_hash(), password[: _LONGEST_PASSWORD + 1])
    except VerificationError:
        right = False
    with database.writing() as connection:
        # A name that is no user's may be a password, typed in the wrong box.
        audit.record(connection, name if stored else "unknown", "logged in" if right else "failed to log in", address)
        if right:
            connection.execute(attempts.delete().where(attempts.c.name == name))
            return _issue(connection, name, _SESSION, LONGEST_IDLE)
    raise InputError("The name or the password is wrong.")


def redeem(connection: sa.Connection, ticket: str) -> str:
    """A login's secret, for a ticket that has not been used."""
    own = logins.delete().where(
        logins.c.digest == _digest(ticket), logins.c.kind == _TICKET, logins.c.expires_at > now()
    )
    if not (name := connection.execute(own.returning(logins.c.name)).scalar()):
        raise InputError("That link has been used, or has expired. Ask an administrator for another.")
    audit.record(connection, name, "logged in", "with a one-time link")
    return _issue(connection, name, _SESSION, LONGEST_IDLE)


def user_of(database: Database, secret: str, *, active: bool) -> User | None:
    """Only what a person does is `active`, and keeps a login from going idle."""
    own, at = logins.c.digest == _digest(secret), now()
    query = sa.select(logins, users.c.role, users.c.password).join(users, users.c.name == logins.c.name)
    with database.reading() as connection:
        login = connection.execute(query.where(own, logins.c.kind == _SESSION, logins.c.expires_at > at)).first()
    if not login:
        return None
    expiry = min(at + LONGEST_IDLE, login.at + LONGEST_LOGIN)
    if active and expiry - login.expires_at > timedelta(minutes=1):
        with database.writing() as connection:
            connection.execute(logins.update().where(own).values(expires_at=expiry))
    return User(login.name, login.role, login.password is not None, _digest("form" + secret))


def log_out(connection: sa.Connection, secret: str, name: str) -> None:
    connection.execute(logins.delete().where(logins.c.digest == _digest(secret)))
    audit.record(connection, name, "logged out")


def add_token(connection: sa.Connection, who: str, name: str) -> str:
    if connection.execute(tokens.select().where(tokens.c.name == (name := _checked(name, "token")))).first():
        raise InputError(f"There is a token called {name} already. Remove it first.")
    secret = "lv_" + secrets.token_urlsafe(32)
    connection.execute(tokens.insert().values(name=name, digest=_digest(secret), added_at=now()))
    audit.record(connection, who, "added a token", name)
    return secret


def remove_token(connection: sa.Connection, who: str, name: str) -> None:
    if not connection.execute(tokens.delete().where(tokens.c.name == _plain(name))).rowcount:
        raise InputError(f"There is no token called {name}.")
    audit.record(connection, who, "removed a token", _plain(name))


def token_name(connection: sa.Connection, secret: str) -> str | None:
    return connection.execute(sa.select(tokens.c.name).where(tokens.c.digest == _digest(secret))).scalar()


def listing(connection: sa.Connection) -> tuple[list[Record], list[Record]]:
    """The users, and the tokens."""
    people = sa.select(
        users.c.name, users.c.role, users.c.added_at, users.c.password.is_not(None).label("has_password")
    )
    keys = sa.select(tokens.c.name, tokens.c.added_at)
    return list(connection.execute(people.order_by(users.c.name))), list(
        connection.execute(keys.order_by(tokens.c.name))
    )
