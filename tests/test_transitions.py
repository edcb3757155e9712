"""`fit_transitions` and its models, on one trained on series whose transition distribution is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import load_saved_model
from hypothesis import given, settings, strategies as st
from scipy import stats

import ssfm_nb as sf
from ssfm_nb.nsf.kernel import AffineKernel, Gap, Kernel

KEY = jax.random.key(0)
X = np.array([100.0, 52.0])
HOUR = 3600.0


def make_exact_marginals(hours):
    rate = stats.norm(50 + 2 * np.exp(-hours / 5), 2 * np.sqrt(-np.expm1(-2 * hours / 5)))
    return stats.lognorm(0.1 * np.sqrt(hours), scale=100), rate


@pytest.mark.parametrize("hours", [0.5, 1, 6, 20])
def test_log_prob_matches_the_exact_density_in_user_units(nsf, hours):
    marginals = make_exact_marginals(hours)
    y = np.stack([marginal.rvs(4000, random_state=k) for k, marginal in enumerate(marginals)], 1)
    exact = sum(marginal.logpdf(column) for marginal, column in zip(marginals, y.T, strict=True))
    assert abs(np.mean(exact - nsf.log_prob(y, X, 1.7e9, 1.7e9 + hours * HOUR))) < 0.05


def test_sample_is_finite_and_log_prob_raises_at_100_times_longest():
    nsf = load_saved_model("transitions-default")
    y = nsf.sample(KEY, np.tile(X, (2000, 1)), 0, 100 * nsf.longest)
    assert np.isfinite(y).all() and (y[:, 0] > 0).all()
    np.testing.assert_allclose([y[:, 1].mean(), y[:, 1].std()], [50, 2], atol=0.4)
    with pytest.raises(ValueError, match="exact only"):
        nsf.log_prob(X, X, 0, 100 * nsf.longest)


def test_vmap_matches_a_loop_and_the_gradient_matches_the_exact_one(nsf):
    keys, end_times = jax.random.split(KEY, 3), HOUR * np.array([0.0, 2.0, 90.0])
    batched = jax.jit(jax.vmap(lambda key, t: nsf.sample(key, X, 0.0, t)))(keys, end_times)
    np.testing.assert_allclose(
        batched, [nsf.sample(k, X, 0.0, t) for k, t in zip(keys, end_times, strict=True)], rtol=1e-4
    )
    gradient = jax.jit(jax.grad(lambda x: nsf.sample(KEY, jnp.tile(x, (500, 1)), 0.0, 5 * HOUR)[:, 1].mean()))(X)
    np.testing.assert_allclose(gradient, [0, np.exp(-1)], atol=0.08)


@jax.jit
def compute_log_probs(kernel, x, h, noise):
    params = kernel.compute_params(x, Gap(0.0, h, 0.0))
    y, log_p = kernel.sample_with_log_prob(params, noise)
    inverse_log_det = -jnp.linalg.slogdet(jax.jacfwd(lambda e: kernel.sample_with_log_prob(params, e)[0])(noise))[1]
    return log_p, kernel.log_prob(params, y), jax.scipy.stats.norm.logpdf(noise).sum() + inverse_log_det


@pytest.mark.parametrize(("d", "is_affine"), [(1, False), (2, False), (3, False), (1, True), (3, True)])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), h=st.floats(0.01, 10))
def test_forward_and_inverse_log_probs_match_autodiff(d, is_affine, seed, h):
    rng = np.random.default_rng(seed)
    kernel = AffineKernel(d, 10.0, 10.0, 0) if is_affine else Kernel(d, 10.0, 10.0, (3.0,) * d, d, 16, 2, 4, 0)
    kernel = jax.tree.map(lambda w: np.float32(w + 0.05 * rng.normal(size=w.shape)), jax.device_get(kernel))
    forward, inverse, expected = compute_log_probs(kernel, rng.normal(size=d), h, 2 * rng.normal(size=d))
    np.testing.assert_allclose([forward, inverse], [expected] * 2, atol=5e-3)


@pytest.mark.parametrize(
    ("call", "error_pattern"),
    [
        (lambda model: model.sample(KEY, X, 10.0, 5.0), "backwards"),
        (lambda model: model.sample(KEY, X, 0.0, np.nan), "NaN"),
        (lambda model: model.sample(KEY, X, 0.0, 1e12), "times the longest"),
        (lambda model: model.sample(KEY, X[:1], 0.0, 1.0), "shape"),
        (lambda model: model.sample(KEY, X * [1, 100], 0.0, 1.0), "far outside"),
        (lambda model: model.sample(KEY, X, np.float32(1.7e9), np.float32(1.7e9 + 300)), "float32"),
        (lambda model: model.log_prob(X, X, 1.0, 1.0), "no density"),
    ],
)
def test_invalid_arguments_raise(nsf, call, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        call(nsf)


TIMES = np.arange(10.0)
STATES = np.random.default_rng(0).normal(size=(12, 10, 2))


@pytest.mark.parametrize(
    ("times", "states", "options", "error_pattern"),
    [
        (TIMES[::-1], STATES, {}, "backwards"),
        (TIMES // 2, STATES, {}, "repeats"),
        (TIMES[1:], STATES, {}, "shape"),
        (TIMES, STATES[:1], {}, "at least 20"),
        (TIMES, np.where(STATES > 2, np.nan, STATES), {}, "use fit_series"),
        (TIMES, np.where(STATES > 2, np.inf, STATES), {}, "infinite"),
        (TIMES, STATES * [1, 0], {}, "coordinate 1 never changes"),
        (TIMES, STATES.repeat(200, 2), {}, "coordinates"),
        (TIMES, STATES, {"longest": 50}, "longest must lie"),
        (TIMES, STATES, {"recipe": "best"}, "recipe"),
    ],
)
def test_invalid_training_data_raises(times, states, options, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        sf.fit_transitions(times, states, **options)


def test_a_large_batch_preserves_row_order_and_has_distinct_noise(nsf):
    x = np.c_[np.full(20_000, 100.0), np.repeat([48.0, 52.0], 10_000)].reshape(2, -1, 2)
    y = nsf.sample(KEY, x, 0, 3600)
    np.testing.assert_allclose(y[..., 1].mean(1), 50 + np.exp(-0.2) * np.array([-2, 2]), atol=0.2)
    assert len(np.unique(y.reshape(-1, 2), axis=0)) == 20_000
    np.testing.assert_allclose(nsf.log_prob(y, x, 0, 3600)[1, -1], nsf.log_prob(y[1, -1], x[1, -1], 0, 3600), atol=1e-3)
