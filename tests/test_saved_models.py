"""Models of every format version load correctly; corrupt and newer ones are rejected."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from conftest import SAVED_DIRECTORY
from problems import UserNetwork, compute_outputs

import ssfm_nb as sf
from ssfm_nb.training.checkpoints import FORMAT_VERSION


@pytest.mark.parametrize(
    "name", sorted(str(file.parent.relative_to(SAVED_DIRECTORY)) for file in SAVED_DIRECTORY.glob("v?/*/model.json"))
)
def test_saved_model_reproduces_its_recorded_outputs(name, tmp_path):
    directory = SAVED_DIRECTORY / name
    sf.save(sf.load(directory, network_factory=UserNetwork), tmp_path)
    model = sf.load(tmp_path, network_factory=UserNetwork)
    np.testing.assert_allclose(compute_outputs(model), np.load(directory / "outputs.npy"), atol=2e-3)
    assert model.report.updates >= 100 and len(next(iter(model.report.quality.values()))) >= 2


def test_the_current_format_has_a_model_of_every_kind():
    names = [
        {file.parent.name for file in SAVED_DIRECTORY.glob(f"v{version}/*/model.json")}
        for version in (1, FORMAT_VERSION)
    ]
    assert len(names[0]) == 16 and names[0] < names[1]


def edit_manifest(directory, modify):
    manifest = json.loads((directory / "model.json").read_text())
    modify(manifest)
    (directory / "model.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("corrupt_model", "expected_message"),
    [
        (lambda directory: os.truncate(directory / "model.json", 100), "damaged"),
        (lambda directory: os.truncate(next(directory.glob("*.npz")), 100), "damaged"),
        (lambda directory: next(directory.glob("*.npz")).unlink(), "missing"),
        (lambda directory: (directory / "model.json").unlink(), "no saved model"),
        (
            lambda directory: edit_manifest(
                directory, lambda manifest: manifest["model"]["fields"]["dict"].update(longest=0.1)
            ),
            "damaged",
        ),
        (lambda directory: edit_manifest(directory, lambda manifest: manifest.update(arrays_sha256="../x")), "damaged"),
        (
            lambda directory: edit_manifest(directory, lambda manifest: manifest.update(version=FORMAT_VERSION + 1)),
            "newer",
        ),
    ],
)
def test_corrupt_model_raises_descriptive_error(flow, corrupt_model, expected_message, tmp_path):
    sf.save(flow, tmp_path)
    corrupt_model(tmp_path)
    with pytest.raises((ValueError, FileNotFoundError), match=expected_message):
        sf.load(tmp_path)


def test_saving_replaces_only_a_model(flow, generator, tmp_path):
    (tmp_path / "notes.npz").write_text("mine")
    sf.save(flow, tmp_path)
    sf.save(generator, tmp_path)
    assert isinstance(sf.load(tmp_path), sf.Generator) and len(list(tmp_path.iterdir())) == 3

    (tmp_path / "model.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="not describe"):
        sf.save(flow, tmp_path)
    assert (tmp_path / "model.json").read_text() == '{"mine": 1}'


def test_failed_save_preserves_the_previous_model(flow, generator, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    sf.save(flow, tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        sf.save(generator, tmp_path)
    assert isinstance(sf.load(tmp_path), sf.FlowMap) and len(list(tmp_path.iterdir())) == 2


def test_sampling_imports_no_solver():
    script = "import jax, sys, ssfm_nb as sf; sf.load(sys.argv[1]).sample(jax.random.key(0), 1); print(*sys.modules)"
    module_names = subprocess.check_output(
        [sys.executable, "-c", script, SAVED_DIRECTORY / "v1" / "samples-default"], text=True
    )
    assert not {"diffrax", "equinox", "orbax", "pandas", "matplotlib"} & set(module_names.split())
