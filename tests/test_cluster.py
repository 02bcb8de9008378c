"""A Dask cluster of separate processes gives what one process gives."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client, LocalCluster
from live import eventually, free_port
from polars.testing import assert_frame_equal

import labvigil
from labvigil.results.cluster import searching_on
from labvigil.results.progress import listener
from labvigil.simulation.hospital import simulate_hospital
from labvigil.studies.cbc_forest import search_subsets

LOCAL = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(**LOCAL) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@contextmanager
def dask(*arguments):
    with subprocess.Popen([sys.executable, "-m", "dask", *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_study_s_search_runs_there(client):
    wrong = np.arange(60) % 2 == 0
    changes = np.random.default_rng(0).normal(size=(60, 2)) * np.where(wrong, 3, 1)[:, None]
    with searching_on(client.scheduler.address):
        there = search_subsets(changes, wrong, way="paper")
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
    here = search_subsets(changes, wrong, way="paper")
    assert [one.f1 for one in there[1] + there[2]] == [one.f1 for one in here[1] + here[2]]


def test_findings_are_the_same_though_a_worker_is_killed_midway(client, model, tmp_path):
    results = simulate_hospital(1500, seed=8, wrong_blood=30, contamination=10).results
    workers, killed = client.run(os.getpid), []

    def kill_one(label, done, total):
        if label == "Screening" and not killed:
            killed.append(
                eventually(lambda: next((name for name, tasks in client.processing().items() if tasks), None))
            )
            os.kill(workers[killed[0]], signal.SIGKILL)

    token, settings = listener.set(kill_one), {"scale": {"part_results": 3000, "scratch": tmp_path}}
    spread = labvigil.screen(results, model=model, settings=settings, scheduler=client.scheduler.address)
    listener.reset(token)
    assert killed
    assert spread["partner_specimen_id"].count()
    assert_frame_equal(spread, labvigil.screen(results, model=model), rel_tol=1e-6)


def test_a_scheduler_that_is_no_address_is_refused():
    with pytest.raises(labvigil.InputError, match="no Dask scheduler"):
        labvigil.convert(labvigil.simulate(10), scheduler="nonsense://")


def test_a_scheduler_that_is_lost_midway_gives_a_plain_error(command, tmp_path):
    labvigil.simulate(10_000, out=tmp_path / "export.csv")
    (tmp_path / "lab.toml").write_text("[scale]\npart_results = 1000\nscratch = '.'")
    address = f"tcp://127.0.0.1:{free_port()}"
    with (
        dask("scheduler", "--host", address, "--dashboard-address", "127.0.0.1:0") as scheduler,
        dask("worker", address, "--host", "127.0.0.1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"),
        ThreadPoolExecutor() as pool,
    ):
        with Client(address, set_as_default=False, timeout=60) as watcher:
            watcher.wait_for_workers(1, 60)
            options = "--out", "out.csv", "--settings", "lab.toml", "--scheduler", address
            running = pool.submit(command, "convert", "export.csv", *options)
            eventually(lambda: any(watcher.processing().values()))
        scheduler.kill()
        done = running.result()
    assert done.returncode == 2
    assert done.stderr.endswith("the Dask scheduler was lost. Start it, and run this again.\n")
    assert "Traceback" not in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export.csv", "lab.toml"]


def test_a_scratch_folder_that_is_missing_is_refused_however_small_the_input(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    results, settings = labvigil.simulate(10), {"scale": {"scratch": "~/scratch"}}
    with pytest.raises(labvigil.InputError, match="does not exist"):
        labvigil.monitor(results, settings=settings)
    (tmp_path / "scratch").mkdir()
    assert labvigil.monitor(results, settings=settings).height == results.height
