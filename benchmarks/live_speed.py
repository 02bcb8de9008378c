"""The service with a large store: delay, throughput, memory, and the pages. Run it with PYTHONPATH=tests.

Every check is live, and verdicts go to an LIS over MLLP. The senders and that LIS share the machine with the service.
"""

import argparse
import os
import re
import socket
import socketserver
import tempfile
import threading
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from hl7.client import MLLPClient
from live import Postgres, Served, eventually, toml_for

import labvigil
from labvigil.api import admin
from labvigil.formats.messages.mllp import Frames, framed
from labvigil.formats.messages.writing import result_messages
from labvigil.simulation.hospital import simulate_hospital

SENDERS = 8
SPECIMEN, CONTROL = re.compile(r"\rOBR\|1\|\|([^|]*)"), re.compile(r"(?:[^|]*\|){9}([^|]*)")


class QuickLis(socketserver.ThreadingTCPServer):
    """Notes when each specimen's first verdict came, and parses no more than that needs."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.heard, self.settings = {}, {"mllp": f"127.0.0.1:{self.server_address[1]}"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        frames = Frames(2**20)
        while data := request.recv(2**16):
            for text in (frame.body.decode() for frame in frames.after(data)):
                self.heard.setdefault(SPECIMEN.search(text)[1], time.perf_counter())
                request.sendall(framed(f"MSH|^~\\&|\rMSA|AA|{CONTROL.match(text)[1]}\r"))


def sent(messages, rate, senders, at_random=False):
    """Returns when each specimen was due to be sent, so that a sender which is kept waiting counts as delay."""
    gaps = np.random.default_rng(0).exponential(1, len(messages)) if at_random else np.ones(len(messages))
    moments = time.perf_counter() + 0.1 + gaps.cumsum() / rate

    def send(first):
        for message, moment in zip(messages[first::SENDERS], moments[first::SENDERS], strict=True):
            time.sleep(max(moment - time.perf_counter(), 0))
            senders[first](message)

    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(send, range(SENDERS)))
    return {SPECIMEN.search(message)[1]: moment for message, moment in zip(messages, moments, strict=True)}


def show(what, seconds):
    median, tail, longest = 1000 * np.percentile(seconds, [50, 99, 100])
    print(f"{what:<64}median {median:4.0f} ms, 99th percentile {tail:4.0f}, longest {longest:4.0f}", flush=True)


def pace():
    """Of the machine, which on a shared host varies from minute to minute: milliseconds for a fixed loop."""
    return f"pace {10 * timeit.timeit('sum(n * n for n in range(100_000))', number=100):.1f}"


def megabytes(process):
    """Resident, of the service and of each of its other processes."""
    lists = (task / "children" for task in Path(f"/proc/{process}/task").iterdir())
    family = [process, *sorted(int(child) for children in lists for child in children.read_text().split())]
    return [int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024 for pid in family]


class Trial:
    def __init__(self, served, database, lis, results):
        self.served, self.database, self.lis, self.results = served, database, lis, results
        self.order = results.unique("specimen_id", maintain_order=True)["specimen_id"]

    def next(self, count):
        some, self.order = self.order[:count], self.order[count:]
        return self.results.filter(pl.col("specimen_id").is_in(some.implode()))

    def over_mllp(self, results, rate, at_random=False):
        with ExitStack() as stack:
            clients = [stack.enter_context(MLLPClient("127.0.0.1", self.served.mllp_port)) for _ in range(SENDERS)]
            due = sent(list(result_messages(results)), rate, [client.send_message for client in clients], at_random)
        eventually(lambda: self.lis.heard.keys() >= due.keys() or time.sleep(0.5), 3600)
        return due

    def delay(self, rate, seconds, at_random=False):
        due = self.over_mllp(self.next(rate * seconds), rate, at_random)
        how = f"{rate} a second{' at random' * at_random}, {pace()}"
        show(f"MLLP to the verdict at the LIS, {how}", [self.lis.heard[name] - at for name, at in due.items()])

    def delay_over_http(self, rate, seconds):
        answered, headers = {}, {"Authorization": f"Bearer {admin.add_token('trial', database=self.database)}"}
        with httpx.Client(base_url=self.served.url, headers=headers, trust_env=False) as client:

            def post(message):
                (verdict,) = client.post("/api/hl7", content=message).json()["verdicts"]
                answered[verdict["specimen_id"]] = time.perf_counter()

            due = sent(list(result_messages(self.next(rate * seconds))), rate, [post] * SENDERS)
        show(f"HTTP to the verdict in the answer, {rate} a second", [answered[name] - at for name, at in due.items()])

    def flat_out(self, count):
        for part in range(1, 11 if count else 0):
            due = self.over_mllp(self.next(count // 10), np.inf)
            rate = len(due) / (max(self.lis.heard[name] for name in due) - min(due.values()))
            memory = megabytes(self.served.process.pid)
            print(f"Flat out, to {part * len(due):>7,} messages: {rate:.0f} verdicts a second; MB {memory}; {pace()}")

    def open_cases(self, count):
        """By sending draws under each other's labels."""
        while (opened := admin.status(database=self.database)["standing"].counts["cases_open"]) < count:
            some = self.next(1000)
            draws = some.select("patient_id", "collected_at").unique(maintain_order=True)
            labels = draws.with_columns(label=pl.col("patient_id").shuffle(0))
            mixed = some.join(labels, on=draws.columns, maintain_order="left").with_columns(patient_id="label")
            self.over_mllp(mixed, np.inf)
        print(f"{opened:,} cases are open")

    def pages(self):
        with httpx.Client(base_url=self.served.url, trust_env=False, timeout=60) as client:

            def seconds(paths):
                return [client.get(path).raise_for_status().elapsed.total_seconds() for path in paths]

            link = admin.add_user("trial", "administrator", database=self.database)
            client.post("/welcome", data={"ticket": link.partition("=")[2]})
            queues = "/", "/?page=90", "/?cause=contamination", f"/?find={self.results['patient_id'][0]}"
            for path in (*queues, "/standing", "/analysers", "/yield", "/admin", "/admin/holds", "/metrics"):
                show(path, seconds([path] * 30))
            lists = "".join(client.get(f"/?page={page}").text for page in (1, 40, 80))
            show("150 cases", seconds(re.findall(r"/cases/\d+", lists)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="trained on the synthetic hospital")
    parser.add_argument("--postgresql", action="store_true", help="on a server that it starts, instead of SQLite")
    parser.add_argument("--stored", type=int, default=1_000_000, help="specimens")
    parser.add_argument("--messages", type=int, default=100_000, help="to send flat out")
    parser.add_argument("--seconds", type=int, default=60, help="at each steady rate")
    parser.add_argument("--cases", type=int, default=5000)
    args = parser.parse_args()
    to_send = 200 + 160 * args.seconds + args.messages + 3 * args.cases
    results = simulate_hospital(args.stored + to_send, seed=12).results
    history = pl.col("specimen_id") <= results["specimen_id"].unique().sort()[args.stored - 1]
    with ExitStack() as stack:
        folder, lis = Path(stack.enter_context(tempfile.TemporaryDirectory())), QuickLis()
        database, start = str(folder / "labvigil.db"), time.perf_counter()
        if args.postgresql:
            (postgres := Postgres(stack.enter_context(tempfile.TemporaryDirectory()))).start()
            stack.callback(postgres.stop)
            database = postgres.new_database()
        loaded = labvigil.load(results.filter(history), database=database).specimens
        print(f"Loaded {loaded:,} specimens in {time.perf_counter() - start:.0f} s")
        os.sync()  # or the first messages wait behind the writing of what was loaded
        results = results.filter(~history).sort("resulted_at", "specimen_id")
        arguments = "--model", args.model, "--database", database, "--settings", toml_for(lis, folder)
        trial = Trial(stack.enter_context(Served(folder / "log", *arguments)), database, lis, results)
        admin.live("all", database=database)
        trial.over_mllp(trial.next(200), 40)  # while its other processes start
        trial.delay(20, args.seconds)
        trial.delay(20, args.seconds, at_random=True)
        trial.delay_over_http(20, args.seconds)
        trial.delay(100, args.seconds)
        trial.flat_out(args.messages)
        trial.open_cases(args.cases)
        trial.pages()
        print((folder / "log").read_text())
