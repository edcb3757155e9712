"""Noise shapes, the endpoints of a schedule, and the pilot's error for a solution that blows up."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssfm_nb as sf
from ssfm_nb.sde.pilot import run_pilot_simulation

NOISE_MATRIX = np.array([[1.0, 0.0, 2.0], [-1.0, 0.5, 0.0]])


def test_noise_of_another_length_than_the_state_is_rejected():
    with pytest.raises(ValueError, match=r"noise\(t\) must return a scalar"):
        sf.AdditiveSDE(lambda t, x: -x, lambda t: jnp.ones(3), lambda key: jax.random.normal(key, (2,)))


@pytest.mark.parametrize(
    ("g", "expected"),
    [
        (0.7, 0.49 * np.eye(2)),
        (np.array([2.0, 0.0]), np.diag([4.0, 0.0])),
        (NOISE_MATRIX, NOISE_MATRIX @ NOISE_MATRIX.T),
    ],
    ids=["scalar", "diagonal", "matrix"],
)
def test_driftless_covariance_is_g_g_transpose_times_span_length(g, expected):
    sde = sf.AdditiveSDE(lambda t, x: 0 * x, lambda t: g, lambda key: jnp.zeros(2), t0=5.0, t1=8.0)
    final_states = sf.simulate(jax.random.key(1), sde, 40_000, steps=4, solver=diffrax.ShARK())[:, -1]
    np.testing.assert_allclose(np.cov(final_states.T), 3 * expected, rtol=0.03, atol=0.05)


def test_linear_beta_has_the_expected_endpoints_in_float32():
    np.testing.assert_allclose(sf.LinearBeta().beta(jnp.array([0.0, 1.0])), [20, 0.1], rtol=3e-3)
    np.testing.assert_allclose(sf.LinearBeta().sigma(jnp.array(1.0)), np.sqrt(0.1 * 1e-5), rtol=1e-3)


def test_pilot_reports_a_solution_that_blows_up():
    sde = sf.AdditiveSDE(lambda t, x: x**2, lambda t: 0.01, lambda key: jnp.full(1, 20.0))
    with pytest.raises(ValueError, match="blows up"):
        run_pilot_simulation(sde, 2, np.random.default_rng(0))
