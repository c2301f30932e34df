"""It runs when installed as users install it, away from the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.logs import log_of
from tests.support.terminal import Terminal
from tests.support.tools import REPOSITORY

pytestmark = [pytest.mark.real, pytest.mark.untimed]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_install_runs(form, tmp_path, monkeypatch):
    source = tmp_path / "source"
    for name in ("llmtop", "parsers", "widgets", "compat"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    if form == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", source)
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
            run("git", *step.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-compile", package)
    shutil.rmtree(source)

    summary = json.loads(run("env/bin/llmtop", "report", "-", "--format", "json", input=log_of({})))
    assert summary["servers"][0]["totals"]["generated_tokens"] == 200
    with Terminal("demo", command=["env/bin/llmtop"]) as terminal:
        terminal.shows("Timeline", 40)
