"""The manual's examples run, its settings load, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from desk import hl7, install
from typer.testing import CliRunner

import labvigil
from labvigil.cli import app
from labvigil.model import encode_model
from labvigil.results.settings import load_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{place}")
        for page in PAGES
        for place, block in enumerate(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_an_example_runs(code, model_path, tmp_path):
    shutil.copy(model_path, tmp_path / "lab.model")
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def commands_on(page):
    lines = re.findall(r"^    (?:\w+=\$\()?labvigil (.*?)\)?$", page.read_text("utf-8"), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def is_quick(words):
    """The others learn a model, or wait for ever. Each has tests of its own."""
    learns = words[0] in ("train", "validate", "study") or (words[0] == "screen" and "--model" not in words)
    return not (learns or words[0] == "serve" or "--scheduler" in words)


def parse(command, words):
    with command.make_context("labvigil", words[:1] if hasattr(command, "commands") else list(words)):
        if hasattr(command, "commands"):
            parse(command.commands[words[0]], words[1:])


@pytest.fixture(scope="module")
def files(tmp_path_factory, model):
    """What the manual's commands expect to find."""
    folder = tmp_path_factory.mktemp("manual")
    results = labvigil.simulate(500, seed=2, out=folder / "export.csv", context=folder / "context.csv")
    for name in ("history", "last-year", "this-month", "today"):
        shutil.copy(folder / "export.csv", folder / f"{name}.csv")
    (folder / "feed.hl7").write_text("\n".join(hl7(results.head(50))), "utf-8")
    patient, specimen = {"reference": "Patient/P"}, {"reference": "Specimen/S"}
    sodium = {"code": {"text": "Sodium"}, "valueQuantity": {"value": 140, "unit": "mmol/L"}, "status": "final"}
    resources = {
        "Patient": {"id": "P", "gender": "female"},
        "Specimen": {"id": "S", "subject": patient, "collection": {"collectedDateTime": "2025-01-01T08:00:00Z"}},
        "Observation": {"id": "O", "subject": patient, "specimen": specimen} | sodium,
    }
    for kind, resource in resources.items():
        (folder / f"{kind}.ndjson").write_text(json.dumps({"resourceType": kind} | resource), "utf-8")
    (folder / "lab.model").write_bytes(encode_model(model))
    another = replace(model, manifest=model.manifest.model_copy(update={"seed": 1}))
    (folder / "new.model").write_bytes(encode_model(another))
    install(folder / "labvigil.db", model)
    return folder


@pytest.mark.parametrize("page", list(filter(commands_on, PAGES)), ids=lambda page: page.stem)
def test_commands_are_understood_and_the_quick_ones_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    for words in commands_on(page):
        parse(typer.main.get_command(app), words)
        if is_quick(words):
            done = CliRunner().invoke(app, words, catch_exceptions=False)
            assert done.exit_code == 0, (words, done.output)


@pytest.mark.parametrize("text", blocks("toml"))
def test_settings_load(text):
    given = tomllib.loads(text)
    assert load_settings(given).model_fields_set == set(given)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall("^#+ (.*)", path.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [(path, at) for path, at in targets if not path.exists() or (at and at not in anchors(path))] == []
