"""A run's directory: its path, its identity, and the absence of private data in it."""

import copy
import pickle
import shutil
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
import toy_run
from conftest import SAVED_DIRECTORY
from flax import nnx
from jax.tree_util import register_dataclass
from problems import compute_outputs, make_meter_series, make_price_series, make_table_samples

import ssfm_nb as sf
from ssfm_nb.tasks.baselines import fit_diffusion
from ssfm_nb.tasks.fit import Fit
from ssfm_nb.tasks.fit_latent_sde import fit_latent_sde
from ssfm_nb.tasks.sample_recipe import make_diffusion_recipe
from ssfm_nb.training.checkpoints import Checkpoints
from ssfm_nb.training.loop import Run, TrainingTask
from ssfm_nb.training.optimizer import OptimizerConfig

DATA = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize("name", ["run[1]/model", "lr=[0.1]", "a*b?{c} #%20 é", "x" * 255], ids=lambda name: name[:16])
def test_run_resumes_under_any_path(name, tmp_path):
    toy_run.train_toy_model(updates=32, out=tmp_path / name)
    assert list(toy_run.train_toy_model(updates=96, out=tmp_path / name)["history"]["update"]) == [32, 64, 96]
    assert sorted(entry.name for entry in (tmp_path / name / "checkpoints").iterdir()) == ["32", "96"]


def test_tilde_is_expanded_and_a_url_is_rejected(generator, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    toy_run.train_toy_model(updates=32, out="~/run")
    sf.save(generator, "~/model")
    assert sf.load("~/model").mean.shape == (2, 2) and (tmp_path / "home" / "run" / "model.json").exists()
    for call in (lambda url: toy_run.train_toy_model(out=url), lambda url: sf.save(generator, url), sf.load):
        with pytest.raises(ValueError, match="URL"):
            call("gs://bucket/model")
    assert [entry.name for entry in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("length", [0, 10, 100])
def test_truncated_manifest_is_rewritten_from_the_checkpoints(length, tmp_path):
    expected = toy_run.train_toy_model(updates=64, out=tmp_path)["w"]
    (tmp_path / "model.json").write_bytes((tmp_path / "model.json").read_bytes()[:length])
    toy_run.train_toy_model(updates=64, out=tmp_path)
    np.testing.assert_array_equal(sf.load(tmp_path)["w"], expected)
    assert len(list(tmp_path.glob("*.npz"))) == 1


def test_format_1_checkpoint_resumes(tmp_path):
    shutil.copytree(SAVED_DIRECTORY / "v1" / "toy-run", tmp_path / "run")
    resumed = toy_run.train_toy_model(updates=64, out=tmp_path / "run")
    np.testing.assert_array_equal(resumed["w"], np.load(SAVED_DIRECTORY / "v1" / "toy-run" / "weights.npy"))


def test_save_respects_the_lock_of_a_run(generator, tmp_path):
    toy_run.train_toy_model(updates=32, out=tmp_path)
    with Checkpoints(tmp_path), pytest.raises(ValueError, match="another run is using"):
        sf.save(generator, tmp_path)
    assert "w" in sf.load(tmp_path)


def test_history_covers_the_whole_run():
    updates = toy_run.train_toy_model(lambda model, *_: model["b"][...].sum() ** 2, updates=100_000)["history"][
        "update"
    ]
    assert updates[0] == 32 and np.diff(updates).max() < 0.005 * 100_000 and len(updates) <= 1000


def test_never_finite_validation_score_is_an_error():
    model = {"w": nnx.Param(jnp.ones(()))}
    task = TrainingTask(model, None, OptimizerConfig("adam"), 32, max, validate_model=lambda model: np.nan)
    with pytest.raises(ValueError, match="NaN or infinite at every check"):
        Run(loss_fn=lambda model, *_: model["w"][...] ** 2).train(task)


def test_redirected_progress_is_five_lines(capsys):
    toy_run.train_toy_model(updates=20_000, progress=True)
    stderr = capsys.readouterr().err
    assert len(stderr.splitlines()) == 5 and "\r" not in stderr and "100%" in stderr


class UserNetwork(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))


def test_unserializable_model_fails_before_training(tmp_path):
    def make_recipe(*args):
        recipe = make_diffusion_recipe(*args)
        return replace(recipe, step=replace(recipe.step, net=UserNetwork()))

    with pytest.raises(TypeError, match="cannot save a UserNetwork"):
        sf.fit_samples(DATA, recipe=make_recipe, out=tmp_path)
    assert not (tmp_path / "checkpoints").exists()
    assert toy_run.train_toy_model(updates=32, out=tmp_path)["history"]["update"] == [32]


def test_foreign_run_json_is_not_modified(tmp_path):
    (tmp_path / "run.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="not the record of a run"):
        toy_run.train_toy_model(out=tmp_path)
    assert (tmp_path / "run.json").read_text() == '{"mine": 1}'


@pytest.fixture
def start_run(monkeypatch, tmp_path):
    "A function that calls a fit with `out=tmp_path`, as far as a checkpoint and no further."

    def save_checkpoint(fit, *args, **options):
        (fit.output_directory / "checkpoints" / "1").mkdir(parents=True, exist_ok=True)

    monkeypatch.setattr(Fit, "train", save_checkpoint)
    return lambda fit, *args, **options: fit(*args, out=tmp_path, **options)


def make_recipe_factory(learning_rate=0.015, width=64, loss_weight=1.0):
    def make_recipe(*args):
        recipe = make_diffusion_recipe(*args)

        @register_dataclass
        @dataclass(frozen=True, eq=False)
        class WeightedObjective(type(recipe.objective)):
            def compute_loss(self, *args):
                return loss_weight * super().compute_loss(*args)

        step = replace(recipe.step, net=type(recipe.step.net)(**recipe.step.net.config | {"width": width}))
        optimizer = replace(recipe.optimizer, learning_rate=learning_rate)
        return replace(recipe, step=step, optimizer=optimizer, objective=WeightedObjective(**vars(recipe.objective)))

    return make_recipe


@pytest.mark.parametrize("override", [{"learning_rate": 0.1}, {"width": 32}, {"loss_weight": 2.0}])
def test_edited_recipe_changes_the_run_identity(override, start_run):
    for _ in range(2):
        start_run(sf.fit_samples, DATA, recipe=make_recipe_factory())
    with pytest.raises(ValueError, match=r"different run .*recipe"):
        start_run(sf.fit_samples, DATA, recipe=make_recipe_factory(**override))


@pytest.mark.parametrize(
    ("fit", "args", "changed_args", "options"),
    [
        (fit_diffusion, [DATA], [DATA + 1], {}),
        (fit_latent_sde, make_meter_series(200), make_meter_series(200), {"trend": False}),
        (fit_latent_sde, make_meter_series(200), make_meter_series(200), {"same_units": True}),
    ],
)
def test_baseline_resumes_only_with_the_same_identity(fit, args, changed_args, options, start_run):
    for _ in range(2):
        start_run(fit, *args)
    with pytest.raises(ValueError, match="different run"):
        start_run(fit, *changed_args, **options)


def test_ineffective_argument_is_an_error():
    with pytest.raises(ValueError, match="layers=2 has no effect"):
        sf.fit_transitions(*make_price_series(), layers=2, recipe="paper")
    for fit, data in ((sf.fit_images, np.zeros((30, 4, 4))), (sf.fit_molecule, np.zeros((30, 4, 3)))):
        with pytest.raises(ValueError, match="array='x' names"):
            fit(data, array="x")


@pytest.mark.parametrize("kind", ["sde", "samples", "transitions", "series"])
def test_model_can_be_pickled_and_copied_after_sampling(kind, get_trained_directory):
    model = sf.load(get_trained_directory(kind))
    expected = compute_outputs(model)
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(compute_outputs(duplicate), expected)


@pytest.mark.parametrize("kind", ["samples", "transitions", "series"])
def test_run_stores_no_absolute_path_and_no_data_maximum(kind, get_trained_directory):
    directory = get_trained_directory(kind)
    files = [file for file in directory.rglob("*") if file.is_file()]
    assert len(files) > 5 and not any(str(directory.parent).encode() in file.read_bytes() for file in files)
    model = sf.load(directory)
    if kind == "samples":
        standardized_max = (make_table_samples()[:, 0, 1].max() - model.mean[0, 1]) / model.scale[0, 1]
        assert not np.isclose(model.flow.frame.high - 10, standardized_max, rtol=1e-3).any()
    else:
        normalizer = model.normalizer if kind == "transitions" else model.scaler.normalizer
        values = np.vstack(make_price_series()[1]) if kind == "transitions" else make_meter_series()[1]
        max_values = np.nanmax(normalizer.transform_values(values), 0)
        assert np.all(max_values < normalizer.high) and not np.isclose(max_values, normalizer.high, rtol=1e-4).any()


def test_normalizer_excludes_the_test_rows(generator):
    rows = make_table_samples()[np.random.default_rng(0).permutation(4000)[200:]]
    np.testing.assert_allclose(generator.mean[0, 1], rows[:, 0, 1].mean(), rtol=1e-9)
    np.testing.assert_allclose(generator.scale[0, 1], rows[:, 0, 1].std(), rtol=1e-9)
