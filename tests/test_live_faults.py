"""The real command, while it is killed and while its database, its disk and the LIS fail."""

import os
import subprocess
import tempfile
from contextlib import ExitStack

import httpx
import pytest
from faults import damage, kill_at_random, senders_of, without_ages
from live import Postgres, Served, eventually, filled, small_disk, toml_for

from labvigil.api import admin
from labvigil.simulation.hospital import simulate_hospital


@pytest.fixture(scope="module")
def results():
    return without_ages(simulate_hospital(700, seed=6, wrong_blood=20, contamination=10).results)


def health(served):
    return httpx.get(f"{served.url}/health", trust_env=False, timeout=30).json()["status"]


def test_kills_and_absences_lose_nothing_and_double_nothing(
    database, request, model, model_path, results, lis, tmp_path
):
    with Served(
        tmp_path / "log", "--model", model_path, "--database", database, "--settings", toml_for(lis, tmp_path)
    ) as served:
        admin.live("all", database=database)
        senders = senders_of(results, served.mllp_port, 4, pause=0.15)
        assert kill_at_random(served, senders, lis, kills=2, seed=0) == 2
        lis.stop()
        eventually(lambda: health(served) == "impaired")
        if database.startswith("postgresql"):
            (postgres := request.getfixturevalue("postgres")).stop()
            assert health(served) == "not_checking"
            postgres.start()
        lis.start()
        for sender in senders:
            sender.pause = 0
        counts, cases = damage(database, senders, lis, results, model)
        eventually(lambda: health(served) == "ok")
    assert cases
    assert not any(counts.values()), counts
    assert not any(name in served.log.read_text() for name in ("P0000", "S0000", "Traceback"))


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_full_disk_stops_acknowledgements_and_loses_nothing(kind, model, model_path, results, lis, tmp_path):
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(small_disk(stack.enter_context(tempfile.TemporaryDirectory()), 200))
        except OSError, subprocess.CalledProcessError:
            pytest.skip("Mounting a small disk takes root.")
        database, postgres = f"sqlite:///{disk}/labvigil.db", None
        if kind == "postgresql":
            if not Postgres.program("initdb") and not os.environ.get("CI"):
                pytest.skip("Install PostgreSQL to test the service on it.")
            (postgres := Postgres(disk)).start()
            stack.callback(postgres.stop)
            database = postgres.new_database()
        arguments = "--model", model_path, "--database", database, "--settings", toml_for(lis, tmp_path)
        served = stack.enter_context(Served(tmp_path / "log", *arguments))
        admin.live("all", database=database)
        with filled(disk):
            senders = senders_of(results, served.mllp_port, 4, pause=0)
            eventually(lambda: any(sender.failures for sender in senders) and health(served) == "not_checking")
        counts, _ = damage(database, senders, lis, results, model)
        eventually(lambda: health(served) == "ok")
    assert not any(counts.values()), counts
