"""`kill -9` at random moments under load, and then the LIS and the database away. Run it with PYTHONPATH=tests."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from faults import damage, kill_at_random, senders_of, without_ages
from live import Lis, Postgres, Served, toml_for

import labvigil
from labvigil.api import admin
from labvigil.simulation.hospital import simulate_hospital

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="trained on the synthetic hospital")
    parser.add_argument("--postgresql", action="store_true", help="on a server that it starts, instead of SQLite")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--away", type=float, default=20, help="seconds")
    args = parser.parse_args()
    results = without_ages(simulate_hospital(160 * args.kills + 2000, seed=6, wrong_blood=10, contamination=5).results)
    with ExitStack() as stack:
        folder, lis = Path(stack.enter_context(tempfile.TemporaryDirectory())), Lis()
        database, absentees = str(folder / "labvigil.db"), [lis]
        if args.postgresql:
            (postgres := Postgres(stack.enter_context(tempfile.TemporaryDirectory()))).start()
            stack.callback(postgres.stop)
            database, absentees = postgres.new_database(), [lis, postgres]
        arguments = "--model", args.model, "--database", database, "--settings", toml_for(lis, folder)
        served = stack.enter_context(Served(folder / "log", *arguments))
        admin.live("all", database=database)
        senders = senders_of(results, served.mllp_port, 8, pause=0.4)
        print(f"{kill_at_random(served, senders, lis, args.kills, seed=0)} of {args.kills} kills came under load")
        for absentee in absentees:
            print(f"{type(absentee).__name__} goes away, with {sum(s.is_alive() for s in senders)} senders at work")
            absentee.stop()
            time.sleep(args.away)
            absentee.start()
        for sender in senders:
            sender.pause = 0
        counts, cases = damage(database, senders, lis, results, labvigil.load_model(args.model))
    print(f"{sum(len(sender.acknowledged) for sender in senders):,} messages acknowledged, and {cases} cases")
    for what, count in counts.items():
        print(f"  {what}: {count}")
