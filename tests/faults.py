"""Senders at work while things break, and the count of what was lost or doubled."""

import time
from collections import Counter

import numpy as np
import polars as pl
import sqlalchemy as sa
from live import Sender, eventually

import labvigil
from labvigil.api import admin
from labvigil.formats.messages.writing import result_messages
from labvigil.service.records import verdicts_table
from labvigil.service.store import Database, now, schema


def senders_of(results, port, count, pause):
    """Each has its own patients, so that it keeps their order."""
    parts = results.with_columns(sender=pl.col("patient_id").rank("dense") % count).partition_by("sender")
    return [Sender(port, list(result_messages(part)), pause) for part in parts]


def kill_at_random(served, senders, lis, kills, seed):
    """Each time, up to half a second after verdicts reach the LIS again. Returns how many were under load."""
    rng, loaded = np.random.default_rng(seed), 0
    for _ in range(kills):
        since = f"{now().isoformat()}Z"
        eventually(lambda at=since: any(said.get("issued_at", "") > at for said in lis.heard[-20:]), 120)
        time.sleep(rng.uniform(0, 0.5))
        loaded += any(sender.is_alive() for sender in senders)
        served.kill()
        served.start()
    return loaded


def is_settled(url):
    stands = admin.status(database=url)["standing"]
    return stands.oldest_unchecked is None and not stands.counts["outbox_waiting"]


def damage(url, senders, lis, results, model):
    """Once everything has been sent and delivered: counts that should all be 0, and the number of cases."""
    eventually(lambda: not any(sender.is_alive() for sender in senders), 600)
    eventually(lambda: is_settled(url), 300)
    with Database(url) as database, database.reading() as connection:
        stored = Counter(body.decode() for body in connection.execute(sa.select(schema.messages.c.body)).scalars())
        tubes = connection.execute(schema.tubes.select()).all()
        opened = set(connection.execute(sa.select(schema.cases.c.id).where(schema.cases.c.state != "joined")).scalars())
        live = verdicts_table(database)
    cases_of_draw = Counter(draw for draw, _ in {((tube.patient_id, tube.hours), tube.case_id) for tube in tubes})
    eventually(lambda: is_settled(url))  # a partner may have been found meanwhile
    heard = {(said["id"], int(said["revision"])) for said in lis.of_kind("verdict")}
    batch = labvigil.screen(results, model=model).join(live, on="specimen_id", how="left", suffix="_live")
    counts = {
        "acknowledged, but lost": sum(message not in stored for sender in senders for message in sender.acknowledged),
        "stored twice": sum(count > 1 for count in stored.values()),
        "cases opened twice": sum(count > 1 for count in cases_of_draw.values())
        + len(opened - {t.case_id for t in tubes}),
        "flags without a case": len(set(live.filter(status="flagged")["specimen_id"]) - {t.specimen_id for t in tubes}),
        "verdicts never delivered": len(set(live.select("verdict_id", "revision").rows()) - heard),
        "statuses unlike the batch command's": batch["status"].ne_missing(batch["status_live"]).sum(),
    }
    return counts, len(opened)


def without_ages(results):
    """A message gives a date of birth, which is a day or so off the age."""
    return results.with_columns(age=pl.lit(None, pl.Float64))
