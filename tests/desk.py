"""The service's steps on a real database, taken one at a time, so that a test need not wait."""

import json

import sqlalchemy as sa
from cases import START

from labvigil.formats.messages.writing import result_messages
from labvigil.results.settings import load_settings
from labvigil.results.table import conform
from labvigil.service import cases, review, switches
from labvigil.service.configuration import SWITCHES, Configurations
from labvigil.service.examiner import Examiner
from labvigil.service.intake import receive
from labvigil.service.partners import look_for_partners
from labvigil.service.records import revisions_of
from labvigil.service.screener import file_waiting, store_verdicts
from labvigil.service.setup import set_up
from labvigil.service.store import Database, schema

NOWHERE = {"lis": {"mllp": "127.0.0.1:1"}}  # for an outbox that fills. Nothing here delivers it.


def hl7(results, status="P"):
    return list(result_messages(conform(results), status))


def merge(old, new, control="M1"):
    return f"MSH|^~\\&|ADT||||{START:%Y%m%d}||ADT^A40|{control}|P|2.5\rEVN|A40\rPID|1||{new}\rMRG|{old}\r"


def install(url, model):
    with Database(url, create=True) as database:
        set_up(database, "tester", load_settings(NOWHERE), None, model)
    return url


class Desk:
    def __init__(self, url):
        self.url, self.database, self.known = url, Database(url), Configurations()
        self.examiner = Examiner(self.database)

    def use(self, **settings):
        set_up(self.database, "tester", load_settings(NOWHERE | settings), None)
        self.settle()

    def take(self, message, form="hl7"):
        body = message if isinstance(message, str) else json.dumps(message)
        return receive(self.database, self.known, form, body.encode(), "tester")

    def send(self, *messages, form="hl7"):
        """Each has its verdicts before the next is sent."""
        receipts = []
        for message in messages:
            receipts.append(self.take(message, form))
            self.settle()
        return receipts

    def send_together(self, messages):
        assert not any(self.take(message).refusal for message in messages)
        self.settle()

    def step(self):
        return file_waiting(self.database, self.known) | store_verdicts(
            self.database, self.known, self.examiner.examine()
        )

    def settle(self):
        while self.step() or look_for_partners(self.database, self.known):
            pass

    def switch(self, live=SWITCHES):
        with self.database.turn() as turn:
            switches.switch(turn, self.known.current(turn.connection), "tester", live)

    def rows(self, table, *conditions):
        with self.database.reading() as connection:
            return connection.execute(sa.select(table).where(*conditions).order_by(*table.primary_key)).all()

    def revisions(self, specimen_id):
        with self.database.reading() as connection:
            return [row.body for row in revisions_of(connection, specimen_id)]

    def verdict(self, specimen_id):
        return self.revisions(specimen_id)[-1]

    @property
    def cases(self):
        return self.rows(schema.cases, schema.cases.c.state != cases.JOINED)

    @property
    def outbox(self):
        return [row.body for row in self.rows(schema.outbox)]

    def close(self, case, outcome, wrong=(), who="ann", **words):
        with self.database.turn() as turn:
            review.close(turn, self.known.current(turn.connection), case.id, case.version, who, outcome, wrong, **words)
        self.settle()

    def reopen(self, case):
        with self.database.turn() as turn:
            review.reopen(turn, self.known.current(turn.connection), case.id, case.version, "ann")
        self.settle()
