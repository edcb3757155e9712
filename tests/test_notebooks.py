"""Every notebook runs at the smoke scale, and the package is what they export."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BIN_DIRECTORY = Path(sys.executable).parent
NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts)

# Each notebook gets a process of its own, forked from one that has preloaded the imports.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    ["nbdev.test", "flax.nnx", "diffrax", "optax", "matplotlib.pyplot", "scipy.stats"]
)


def is_slow(notebook):
    "Return True for the experiments, and for the chapters that train for a minute or more at the smoke scale."
    is_full_size = notebook.stem == "index" or notebook.stem.endswith("from_scratch")
    return is_full_size or notebook.parent.name == "experiments" or notebook.name[:3] in ("202", "452")


def run_at_smoke_scale(notebook, output_directory):
    from nbdev.test import test_nb

    os.environ.update(SSFM_SCALE="smoke", SSFM_OUT=str(output_directory), SSFM_DATA=str(output_directory))
    with open(output_directory / "errors.txt", "w") as error_log:
        os.dup2(error_log.fileno(), 2)
    return test_nb(notebook, skip_flags=[], force_flags=[], cell_timeout=None)[0]


@pytest.mark.parametrize(
    "notebook",
    [pytest.param(path, marks=[pytest.mark.slow] * is_slow(path)) for path in NOTEBOOKS],
    ids=lambda path: str(path.relative_to(ROOT / "nbs")),
)
def test_notebook_runs(notebook, tmp_path):
    with ProcessPoolExecutor(1, PROCESS_CONTEXT) as executor:
        has_passed = executor.submit(run_at_smoke_scale, notebook, tmp_path).result()
    assert has_passed, (tmp_path / "errors.txt").read_text()


def read_sources(root):
    return {path.relative_to(root): path.read_text() for path in root.glob("ssfm_nb/**/*.py")}


def test_package_matches_the_notebook_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([BIN_DIRECTORY / "nbdev-export"], cwd=tmp_path, check=True)
    assert read_sources(tmp_path) == read_sources(ROOT), "run `make export`"
