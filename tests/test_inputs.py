"""Scores and readers on input of other shapes, dtypes and containers: a correct result, or an error."""

import sys
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import load_saved_model
from PIL import Image
from torchmetrics.image import fid

import ssfm_nb as sf
from ssfm_nb.tasks.fit_samples import _validate_samples

RNG = np.random.default_rng(0)
DRAWS, TRUTH = RNG.integers(0, 256, (50, 12)), RNG.integers(0, 256, 12)
PIXELS = RNG.integers(0, 256, (30, 8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("draws", "truth"),
    [
        (DRAWS.astype(np.uint8), TRUTH.astype(np.uint8)),
        (DRAWS.tolist(), TRUTH.tolist()),
        (pd.DataFrame(DRAWS, dtype="Int64"), pd.Series(TRUTH, index=range(12, 0, -1))),
    ],
    ids=["uint8", "lists", "pandas"],
)
def test_scores_do_not_depend_on_the_container(draws, truth):
    expected = abs(DRAWS - TRUTH).mean(0) - abs(DRAWS[:, None] - DRAWS).sum((0, 1)) / (2 * 50 * 49)
    np.testing.assert_allclose(sf.crps(draws, truth), expected, rtol=1e-5)
    assert sf.coverage(draws, truth) == sf.coverage(DRAWS * 1.0, TRUTH * 1.0)


def test_masked_truth_is_treated_as_missing():
    assert sf.coverage(DRAWS, np.ma.masked_array([128] * 6 + [-999] * 6, [False] * 6 + [True] * 6)) == 1


def test_dataframe_of_mixed_numeric_columns_is_read():
    table = pd.DataFrame({"height": np.arange(30.0), "member": np.arange(30) % 2 == 1})
    for dtype in ("bool", "Int64"):
        np.testing.assert_array_equal(_validate_samples(table.astype({"member": dtype})), np.c_[range(30), [0, 1] * 15])


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: sf.crps(DRAWS[..., None], TRUTH), "shape"),
        (lambda: sf.coverage(DRAWS[..., None], TRUTH), "shape"),
        (lambda: sf.crps(DRAWS[:1], TRUTH), "at least 2 draws"),
        (lambda: sf.coverage(DRAWS[:10], TRUTH), "at least 19 draws"),
        (lambda: sf.coverage(DRAWS, TRUTH, 90), "level"),
        (lambda: sf.coverage(DRAWS * np.nan, TRUTH), "NaN"),
        (lambda: sf.fit_samples(jnp.ones((30, 2), jnp.bfloat16)), "float32.*bfloat16"),
        (lambda: sf.fit_samples(pd.DataFrame({"x": range(30), "name": ["a"] * 30})), "column 'name'"),
        (lambda: sf.plot_forecast(np.arange(12), DRAWS[:2], [12, 13], DRAWS[:, :2]), "one row for each"),
        (lambda: sf.polynomial_path(np.ones(3), [0.5, 2.0]), "between 0 and 1"),
        (lambda: sf.chen(np.ones(3) * 1j, np.ones(3)), "complex"),
        (lambda: sf.read_images(np.append(PIXELS.ravel()[1:], 1e5).reshape(PIXELS.shape)), "extreme values"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        call()


class PooledPixels(torch.nn.Module):
    def forward(self, images):
        self.last_input = images
        return torch.nn.functional.adaptive_avg_pool2d(images.float(), 2).flatten(1)


def test_fid_of_an_image_list_equals_that_of_the_array():
    scorer = sf.FID(PIXELS, list(PIXELS[::-1] // 2), PooledPixels())
    for images in (list(PIXELS // 3), [Image.fromarray(pixels) for pixels in PIXELS // 3]):
        assert scorer(images) == scorer(PIXELS // 3) and scorer(images).samples == 30
    with pytest.raises(ValueError, match="one image or a batch"):
        scorer(list(PIXELS.transpose(0, 3, 1, 2)))


def test_fid_resizes_without_antialiasing(monkeypatch):
    network = PooledPixels()
    config = {"mean": [0.0] * 3, "std": [1.0] * 3}
    data = SimpleNamespace(resolve_model_data_config=lambda model: config)
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=lambda *_, **__: network, data=data))
    sf.FID(PIXELS, PIXELS, "any", size=2)
    # Each output pixel lies midway between two inputs, where the cubic kernel has these four weights.
    weights = np.kron(np.eye(2), np.array([-3, 19, 19, -3]) / 32)
    np.testing.assert_allclose(
        network.last_input, np.einsum("ih,jw,nhwc->ncij", weights, weights, PIXELS / 255), atol=1e-5
    )

    received_options = {}
    monkeypatch.setitem(sys.modules, "torch_fidelity", SimpleNamespace())
    monkeypatch.setattr(fid, "_TORCH_FIDELITY_AVAILABLE", True)
    monkeypatch.setattr(fid, "NoTrainInceptionV3", lambda **options: received_options.update(options) or sys.exit())
    with pytest.raises(SystemExit):
        sf.FID(PIXELS, PIXELS)
    assert received_options["antialias"] is False


def write_image(file, pixels, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, **options)


def test_every_pillow_format_is_read(tmp_path):
    for name in ("a.jfif", "b.gif", "c.ppm", "d.tga"):
        write_image(tmp_path / name, PIXELS[0])
    write_image(tmp_path / "e", PIXELS[0], format="png")
    write_image(tmp_path / "f.tif", PIXELS[0], save_all=True, append_images=map(Image.fromarray, PIXELS[1:10]))
    (tmp_path / "labels.csv").write_text("a,b\n")
    pixels = sf.read_images(tmp_path).pixels
    assert len(pixels) == 15
    np.testing.assert_array_equal(pixels[5:], PIXELS[:10])


def test_linked_directories_are_followed_and_a_cycle_is_rejected(tmp_path):
    write_image(tmp_path / "images" / "cat" / "0.png", PIXELS[0])
    write_image(tmp_path / "storage" / "0.png", PIXELS[1])
    (tmp_path / "images" / "dog").symlink_to(tmp_path / "storage")
    assert list(sf.read_images(tmp_path / "images").labels) == ["cat", "dog"]
    (tmp_path / "storage" / "back").symlink_to(tmp_path / "images")
    with pytest.raises(ValueError, match="symbolic link"):
        sf.read_images(tmp_path / "images")


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["train/cat", "train/dog", "val/cat"], ["cat", "dog", "cat"]),
        (["pets/Test/dog", "pets/Training/cat"], ["dog", "cat"]),
        (["cat/indoor", "dog/indoor"], ["cat", "dog"]),
        (["bus", "car", "train"], ["bus", "car", "train"]),
        (["train/bus", "train/train", "val/bus"], ["bus", "train", "bus"]),
        (["bus", "train"], ["bus", "train"]),
        (["train", "val"], None),
    ],
)
def test_split_directories_are_not_classes(directories, expected, tmp_path):
    for directory in directories:
        write_image(tmp_path / directory / "0.png", PIXELS[0])
    np.testing.assert_array_equal(sf.read_images(tmp_path).labels, expected)


@pytest.mark.parametrize(
    ("name", "dtype", "low", "high"),
    [
        ("0.png", "uint16", 0, 4095),
        ("0.png", "uint16", 0, 255),
        ("0.tif", "int32", -1000, 0),
        ("0.tif", "float32", 0, 1),
    ],
)
def test_high_bit_depth_files_keep_their_levels_and_range(name, dtype, low, high, tmp_path):
    write_image(tmp_path / name, np.linspace(low, high + 1e-9, 256).astype(dtype).reshape(16, 16))
    images = sf.read_images(tmp_path)
    np.testing.assert_array_equal(images.pixels.ravel(), np.arange(256))
    assert images.limits == (low, high)


def test_overwriting_an_image_directory_removes_stale_samples(tmp_path):
    generator = load_saved_model("images-default")
    generator.write(tmp_path, PIXELS[:10])
    (tmp_path / "mine.png").write_text("mine")
    generator.write(tmp_path, PIXELS[:2], overwrite=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["000000.png", "000001.png", "mine.png"]
    with pytest.raises(ValueError, match="as samples are"):
        generator.write(tmp_path, PIXELS / 255, overwrite=True)
