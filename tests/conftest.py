import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from desk import Desk, install
from filelock import FileLock
from hypothesis import HealthCheck, settings
from live import Lis, Postgres

import labvigil
from labvigil.simulation.hospital import simulate_hospital

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def past():
    return simulate_hospital(12_000, seed=1)


@pytest.fixture(scope="session")
def model_path(tmp_path_factory, past):
    """Trained once, however many processes run the tests."""
    folder = tmp_path_factory.getbasetemp()
    path = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "hospital.model"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            labvigil.train(past.results, context=past.context, model=path)
    return path


@pytest.fixture(scope="session")
def model(model_path):
    return labvigil.load_model(model_path)


@pytest.fixture(scope="session")
def hospital():
    """Other patients than the model's, with many errors."""
    return simulate_hospital(12_000, seed=2, wrong_blood=15, contamination=8, sample_type=40)


@pytest.fixture(scope="session")
def findings(model, hospital):
    found = labvigil.screen(hospital.results, model=model, context=hospital.context)
    return found.join(hospital.errors, on="specimen_id", how="left", suffix="_true", maintain_order="left")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="export.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def command(tmp_path):
    def run(*arguments, **options):
        line = [sys.executable, "-m", "labvigil", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Install Chromium, or name it in CHROMIUM, to test the pages.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1280, "height": 720})
        browser.close()


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.program("initdb") and not os.environ.get("CI"):
        pytest.skip("Install PostgreSQL to test the service on it.")
    with tempfile.TemporaryDirectory(prefix="labvigil-postgres-") as folder:
        server = Postgres(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The URL of an empty one."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'labvigil.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def installed():
    """For each kind of database, one with the model in service. A copy is quicker than another."""
    return {}


@pytest.fixture(params=["sqlite", "postgresql"])
def desk(request, installed, model, tmp_path, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgresql" else None
    if request.param not in installed:
        url = postgres.new_database() if postgres else tmp_path_factory.mktemp("installed") / "labvigil.db"
        installed[request.param] = install(url, model)
    original = installed[request.param]
    desk = Desk(postgres.new_database(original.rpartition("/")[2]) if postgres else shutil.copy(original, tmp_path))
    yield desk
    desk.database.close()


@pytest.fixture
def lis():
    lis = Lis()
    yield lis
    lis.stop()
