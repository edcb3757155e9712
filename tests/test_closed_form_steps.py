"""The linear step and the diffusion examples agree with closed forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssfm_nb.sde.diffusion import EvenNoise, LinearBeta
from ssfm_nb.ssfm.diffusion_step import DiffusionSource, DiffusionStep
from ssfm_nb.ssfm.linear_step import LinearStep, PiecewiseLinear, tabulate_growth
from ssfm_nb.ssfm.loss import vmap_over_groups


def test_stiff_linear_step_is_exact_at_every_length():
    "For dX = rate (c - X) dt + dW, compare the coefficients of the start, the condition c and z_0."
    rate, h = 20_000.0, np.geomspace(1e-5, 1, 11)
    growth, grading = tabulate_growth(np.array([[-rate, rate]]))
    step = LinearStep(growth, PiecewiseLinear(jnp.zeros((2, 1))), PiecewiseLinear(jnp.ones((2, 1))), grading)
    differentiate = jax.jacobian(lambda y, z, c, h: step(y, jnp.zeros(()), h, z, c), (0, 1, 2))
    dy, dz, dc = jax.jit(jax.vmap(differentiate, (None, None, None, 0)))(jnp.ones(1), jnp.zeros((4, 1)), jnp.ones(1), h)

    np.testing.assert_allclose([dy.ravel(), 1 - dc.ravel()], [np.exp(-rate * h)] * 2, atol=2e-3)
    np.testing.assert_allclose(dz[:, 0, 0, 0], -np.expm1(-rate * h) / rate / np.sqrt(h), rtol=0.02, atol=3e-5)


def test_single_point_drifts_average_to_the_drift_of_standard_normal_data():
    source, s = DiffusionSource(jax.random.normal(jax.random.key(0), (50_000, 1)), LinearBeta(), 3), jnp.array(0.7)
    y, f, *_ = jax.vmap(source.sample_state, (0, None))(jax.random.split(jax.random.key(1), 50_000), s)
    np.testing.assert_allclose(np.polyfit(y[:, 0], f[:, 0], 1)[0], -LinearBeta().beta(s) / 2, rtol=0.03)


@pytest.mark.parametrize("churn", [1.0, 0.0])
def test_matching_errors_of_the_exact_step_have_no_slope_against_state_or_noise(churn):
    exact_step = DiffusionStep(lambda inputs, times: 0.0, EvenNoise(churn=churn))
    source = DiffusionSource(jax.random.normal(jax.random.key(0), (100_000, 1)), exact_step.schedule, 4)
    sample_batch = jax.jit(partial(source.sample_matching_batch, group_count=4000, teacher=exact_step))
    y, s, t, z, _, target = sample_batch(jax.random.key(1))
    output_scales = np.asarray(exact_step.compute_output_scale(s, t))[:, None, None]
    errors = (target - jax.jit(partial(vmap_over_groups, exact_step))(y, s, t, z)) / output_scales
    slopes = np.linalg.lstsq(np.c_[y.ravel(), z[:, :, 0].ravel()], errors.ravel())[0]
    np.testing.assert_allclose(slopes, 0, atol=0.03)
