"""The Legendre basis, the Chen relations and the Brownian tree agree with scipy, diffrax and each other."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ssfm_nb as sf
from ssfm_nb.base.keys import make_philox_key
from ssfm_nb.brownian.chen import get_chen_rotation
from ssfm_nb.brownian.legendre import evaluate_basis, normalize_coeffs
from ssfm_nb.brownian.tree import DEPTH, compute_interval_coeffs, read_cell, read_prefix, sample_level


def test_float32_recurrence_matches_scipy_up_to_degree_63():
    u, degrees = jnp.linspace(0, 1, 201), np.arange(64)
    expected = special.eval_sh_legendre(degrees, np.asarray(u, float)[:, None]) * np.sqrt(2 * degrees + 1)
    np.testing.assert_allclose(evaluate_basis(u, 64), expected, atol=1e-3)


def test_chen_is_associative():
    increments = np.random.default_rng(0).normal(size=(1000, 3)) / np.sqrt(1000)
    a, b, c = (sf.coefficients(chunk, 32) for chunk in np.split(increments, [200, 700]))
    np.testing.assert_allclose(sf.chen(sf.chen(a, b, 2 / 7), c, 0.7), sf.chen(a, sf.chen(b, c, 5 / 8), 0.2), atol=1e-5)


@pytest.mark.parametrize("n", [1, 4, 32])
def test_chen_rotation_is_orthogonal_for_an_uneven_split(n):
    rotation = get_chen_rotation(n, 0.3)
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(2 * n), atol=1e-12)


def test_read_cell_and_read_prefix_match_the_level_and_the_interval():
    key, shape = make_philox_key(0), (3, 1000)
    index, length = jnp.int32(8 + 5), 1_234_567
    z = read_cell(key, index, shape)
    np.testing.assert_allclose(z, sample_level(key, shape, 8)[5], atol=1e-5)
    expected = compute_interval_coeffs(key, 5 / 8 + np.array([0, length / 2**DEPTH]), shape)[0, :2]
    np.testing.assert_allclose(read_prefix(key, z, index, jnp.int32(length)), expected, atol=1e-4)


def test_uneven_dyadic_grid_matches_interval_coeffs():
    path = sf.BrownianPath(jax.random.key(1), shape=(5,), t0=-2.0, t1=3.0, n_coeffs=32)
    np.testing.assert_allclose(path.grid([-2.0, -0.125, 2.375, 3.0])[1], path.coeffs(-0.125, 2.375), atol=2e-5)


def read_diffrax_coeffs(tree, s, t):
    areas = tree.evaluate(s, t, use_levy=True)
    return jnp.stack([areas.W, -2 * areas.H, 12 * areas.K])


def test_joint_law_of_overlapping_intervals_matches_diffrax_tree_in_float64():
    intervals = [(0.0, 1.0), (0.1, 0.55), (0.3, 0.9), (0.5, 0.5005)]
    with jax.enable_x64():
        path = sf.BrownianPath(jax.random.key(3), (50_000,), n_coeffs=3)
        tree = diffrax.VirtualBrownianTree(0.0, 1.0, 1e-5, (50_000,), jax.random.key(4), diffrax.SpaceTimeTimeLevyArea)
        path_z = np.vstack([normalize_coeffs(path.coeffs(s, t), t - s) for s, t in intervals])
        tree_z = np.vstack([normalize_coeffs(read_diffrax_coeffs(tree, s, t), t - s) for s, t in intervals])
    np.testing.assert_allclose(np.cov(path_z), np.cov(tree_z), atol=0.03)
    assert min(stats.ks_2samp(a, b).pvalue for a, b in zip(path_z, tree_z, strict=True)) > 1e-3


@pytest.mark.parametrize(("solver", "tolerance"), [(diffrax.Euler(), 3e-2), (diffrax.Heun(), 1e-2)])
def test_diffeqsolve_on_path_matches_linear_closed_form(solver, tolerance):
    path = sf.BrownianPath(jax.random.key(5), (1,), n_coeffs=8)
    kernel = np.polynomial.Legendre.fit(np.linspace(0, 1, 200), np.exp(np.linspace(-1, 0, 200)), 7).coef
    expected = np.exp(-1) + kernel @ path.coeffs(0, 1)
    drift, noise = diffrax.ODETerm(lambda t, x, _: -x), diffrax.ControlTerm(lambda t, x, _: jnp.eye(1), path)
    solution = diffrax.diffeqsolve(diffrax.MultiTerm(drift, noise), solver, 0.0, 1.0, 0.02, jnp.ones(1))
    assert abs(solution.ys[0] - expected).item() < tolerance
