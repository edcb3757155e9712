"""GPU-specific behaviour. Every test is skipped without one."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import FITS, compute_outputs
from scipy.linalg import expm

import ssfm_nb as sf
from ssfm_nb.nets import unet
from ssfm_nb.sde.pilot import _is_drift_expensive
from ssfm_nb.training import loop

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


@pytest.mark.parametrize("kind", FITS)
def test_fit_resumes_saves_and_samples(kind, tmp_path, monkeypatch):
    fit = partial(FITS[kind], updates=48, recipe="default", progress=False)
    monkeypatch.setattr(loop, "choose_block_size", lambda model: 8)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    save_state = loop.Checkpoints.save_state

    def save_then_interrupt(*args):
        save_state(*args)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(loop.Checkpoints, "save_state", save_then_interrupt)
        fit(out=tmp_path)
    resumed_outputs = compute_outputs(fit(out=tmp_path))
    np.testing.assert_allclose(compute_outputs(sf.load(tmp_path)), resumed_outputs, atol=1e-3)
    np.testing.assert_allclose(compute_outputs(fit()), resumed_outputs, atol=0.02, equal_nan=False)


def test_matrix_products_in_a_drift_have_full_precision():
    matrix = np.random.default_rng(0).normal(size=(64, 64)) / 8
    sde = sf.AdditiveSDE(lambda t, x: jnp.asarray(matrix) @ x, lambda t: 0.0, lambda key: jax.random.normal(key, (64,)))
    states = np.asarray(sf.simulate(jax.random.key(0), sde, 512, steps=1))
    np.testing.assert_allclose(states[:, 1], states[:, 0] @ expm(matrix).T, atol=2e-5)


def test_network_drift_is_classified_as_expensive():
    weights = jnp.asarray(np.random.default_rng(0).normal(size=(128, 128)))
    sde = sf.AdditiveSDE(lambda t, x: jnp.tanh(weights @ x), lambda t: 1.0, lambda key: jnp.zeros(128))
    assert _is_drift_expensive(sde.trace_functions()) and not _is_drift_expensive(sf.double_well().trace_functions())


def test_fused_attention_is_used_inside_a_device_mesh():
    qkv = jax.random.normal(jax.random.key(0), (8, 8, 8, 3 * 128))
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
    expected = jax.vmap(unet.apply_cosine_attention)(qkv)
    with jax.set_mesh(mesh), warnings.catch_warnings(action="error", category=UserWarning):
        apply_attention = jax.jit(lambda qkv: jax.vmap(unet.apply_cosine_attention)(qkv.astype(jnp.bfloat16)))
        assert "cudnn" in apply_attention.lower(qkv).as_text()
        np.testing.assert_allclose(np.asarray(apply_attention(qkv), float), expected, atol=0.05)
