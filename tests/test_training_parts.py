"""Packed parameters, checkpoints, validation and the high word of a product."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ssfm_nb.training.checkpoints import Checkpoints
from ssfm_nb.training.devices import _compute_high_word
from ssfm_nb.training.loop import Run, TrainingTask
from ssfm_nb.training.optimizer import OptimizerConfig
from ssfm_nb.training.parameters import PackedArrays, flatten_by_path, unflatten_by_path


def test_unflatten_by_path_ignores_the_packing_order():
    arrays = {"a": np.eye(2), "b": np.arange(3.0), "c": np.ones((2, 2)), "d": np.full((1, 1, 2), 7.0)}
    state = {"momentum": PackedArrays.from_arrays(arrays)}
    reordered = {"momentum": PackedArrays.from_arrays({path: 0 * arrays[path] for path in "dcba"})}
    np.testing.assert_equal(unflatten_by_path(reordered, flatten_by_path(state))["momentum"].unpack_arrays(), arrays)


def compute_squared_error(model, ema_model, data, key):
    mask = jax.random.bernoulli(key, 0.8, data[0].shape) / 0.8
    return jnp.mean(((data[0] * mask) @ model["w"][...] - data[1]) ** 2)


def fit_ridge(validate_model):
    X = np.random.default_rng(0).normal(size=(256, 4))
    y = X @ np.array([1.0, -2.0, 0.5, 0.0])
    model, optimizer = {"w": nnx.Param(jnp.zeros(4))}, OptimizerConfig("adam", learning_rate=0.05)
    task = TrainingTask(model, (X, y), optimizer, 1000, lambda model, _: model["w"][...], validate_model=validate_model)
    return Run(loss_fn=compute_squared_error).train(task)


def test_validation_selects_the_best_scored_model():
    scored_weights = []
    selected = fit_ridge(
        validate_model=lambda model: scored_weights.append(np.array(model["w"])) or abs(len(scored_weights) - 2)
    )
    np.testing.assert_array_equal(selected, scored_weights[1])
    assert len(scored_weights) == 1000 // 128 + 2


def test_locked_directory_rejects_a_second_run(tmp_path):
    with Checkpoints(tmp_path), pytest.raises(ValueError, match="another run is using"):
        Checkpoints(tmp_path)


def test_restore_state_rejects_a_renamed_array(tmp_path):
    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.register_run({"seed": 0})
        checkpoints.save_state(10, {"weights": jnp.ones(3)}, {"update": [10]})
    with Checkpoints(tmp_path) as checkpoints, pytest.raises(ValueError, match="differs in: the array"):
        checkpoints.restore_state({"renamed": jnp.zeros(3)})


def test_high_word_matches_exact_integer_products():
    for dtype in (np.uint32, np.int32):
        a, b = np.random.default_rng(0).integers(0, 2**32, (2, 1000)).astype(dtype)
        np.testing.assert_array_equal(_compute_high_word(a, b), a.astype(object) * b.astype(object) >> 32)
