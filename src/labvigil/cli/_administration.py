"""`labvigil admin`: what an administrator does from the machine itself."""

from pathlib import Path
from typing import Annotated

import typer

from labvigil.cli._options import DATABASE, Database
lazy from labvigil.api import admin

app = typer.Typer(
    help="Switch checks, change the model, and manage users and tokens.", no_args_is_help=True, rich_markup_mode=None
)
_Name = Annotated[str, typer.Argument(metavar="NAME")]
_Checks = Annotated[
    list[str],
    typer.Argument(metavar="CHECK...", help="all, wrong_blood, contamination, sample_type, interference or drift."),
]


def _show_live(live: list[str]) -> None:
    typer.echo(
        f"Live: {', '.join(live)}." if live else "No check is live: verdicts are recorded, and no hold is asked for."
    )


def _show_link(path: str) -> None:
    typer.echo(f"Add this to the service's address. It logs the user in once, within a day:\n{path}")


@app.command()
def status(database: Database = DATABASE) -> None:
    """Show the model, the switches, the backlog, the users and the tokens."""
    found = admin.status(database=database)
    *earlier, model = found["models"] or ["none"]
    typer.echo(f"Model in service: {model}." + (f" Rolling back gives {earlier[-1]}." if earlier else ""))
    _show_live(found["live"])
    age = found["standing"].last_message
    typer.echo("No message has come yet." if age is None else f"The last message came {age:,.0f} seconds ago.")
    for name, count in found["standing"].counts.items():
        typer.echo(f"  {name.replace('_', ' '):<18}{count:>9,}")
    for message in found["refused"]:
        typer.echo(f"Refused message {message['id']}, from {message['sender']}: {message['reason']!a}")
    typer.echo(f"Users: {', '.join(f'{name} ({role})' for name, role in found['users'].items()) or 'none'}.")
    typer.echo(f"Tokens: {', '.join(found['tokens']) or 'none'}.")


@app.command()
def live(checks: _Checks, database: Database = DATABASE) -> None:
    """Let these checks ask the LIS for holds."""
    _show_live(admin.live(checks, database=database))


@app.command()
def shadow(checks: _Checks, database: Database = DATABASE) -> None:
    """Put these checks back in shadow, and list the holds still open."""
    _show_live(admin.shadow(checks, database=database))
    held = admin.holds(database=database)
    typer.echo(
        "These holds are still open. Close their cases, or release them in the LIS:"
        if held.height
        else "No hold is open."
    )
    for hold in held.iter_rows(named=True):
        told = "" if hold["delivered"] else " (the LIS has not confirmed it)"
        typer.echo(f"  case {hold['case']}: specimen {hold['specimen_id']!a}, {hold['cause']}{told}")


@app.command()
def off(database: Database = DATABASE) -> None:
    """Put every check in shadow, and list the holds still open."""
    shadow(["all"], database)


@app.command()
def use_model(model: Annotated[Path, typer.Argument(metavar="PATH")], database: Database = DATABASE) -> None:
    """Put a new model in service."""
    typer.echo(f"Model {admin.use_model(model, database=database)} is in service.")


@app.command()
def roll_back(database: Database = DATABASE) -> None:
    """Put the model before back in service."""
    typer.echo(f"Model {admin.roll_back(database=database)} is in service.")


@app.command()
def add_user(
    name: _Name,
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="reviewer or administrator.")] = "reviewer",
    database: Database = DATABASE,
) -> None:
    """Add a user, and print their one-time login."""
    _show_link(admin.add_user(name, role, database=database))


@app.command()
def reset_user(name: _Name, database: Database = DATABASE) -> None:
    """End a user's password and logins, and print a one-time login."""
    _show_link(admin.reset_user(name, database=database))


@app.command()
def remove_user(name: _Name, database: Database = DATABASE) -> None:
    """Remove a user. The audit trail keeps their name."""
    admin.remove_user(name, database=database)
    typer.echo(f"Removed {name}.")


@app.command()
def add_token(name: _Name, database: Database = DATABASE) -> None:
    """Print a new token for the HTTP API. It cannot be shown again."""
    typer.echo(admin.add_token(name, database=database))


@app.command()
def remove_token(name: _Name, database: Database = DATABASE) -> None:
    """Refuse a token from now on."""
    admin.remove_token(name, database=database)
    typer.echo(f"Removed {name}.")


@app.command()
def read_again(database: Database = DATABASE) -> None:
    """Try the refused messages again, as after a change of settings."""
    typer.echo(f"Queued {admin.read_again(database=database):,} messages.")


@app.command()
def backup(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The copy to write.")], database: Database = DATABASE
) -> None:
    """Copy a SQLite database, even while the service runs."""
    admin.backup(out, database=database)
    typer.echo(f"Wrote {out}.")
