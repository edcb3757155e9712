"""The installed command."""

import subprocess
import sys
from pathlib import Path

import jax
import mdtraj
import numpy as np
import pandas as pd
import pytest
from conftest import SAVED_DIRECTORY
from problems import make_meter_series

import ssfm_nb as sf

GENERATOR = SAVED_DIRECTORY / "v1" / "samples-default"
MOLECULE = SAVED_DIRECTORY / "v1" / "molecule-default"
FORECASTER = SAVED_DIRECTORY / "v1" / "series-default"


def run_command(directory, *args):
    executable = Path(sys.executable).parent / "ssfm-nb"
    return subprocess.run([executable, *args], cwd=directory, capture_output=True, text=True)


@pytest.mark.slow
def test_demo_saves_a_model_and_a_figure(tmp_path):
    result = run_command(tmp_path, "demo", "--updates", "200")
    assert result.returncode == 0 and "floor" in result.stdout, result.stderr
    assert (tmp_path / "ssfm-demo" / "steps.png").read_bytes().startswith(b"\x89PNG")
    assert sf.load(tmp_path / "ssfm-demo").report.quality["error"][-1] < 0.01


def test_sample_command_matches_the_python_api(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    result = run_command(
        tmp_path, "sample", GENERATOR, "-n", "9", "--steps", "4", "--seed", "3", "--out", "a.csv", "--overwrite"
    )
    assert result.returncode == 0, result.stderr
    expected = sf.load(GENERATOR).sample(jax.random.key(3), 9, 4)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "a.csv", delimiter=","), expected.reshape(9, 4))


def test_forecast_command_reads_a_spreadsheet_and_matches_the_python_api(tmp_path):
    times, values = make_meter_series(200)
    rows = pd.DataFrame({"Time": pd.to_datetime(times, unit="s"), "=1+1": values[:, 1], "Heat": values[:, 0]})
    rows = pd.concat([rows.assign(Series="@a"), rows[:150].assign(Series="b")]).sample(frac=1, random_state=0)
    text = rows.to_csv(sep=";", decimal=",", na_rep="N/A", index=False)
    (tmp_path / "in.csv").write_text(f"Boiler room\n\n{text}", encoding="utf-8-sig")
    result = run_command(
        tmp_path, "forecast", FORECASTER, "in.csv", "--ahead", "3", "--out", "a.csv", "--plot", "a.png"
    )
    assert result.returncode == 0, result.stderr

    forecast_table = pd.read_csv(tmp_path / "a.csv")
    assert list(forecast_table) == ["series", "time", "channel", "mean", "q05", "q50", "q95"]
    assert len(forecast_table) == 12
    assert not forecast_table[["series", "channel"]].stack().str.match("[=@]").any()
    at = times[149] + 3600 * np.arange(1, 4)
    expected = sf.load(FORECASTER).forecast(jax.random.key(1), times[:150], values[:150], at, n=4000)
    series_b = forecast_table[forecast_table["series"] == "b"]
    np.testing.assert_allclose(series_b["q95"], np.quantile(expected, 0.95, 0).ravel(), atol=0.4, rtol=0)
    assert set(pd.to_datetime(series_b["time"])) == set(pd.to_datetime(at, unit="s"))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_sample_command_writes_frames_topology_and_figure_for_a_molecule(tmp_path):
    result = run_command(tmp_path, "sample", MOLECULE, "-n", "20", "--out", "new.dcd")
    assert result.returncode == 0, result.stderr
    frames = mdtraj.load(tmp_path / "new.dcd", top=tmp_path / "new.dcd.pdb").xyz
    np.testing.assert_allclose(10 * frames, sf.load(MOLECULE).sample(jax.random.key(0), 20), atol=1e-4)
    assert (tmp_path / "new.dcd.png").read_bytes().startswith(b"\x89PNG")

    (tmp_path / "new.dcd").unlink()
    assert "new.dcd.png exists" in run_command(tmp_path, "sample", MOLECULE, "-n", "2", "--out", "new.dcd").stderr
    assert not (tmp_path / "new.dcd").exists()


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["fit", "samples", "absent.npy", "--out", "run"], "absent.npy"),
        (["fit", "samples", "mine.npy", "--out", "run"], "not a whole .npy"),
        (["sample", GENERATOR, "-n", "1", "--out", "mine.npy"], "exists"),
        (["sample", GENERATOR, "-n", "1", "--out", "new.xlsx"], "must end in"),
        (["sample", ".", "-n", "1", "--out", "new.npy"], "no saved model"),
        (["sample", SAVED_DIRECTORY / "v1" / "sde-default", "-n", "1", "--out", "new.npy"], "starting states"),
        (["sample", FORECASTER, "-n", "1", "--out", "new.npy"], "ssfm-nb forecast"),
        (["fit", "molecule", "absent.xtc", "--out", "run"], "no file absent.xtc"),
        (["fit", "series", "mine.npy", "--out", "run"], "no table was found"),
    ],
)
def test_error_has_no_traceback_and_modifies_no_file(args, expected_message, tmp_path):
    (tmp_path / "mine.npy").write_text("mine")
    result = run_command(tmp_path, *args)
    assert result.returncode == 1 and expected_message in result.stderr and "Traceback" not in result.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine.npy": "mine"}
