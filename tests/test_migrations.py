"""Half-finished runs of release 0.1.0 resume as they did in that release, and its rarer kinds of model open."""

import shutil

import jax
import numpy as np
import pytest
from conftest import SAVED_DIRECTORY
from problems import FITS, compute_outputs, make_meter_series

import ssfm_nb as sf

QUICK_RUNS = {"family-default", "transitions-default"}
RUNS = sorted(directory.name for directory in (SAVED_DIRECTORY / "v1-runs").iterdir())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK_RUNS)) for name in RUNS]
)
def test_a_format_1_run_reopens_and_resumes(name, tmp_path):
    kind, recipe = name.split("-")
    directory = shutil.copytree(SAVED_DIRECTORY / "v1-runs" / name, tmp_path / name)
    expected = np.load(directory / "outputs.npz")
    change = np.linalg.norm(expected["update_96"] - expected["update_64"])

    reopened = FITS[kind](updates=64, recipe=recipe, progress=False, out=directory)
    assert np.linalg.norm(compute_outputs(reopened) - expected["update_64"]) < 0.02 * change

    resumed = FITS[kind](updates=96, recipe=recipe, progress=False, out=directory)
    error = np.linalg.norm(compute_outputs(resumed) - expected["update_96"])
    # An image had one more coordinate in that release, so its run now draws other batches.
    assert error < (1.0 if kind == "images" else 0.1) * change
    assert resumed.report.updates == 96
    np.testing.assert_array_equal(compute_outputs(sf.load(directory)), compute_outputs(resumed))


def test_a_format_1_run_refuses_a_custom_option(tmp_path):
    directory = shutil.copytree(SAVED_DIRECTORY / "v1-runs" / "samples-default", tmp_path / "run")
    with pytest.raises(ValueError, match="differs in: the custom options"):
        FITS["samples"](updates=96, recipe="default", out=directory, loss_fn=sf.compute_default_loss)


@pytest.mark.parametrize("name", ["member", "diffusion", "denoiser", "graph", "latent-sde"])
def test_a_family_member_or_a_baseline_of_format_1_reproduces_its_outputs(name, tmp_path):
    directory, key = SAVED_DIRECTORY / "v1-other" / name, jax.random.key(0)
    sf.save(sf.load(directory), tmp_path)
    model = sf.load(tmp_path)
    if name == "latent-sde":
        outputs = model.forecast(key, *make_meter_series(100), [1.7e9 + 3600 * 101], n=4) - [0, 1e6]
    else:
        outputs = model.sample(key, [[0.05]], 3) if name == "member" else model.sample(key, 4, 8)
    np.testing.assert_allclose(
        outputs, np.load(directory / "outputs.npy"), rtol=1e-3, atol=1 if name == "denoiser" else 1e-4
    )
