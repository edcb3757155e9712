"""Distributions, properties and input validation of Brownian paths."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ssfm_nb as sf
from ssfm_nb.brownian.legendre import normalize_coeffs

KEY = jax.random.key(0)
property_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
unit_times = st.integers(0, 2**24).map(lambda ticks: ticks / 2**24)


@property_settings
@given(
    st.lists(unit_times, min_size=3, max_size=3, unique=True), st.sampled_from([1, 5, 32]), st.integers(0, 2**31 - 1)
)
def test_chen_relation_holds_for_any_three_times(times, n, seed):
    s, u, t = sorted(times)
    path = sf.BrownianPath(jax.random.key(seed), (3,), n_coeffs=n)
    joined = sf.chen(path.coeffs(s, u), path.coeffs(u, t), (u - s) / (t - s))
    np.testing.assert_allclose(joined, path.coeffs(s, t), atol=5e-5 * np.sqrt(t - s))


@property_settings
@given(st.floats(0.01, 0.99), st.floats(1e-6, 1e6), st.sampled_from([1, 4, 64]))
def test_chen_inverts_refine(split, h, n):
    coeffs = np.sqrt(h) * np.random.default_rng(n).normal(size=(n, 2, 3))
    np.testing.assert_allclose(sf.chen(*sf.refine(KEY, coeffs, h, split), split), coeffs, atol=1e-4 * np.sqrt(h))


@property_settings
@given(st.lists(st.integers(0, 16), min_size=5, max_size=5).map(sorted))
def test_grid_matches_interval_coeffs(grid_indices):
    path = sf.BrownianPath(KEY, (2,), n_coeffs=4)
    times = np.array(grid_indices) / 16
    np.testing.assert_allclose(path.grid(times), [path.coeffs(s, t) for s, t in pairwise(times)], atol=1e-5)


@pytest.mark.parametrize("n", [3, 64])
def test_fine_grid_matches_interval_coeffs(n):
    path = sf.BrownianPath(KEY, (2,), n_coeffs=n)
    np.testing.assert_allclose(path.grid(256)[201], path.coeffs(201 / 256, 202 / 256), atol=1e-5)


@pytest.mark.parametrize("n", [1, 32])
@pytest.mark.parametrize("s", [0.0, 0.49997, 0.9998])
def test_short_adjacent_intervals_are_independent_standard_normals(s, n):
    path = sf.BrownianPath(KEY, (20_000,), n_coeffs=n)
    z = np.vstack([normalize_coeffs(path.coeffs(a, a + 1e-4), 1e-4) for a in (s, s + 1e-4)])
    np.testing.assert_allclose(np.cov(z), np.eye(2 * n), atol=0.045)


def test_vmap_matches_loop_and_paths_are_independent():
    def compute_coeffs(key, t):
        return sf.BrownianPath(key, (2,), n_coeffs=3).coeffs(0.1, t)

    keys, endpoints = jax.random.split(KEY, 4000), jnp.linspace(0.2, 1, 4000)
    batch = jax.jit(jax.vmap(compute_coeffs))(keys, endpoints)
    np.testing.assert_allclose(
        batch[::1000], [compute_coeffs(keys[i], endpoints[i]) for i in range(0, 4000, 1000)], atol=1e-5
    )
    assert abs(np.corrcoef(batch[:-1, 0, 0], batch[1:, 0, 0])[0, 1]) < 0.05


def test_span_endpoints_rounded_to_float32_are_accepted():
    path = sf.BrownianPath(KEY, (2,), t0=0.1, t1=14.614643)
    for endpoints in (jnp.array([0.1, 14.614643]), np.float32([0.1, 14.614643]).tolist()):
        for compute_coeffs in (path.coeffs, jax.jit(path.coeffs)):
            np.testing.assert_allclose(compute_coeffs(*endpoints), path.grid(1)[0], atol=1e-2)


def test_time_units_only_rescale_path():
    unit_path, unix_path = sf.BrownianPath(KEY, (2,)), sf.BrownianPath(KEY, (2,), t0=1.7e9, t1=1.7e9 + 100)
    np.testing.assert_allclose(unix_path.coeffs(1.7e9 + 10, 1.7e9 + 11), 10 * unit_path.coeffs(0.1, 0.11), atol=1e-5)


def test_legacy_key_and_scalar_shape_give_same_path():
    np.testing.assert_array_equal(
        sf.BrownianPath(jax.random.PRNGKey(0)).coeffs(0, 1), sf.BrownianPath(KEY, (1,)).coeffs(0, 1)[:, 0]
    )


def test_zero_length_interval_has_zero_coeffs():
    assert not sf.BrownianPath(KEY, (2,)).coeffs(0.3, 0.3).any()


def test_chen_relation_holds_to_float64_precision():
    with jax.enable_x64():
        path = sf.BrownianPath(KEY, (2,), n_coeffs=16)
        np.testing.assert_allclose(
            sf.chen(path.coeffs(0.1, 0.3), path.coeffs(0.3, 0.9), 0.25), path.coeffs(0.1, 0.9), atol=1e-11
        )


@pytest.mark.parametrize(
    ("call", "error_pattern"),
    [
        (lambda: sf.BrownianPath(KEY, (2,), t0=1.0, t1=0.0), "backwards"),
        (lambda: sf.BrownianPath(KEY, 2), "tuple"),
        (lambda: sf.BrownianPath(KEY, n_coeffs=0), "n_coeffs"),
        (lambda: sf.BrownianPath(KEY, n_coeffs=10**6), "n_coeffs"),
        (lambda: sf.BrownianPath(KEY).coeffs(0.6, 0.5), "backwards"),
        (lambda: sf.BrownianPath(KEY).coeffs(0.5, 1.01), "outside the span"),
        (lambda: sf.BrownianPath(KEY).coeffs(np.nan, 1.0), "NaN"),
        (lambda: sf.BrownianPath(KEY).grid(10**9), "steps"),
        (lambda: sf.BrownianPath(KEY).grid([0.0, 0.5, 0.4]), "increasing"),
        (lambda: sf.chen(np.ones((3, 2)), np.ones((4, 2))), "shape"),
        (lambda: sf.chen(np.ones(3), np.ones(3), 1.5), "split"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        call()


@pytest.mark.parametrize(("s", "t", "error_pattern"), [(0.6, 0.5, "backwards"), (0.5, 1.5, "outside the span")])
def test_invalid_times_raise_under_jit(s, t, error_pattern):
    with pytest.raises(Exception, match=error_pattern):
        jax.jit(sf.BrownianPath(KEY).coeffs)(s, t).block_until_ready()
