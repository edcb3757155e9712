"""The shell snippets on the command line's page run, with a small budget in place of their own."""

import re
import shlex
from pathlib import Path

import mdtraj
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from problems import make_meter_series, make_tile_images
from typer.testing import CliRunner

from ssfm_nb.cli import app
from ssfm_nb.data.alanine import make_synthetic_chain

CELLS = nbformat.read(Path(__file__).parents[1] / "nbs" / "802_cli.ipynb", 4).cells
SNIPPETS = [snippet for cell in CELLS for snippet in re.findall(r"```sh\n(.*?)```", cell.source, re.DOTALL)]


def run_command(line):
    program, *arguments = shlex.split(line)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert program == "ssfm-nb" and result.exit_code == 0, result.output


def write_input_files():
    "Write the files that the snippets read to the working directory."
    np.save("data.npy", np.random.default_rng(0).normal(size=(500, 2)))
    times, values = make_meter_series(500)
    pd.DataFrame({"time": pd.to_datetime(times, unit="s"), "heat": values[:, 0]}).to_csv("readings.csv", index=False)
    Path("photos").mkdir()
    for index, image in enumerate(make_tile_images(64)[0]):
        Image.fromarray(image).resize((24, 20)).save(f"photos/{index}.png")
    topology = mdtraj.Topology()
    residue = topology.add_residue("UNK", topology.add_chain())
    for index in range(5):
        topology.add_atom(f"C{index}", mdtraj.element.carbon, residue)
    trajectory = mdtraj.Trajectory(make_synthetic_chain(500, 5), topology)
    trajectory.save("run.xtc")
    trajectory[0].save("peptide.pdb")


def test_page_has_a_snippet_for_every_command():
    commands = set(re.findall(r"ssfm-nb (fit \w+|\w+)", "".join(SNIPPETS)))
    assert commands == {"demo", "fit samples", "fit molecule", "fit images", "fit series", "sample", "forecast"}


@pytest.mark.slow
@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda snippet: " ".join(snippet.split()[1:3]))
def test_snippet_runs_and_writes_its_files(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()
    for line in snippet.splitlines():
        run_command(re.sub(r"--minutes \d+", "--updates 2", line))
    assert all(Path(name).exists() for name in re.findall(r"--(?:out|plot) (\S+)", snippet))


def test_fit_and_sample_commands_reproduce_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", np.random.default_rng(0).normal(50, 3, size=(2000, 2, 2)))
    run_command("ssfm-nb fit samples data.npy --out run --updates 200")
    run_command("ssfm-nb sample run -n 1000 --steps 2 --out new.npy")
    samples = np.load("new.npy")
    assert samples.shape == (1000, 2, 2)
    np.testing.assert_allclose([samples.mean(), samples.std()], [50, 3], atol=0.3)
