"""Image input and output, labels, and the U-Net's precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import SAVED_DIRECTORY
from hypothesis import given, settings, strategies as st
from PIL import Image
from problems import make_tile_images
from typer.testing import CliRunner

import ssfm_nb as sf
from ssfm_nb.cli import app
from ssfm_nb.nets import unet
from ssfm_nb.tasks.image_recipe import split_batch

KEY = jax.random.key(0)
MODEL_DIRECTORY = SAVED_DIRECTORY / "v1" / "images-default"


def run_command(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sampled_from([(0, 1), (-1, 1), (0, 255), (-40, 3000)]), st.integers(1, 9), st.sampled_from([(), (1,), (3,)]))
def test_each_standard_range_gives_the_same_bytes(limits, side, channels):
    pixels = np.random.default_rng(side).integers(0, 256, (5, side, 4, *channels), np.uint8)
    pixels.flat[:2] = 0, 255
    images = sf.read_images(limits[0] + pixels / 255 * (limits[1] - limits[0]))
    np.testing.assert_array_equal(images.pixels, pixels)
    assert images.limits == limits


@pytest.mark.slow
def test_fit_command_trains_on_a_directory_of_classes(tmp_path):
    for i, (image, label) in enumerate(zip(*make_tile_images(30), strict=True)):
        class_directory = tmp_path / "in" / label
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((10 + i, 12)).save(class_directory / f"{i}.{'JPG' if i % 2 else 'png'}")
    (tmp_path / "in" / "notes.txt").write_text("mine")
    fit_args = "fit", "images", tmp_path / "in", "--out", tmp_path / "run", "--updates", 2, "--width", 16, "--labels"
    with pytest.raises(ValueError, match=r"\.(png|JPG) is \d+ x 12 pixels.*--size"):
        run_command(*fit_args)
    assert run_command(*fit_args, "--size", 4).exit_code == 0
    model = sf.load(tmp_path / "run")
    assert model.classes == ("blue", "red") and model.mean.shape == (4, 4, 3)


def test_sample_command_writes_a_grid_a_directory_and_an_array(tmp_path):
    expected = sf.load(MODEL_DIRECTORY).sample(KEY, 4, label="red")
    assert expected.dtype == np.uint8 and expected[..., 0].mean() > 3 * expected[..., 2].mean()
    for name in ("a.png", "a.npy", "samples"):
        run_command("sample", MODEL_DIRECTORY, "-n", 4, "--label", "red", "--out", tmp_path / name)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)
    np.testing.assert_array_equal(sf.read_images(tmp_path / "samples").pixels, expected)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "a.png"))[6:, :6], expected[2])
    with pytest.raises(FileExistsError, match="not empty"):
        run_command("sample", MODEL_DIRECTORY, "-n", 4, "--out", tmp_path / "samples")
    with pytest.raises(ValueError, match="its classes are blue, red"):
        run_command("sample", MODEL_DIRECTORY, "-n", 4, "--label", "green", "--out", tmp_path / "b.png")


def test_class_frequencies_match_the_data():
    images = sf.load(MODEL_DIRECTORY).sample(KEY, 1000).astype(float)
    assert np.mean(images[..., 0].mean((1, 2)) > images[..., 2].mean((1, 2))) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("source", "options", "expected_message"),
    [
        (np.zeros((30, 3, 8, 8)), {}, "channels, last"),
        (np.full((30, 4, 4), np.nan), {}, "NaN"),
        (np.zeros((30, 4, 4)), {}, "every image is the same"),
        (np.broadcast_to(np.uint8(0), (30, 4000, 4000)), {}, "over the limit of 256"),
        (np.broadcast_to(np.uint8(0), (10**6, 200, 200)), {}, "8 GB"),
        (make_tile_images(5)[0], {}, "at least 20"),
        (make_tile_images(30)[0], {"labels": [1, 2]}, "one for each image"),
        (make_tile_images(30)[0], {"labels": True}, "no labels were found"),
        (make_tile_images(30)[0], {"width": 100}, "width must be"),
    ],
)
def test_invalid_input_raises_descriptive_error(source, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sf.fit_images(source, **options)


def test_error_names_the_truncated_file(tmp_path):
    file = tmp_path / "truncated.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)).save(file)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"truncated\.png"):
        sf.read_images(tmp_path)


def test_bfloat16_matches_float32_and_keeps_float32_gradients(monkeypatch):
    net = unet.UNet((1, 2, 1, (4, 4)), (16,), 1, (0,), seed=0)
    x = jax.random.normal(KEY, (4, 4, 1))

    def compute_flat_gradient():
        gradient = jax.jit(jax.grad(lambda net: jnp.vdot(net(x, jnp.ones(2)), x)))(net)
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])

    expected = compute_flat_gradient()
    monkeypatch.setattr(unet, "get_compute_dtype", lambda: jnp.bfloat16)
    gradient = compute_flat_gradient()
    assert gradient.dtype == np.float32 and 1e-4 < np.linalg.norm(gradient - expected) / np.linalg.norm(expected) < 0.05


def test_batch_is_split_only_above_the_memory_limit():
    small, large = (unet.UNet((3, 2, 3, (side, side)), (16,), 1, (), seed=0) for side in (16, 256))
    assert split_batch(512, small)[2]["accumulation_steps"] == 1 < split_batch(2**16, large)[2]["accumulation_steps"]
