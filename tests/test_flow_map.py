"""A trained flow map, as its users call it."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import make_spring_sde

import ssfm_nb as sf

KEY = jax.random.key(0)
X0 = jnp.array([503.0, -0.2])
T0, T1 = 2.0, 14.614643


@pytest.mark.parametrize("steps", [4, 3, 1024])
def test_map_matches_the_solver_on_a_path_with_more_coefficients(flow, steps):
    path = sf.BrownianPath(KEY, (1,), T0, T1, n_coeffs=9)
    error = flow.solve(X0, path, steps)[-1] - sf.solve(make_spring_sde(), X0, path, 512)[-1]
    assert np.all(np.abs(error) < 0.05 * flow.frame.scale)


def test_solve_equals_repeated_calls(flow):
    path = flow.path(KEY)
    times = [3.0, 4.5, 4.5, 11.0, T1]
    x = X0
    for s, t in pairwise(times):
        x = flow(x, s, t, path.coeffs(s, t))
    np.testing.assert_allclose(flow.solve(X0, path, times)[-1], x, atol=1e-3)


def test_zero_length_step_is_the_identity(flow):
    np.testing.assert_array_equal(flow(X0, 5.0, 5.0, flow.path(KEY).coeffs(5.0, 5.0)), X0)


def test_solve_supports_jit_vmap_and_grad(flow):
    def compute_final_state(x, key):
        return flow.solve(x, flow.path(key), jnp.array([T0, 8.0, T1]))[-1]

    keys = jax.random.split(KEY, 3)
    np.testing.assert_allclose(
        jax.jit(jax.vmap(compute_final_state, (None, 0)))(X0, keys),
        [compute_final_state(X0, key) for key in keys],
        atol=1e-2,
    )
    expected = jax.jacobian(lambda x: sf.solve(make_spring_sde(), x, flow.path(KEY), 256)[-1])(X0)
    scale = flow.frame.scale / flow.frame.scale[:, None]
    np.testing.assert_allclose(jax.jacobian(compute_final_state)(X0, KEY) * scale, expected * scale, atol=0.1)


def test_map_can_be_jitted_or_passed_to_jit(flow):
    args = X0, 3.0, 9.0, flow.path(KEY).coeffs(3.0, 9.0)
    np.testing.assert_allclose(jax.jit(flow)(*args), flow(*args), atol=1e-3)
    np.testing.assert_allclose(jax.jit(lambda f, *a: f(*a))(flow, *args), flow(*args), atol=1e-3)


def test_path_of_a_row_is_independent_of_the_batch_size(flow):
    large_batch = flow.sample(KEY, np.tile(X0, (5000, 1)), steps=2)
    np.testing.assert_allclose(flow.sample(KEY, np.tile(X0, (3, 1)), steps=2), large_batch[:3], atol=1e-3)
    assert len(np.unique(large_batch[:, -1], axis=0)) == 5000


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda f: f(X0, 1.0, 3.0, np.zeros((4, 1))), "outside the span"),
        (lambda f: f(X0, 4.0, 3.0, np.zeros((4, 1))), "backwards"),
        (lambda f: f(X0, 3.0, 4.0, np.zeros((3, 1))), "too few coefficients"),
        (lambda f: f(X0, 3.0, 4.0, np.zeros((4, 2))), "shape"),
        (lambda f: f(X0, 3.0, 4.0, np.full((4, 1), np.nan)), "NaN"),
        (lambda f: f(X0[:1], 3.0, 4.0, np.zeros((4, 1))), "shape"),
        (lambda f: f(X0 * np.nan, 3.0, 4.0, np.zeros((4, 1))), "NaN"),
        (lambda f: f(0 * X0, 3.0, 4.0, np.zeros((4, 1))), "far outside"),
        (lambda f: f.solve(X0, sf.BrownianPath(KEY, (1,), T0, T1, 3)), "too few coefficients"),
        (lambda f: f.solve(X0, sf.BrownianPath(KEY, (2,), T0, T1)), "shape"),
        (lambda f: f.solve(X0, sf.BrownianPath(KEY, (1,))), "does not cover"),
        (lambda f: f.solve(X0, f.path(KEY), 0), "steps"),
        (lambda f: f.solve(X0, f.path(KEY), 2.5), "steps"),
        (lambda f: f.sample(KEY, X0), "shape"),
        (lambda f: f.sample(KEY, np.array([X0, 2 * X0]), 2), "far outside"),
    ],
)
def test_invalid_input_raises_descriptive_error(flow, call, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        call(flow)


def test_start_outside_the_support_is_rejected_under_jit(flow):
    with pytest.raises(Exception, match="far outside"):
        jax.jit(lambda x: flow.solve(x, flow.path(KEY)))(0 * X0).block_until_ready()
