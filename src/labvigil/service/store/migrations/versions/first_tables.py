"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "1", None
NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_REFUSAL = "the audit trail is append-only"


def upgrade() -> None:
    clock = op.create_table(
        "clock",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("turn", NUMBER, nullable=False),
        sa.Column("usage_turn", NUMBER, nullable=False),
        sa.Column("configuration", NUMBER),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "notes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("turn", NUMBER, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("data", sa.LargeBinary),
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("file", sa.LargeBinary, nullable=False),
        sa.Column("added_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "configurations",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("models", sa.JSON, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("codes", sa.JSON, nullable=False),
        sa.Column("budgets", sa.JSON, nullable=False),
        sa.Column("live", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "messages",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("received_at", sa.DateTime, nullable=False),
        sa.Column("form", sa.Text, nullable=False),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("turn", NUMBER),
        sqlite_autoincrement=True,
    )
    op.create_index("messages_by_fingerprint", "messages", ["fingerprint"], unique=True)
    op.create_index("messages_by_received_at", "messages", ["received_at"])
    op.create_index("messages_by_state_id", "messages", ["state", "id"])
    op.create_table(
        "parts",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("given_id", sa.Text, nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("form", sa.Text, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("message", NUMBER),
        sa.Column("order_key", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("parts_by_given_id", "parts", ["given_id"])
    op.create_index("parts_by_message", "parts", ["message"])
    op.create_index("parts_by_order_key", "parts", ["order_key"])
    op.create_index("parts_by_patient_id", "parts", ["patient_id"])
    op.create_table(
        "patients",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("given_id", sa.Text, nullable=False),
        sa.Column("authority", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("born_on", sa.Text),
        sa.Column("goes_by", sa.Text),
    )
    op.create_table(
        "merges",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("old", sa.Text, nullable=False),
        sa.Column("new", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("merges_by_new", "merges", ["new"])
    op.create_index("merges_by_old", "merges", ["old"])
    op.create_table(
        "specimens",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("specimen_id", sa.Text, nullable=False),
        sa.Column("given_id", sa.Text, nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("collected_at", sa.DateTime, nullable=False),
        sa.Column("hours", sa.Double, nullable=False),
        sa.Column("results", sa.Text, nullable=False),
        sa.Column("stored_at", sa.DateTime, nullable=False),
        sa.Column("since", NUMBER, nullable=False),
        sa.Column("utc_offset", sa.Integer),
        sa.Column("ward", sa.Text),
        sa.Column("tests", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("until", NUMBER),
        sqlite_autoincrement=True,
    )
    op.create_index("specimens_by_given_id", "specimens", ["given_id"])
    op.create_index("specimens_by_patient_id", "specimens", ["patient_id"])
    op.create_index("specimens_by_since", "specimens", ["since"])
    op.create_index("specimens_by_specimen_id", "specimens", ["specimen_id"])
    op.create_index("specimens_by_stored_at", "specimens", ["stored_at"])
    op.create_index(
        "specimens_by_until",
        "specimens",
        ["until"],
        sqlite_where=sa.text("until IS NOT NULL"),
        postgresql_where=sa.text("until IS NOT NULL"),
    )
    op.create_index("specimens_by_ward_hours", "specimens", ["ward", "hours"])
    op.create_table(
        "context",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("given_patient_id", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("hours", sa.Double, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("stored_at", sa.DateTime, nullable=False),
        sa.Column("since", NUMBER, nullable=False),
        sa.Column("utc_offset", sa.Integer),
        sa.Column("value", sa.Double),
        sa.Column("until", NUMBER),
        sqlite_autoincrement=True,
    )
    op.create_index("context_by_patient_id_kind_hours", "context", ["patient_id", "kind", "hours"])
    op.create_index("context_by_stored_at", "context", ["stored_at"])
    op.create_table(
        "due",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("hours", sa.Double, nullable=False),
        sa.Column("turn", NUMBER, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "verdicts",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("specimen_id", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("public_id", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("version", NUMBER, nullable=False),
        sa.Column("inputs", sa.JSON, nullable=False),
        sa.Column("finding", sa.JSON, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("delivered_at", sa.DateTime),
        sqlite_autoincrement=True,
    )
    op.create_index("verdicts_by_public_id", "verdicts", ["public_id"])
    op.create_index("verdicts_by_specimen_id_revision", "verdicts", ["specimen_id", "revision"], unique=True)
    op.create_table(
        "tallies",
        sa.Column("month", sa.Text, primary_key=True),
        sa.Column("what", sa.Text, primary_key=True),
        sa.Column("count", NUMBER, nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("refusals", sa.Integer, nullable=False),
        sa.Column("try_at", sa.DateTime, nullable=False),
        sa.Column("answer", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("outbox_by_subject", "outbox", ["subject"])
    op.create_table(
        "cases",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("opened_at", sa.DateTime, nullable=False),
        sa.Column("waiting_since", sa.DateTime, nullable=False),
        sa.Column("escalated", sa.Boolean, nullable=False),
        sa.Column("month", sa.Text, nullable=False),
        sa.Column("urgent", sa.Boolean, nullable=False),
        sa.Column("risk", sa.Double, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("ward", sa.Text),
        sa.Column("outcome", sa.Text),
        sa.Column("closed_at", sa.DateTime),
        sa.Column("minutes_open", sa.Double),
        sa.Column("joined_to", NUMBER),
        sqlite_autoincrement=True,
    )
    op.create_index("cases_by_month", "cases", ["month"])
    op.create_index("cases_by_state_urgent_escalated_risk", "cases", ["state", "urgent", "escalated", "risk"])
    op.create_table(
        "tubes",
        sa.Column("specimen_id", sa.Text, primary_key=True),
        sa.Column("case_id", NUMBER, nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("hours", sa.Double, nullable=False),
        sa.Column("flagged", sa.Boolean, nullable=False),
        sa.Column("ward", sa.Text),
        sa.Column("outcome", sa.Text),
        sa.Column("reviewed", sa.Text),
    )
    op.create_index("tubes_by_case_id", "tubes", ["case_id"])
    op.create_index("tubes_by_patient_id_hours", "tubes", ["patient_id", "hours"])
    op.create_index("tubes_by_ward_hours", "tubes", ["ward", "hours"])
    op.create_table(
        "decisions",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("case_id", NUMBER, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("what", sa.Text, nullable=False),
        sa.Column("specimens", sa.JSON, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("phoned", sa.Text),
        sa.Column("note", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("decisions_by_case_id", "decisions", ["case_id"])
    op.create_table(
        "streams",
        sa.Column("analyser", sa.Text, primary_key=True),
        sa.Column("analyte", sa.Text, primary_key=True),
        sa.Column("signal", sa.Double, nullable=False),
        sa.Column("last_at", sa.DateTime, nullable=False),
        sa.Column("points", sa.JSON, nullable=False),
    )
    op.create_table(
        "alarms",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("analyser", sa.Text, nullable=False),
        sa.Column("analyte", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("reruns", sa.JSON, nullable=False),
        sa.Column("acknowledged_at", sa.DateTime),
        sa.Column("acknowledged_by", sa.Text),
        sa.Column("acknowledged_turn", NUMBER),
        sa.Column("note", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("alarms_by_key", "alarms", ["key"], unique=True)
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("added_at", sa.DateTime, nullable=False),
        sa.Column("password", sa.Text),
    )
    op.create_table(
        "logins",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "attempts",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("added_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.bulk_insert(clock, [{"turn": 0, "usage_turn": 0}])
    if op.get_bind().dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER audit_{change} BEFORE {change} ON audit BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
            )
    else:
        op.execute(f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{_REFUSAL}'; END $$")
        op.execute("CREATE TRIGGER audit_change BEFORE UPDATE OR DELETE OR TRUNCATE ON audit EXECUTE FUNCTION refuse()")
