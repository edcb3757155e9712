"""Every fenced snippet of the front page, which is also the README, and of the guides runs, on a small budget."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from test_molecules import make_peptide
from typer.testing import CliRunner

from ssfm_nb.cli import app
from ssfm_nb.tasks import fit
from ssfm_nb.training.loop import Budget

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "nbs" / "index.ipynb", *sorted(ROOT.glob("nbs/guide/*.ipynb"))]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def list_snippets(language):
    "Return a pytest parameter for each block of `language` in the pages' prose."
    snippets = []
    for page in PAGES:
        prose = "\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")
        blocks = re.findall(rf"^```{language}\n(.*?)^```", prose, re.MULTILINE | re.DOTALL)
        snippets += [pytest.param(block, id=f"{page.stem}-{index}") for index, block in enumerate(blocks)]
    assert snippets
    return snippets


@pytest.fixture(autouse=True)
def use_small_budget_and_empty_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(fit, "make_budget", lambda updates, minutes: Budget(updates=16))
    monkeypatch.chdir(tmp_path)


def write_input_files():
    "Write the files that the shell snippets name as the user's own."
    rng = np.random.default_rng(0)
    np.save("data.npy", rng.gamma(2.0, size=(10_000, 3)))
    peptide = make_peptide()
    peptide.save("run.xtc")
    peptide[0].save("peptide.pdb")
    for label in ("cats", "dogs"):
        Path("photos", label).mkdir(parents=True)
        for index in range(40):
            Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).save(f"photos/{label}/{index}.png")
    weeks = pd.date_range("2015", periods=400, freq="W", name="date")
    pd.DataFrame({"level": np.sin(np.arange(400) / 8) + rng.normal(0, 0.1, 400)}, weeks).to_csv("readings.csv")


@pytest.mark.slow
@pytest.mark.parametrize("snippet", list_snippets("python"))
def test_python_snippet_runs_on_its_own(snippet):
    namespace = {}
    exec(snippet, namespace)
    arrays = [value for value in namespace.values() if hasattr(value, "dtype") and value.dtype == np.float32]
    assert all(np.isfinite(array).all() for array in arrays)


@pytest.mark.slow
@pytest.mark.parametrize("snippet", list_snippets("sh"))
def test_shell_snippet_runs(snippet):
    "`make` and `pip` would rebuild the test environment, which `.ci/run` does; their targets and extras are checked."
    write_input_files()
    for program, *args in filter(None, (shlex.split(line, comments=True) for line in snippet.splitlines())):
        if program == "ssfm-nb":
            result = CliRunner().invoke(app, args, catch_exceptions=False)
            assert result.exit_code == 0 and Path(args[args.index("--out") + 1]).exists(), result.output
        elif program == "make":
            subprocess.run(["make", "--dry-run", *args], cwd=ROOT, check=True)
        elif program == "pip":
            assert args[0] == "install" and set(re.findall(r"\w+", args[-1])) <= set(EXTRAS)
        else:
            assert program == "python"
            subprocess.run([sys.executable, *args], check=True)
