"""Starts and time gaps are accepted inside the support of the training data, and rejected outside it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from pytest import approx

import ssfm_nb as sf
from ssfm_nb.metrics.support import Support, fit_support

KEY = jax.random.key(0)
is_in_support = jax.jit(jax.vmap(Support.contains, (None, 0)))


def test_map_rejects_a_start_between_clusters_under_every_transformation():
    def sample_initial(key):
        mode, offset = jax.random.normal(key, (2, 1))
        return 5 * jnp.sign(mode) + 0.2 * offset

    sde = sf.AdditiveSDE(lambda t, x: 5 * jnp.tanh(10 * x) - x, lambda t: 0.05, sample_initial)
    flow = sf.fit_sde(sde, 4, updates=400, progress=False)
    starts = jax.vmap(sample_initial)(jax.random.split(KEY, 50_000))
    expected = 5 * np.sign(starts) + (starts - 5 * np.sign(starts)) / np.e
    assert np.abs(flow.sample(KEY, starts)[:, -1] - expected).mean() < 0.05
    with pytest.raises(ValueError, match="trained on"):
        flow.sample(KEY, np.r_[starts[1:], [[0.5]]])

    compute_gradient = jax.jit(jax.grad(lambda x0: flow.solve(x0, flow.path(KEY))[-1, 0]))
    assert compute_gradient(jnp.array([5.1])) == approx(1 / np.e, abs=0.05)
    for x0 in (0.5, 100.0):
        with pytest.raises(Exception, match="trained on"):
            compute_gradient(jnp.array([x0])).block_until_ready()


@settings(derandomize=True, deadline=None, database=None, max_examples=10)
@given(st.integers(0, 2**31), st.sampled_from([2, 5, 40]))
def test_support_contains_new_states_and_excludes_those_off_their_subspace(seed, dim):
    rng = np.random.default_rng(seed)
    *basis, normal = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    states = rng.exponential(size=(40_000, dim - 1)) @ basis - np.sum(basis, 0) + 0.01 * rng.normal(size=(40_000, dim))
    support = fit_support(states[:20_000])
    support_mask = is_in_support(support, np.r_[states[20_000:], [3 * normal]])
    assert np.mean(support_mask[:-1]) > 0.9995 and not support_mask[-1]


def test_transitions_reject_gaps_below_the_training_minimum(nsf):
    x = np.array([100.0, 52.0])
    assert nsf.shortest == approx(0.9 * 0.55 * 3600, rel=0.02)
    for call in (lambda t: nsf.sample(KEY, x, 0, t), lambda t: nsf.log_prob(x, x, 0, t)):
        with pytest.raises(ValueError, match="below the interval"):
            call(360)
    with pytest.raises(Exception, match="below the interval"):
        jax.jit(jax.grad(lambda x, t: nsf.sample(KEY, x, 0.0, t)[0]))(x, 360.0).block_until_ready()
    np.testing.assert_array_equal(nsf.sample(KEY, x, 5, 5), x)


def test_transitions_reject_the_center_of_a_ring_and_do_not_train_on_test_rows():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, (100, 1)) + rng.normal(0, 0.2, (100, 30)).cumsum(1)
    states = np.stack([np.cos(angles), np.sin(angles)], -1) + rng.normal(0, 0.02, (100, 30, 2))
    perturbed_states = states.copy()
    perturbed_states[np.random.default_rng(0).permutation(100)[:10]] *= 1.2
    model, perturbed_model = (
        sf.fit_transitions(np.arange(30), data, updates=32, progress=False) for data in (states, perturbed_states)
    )
    jax.tree.map(
        np.testing.assert_array_equal, *((nsf.kernel, nsf.normalizer.scale) for nsf in (model, perturbed_model))
    )
    assert not np.allclose(model.report.quality["log-likelihood"], perturbed_model.report.quality["log-likelihood"])

    assert np.isfinite(model.sample(KEY, states, 0, 1)).all()
    with pytest.raises(ValueError, match="trained on"):
        model.sample(KEY, [0.1, 0.0], 0, 1)
