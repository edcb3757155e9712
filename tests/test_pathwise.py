"""State-dependent noise, families, estimates and steering, on invalid input and edge cases."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from problems import RANGES, make_rate_sde, make_spring_sde

import ssfm_nb as sf

KEY = jax.random.key(0)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(*RANGES["pull"]), st.floats(*RANGES["sigma"]), st.integers(0, 1000))
def test_each_member_is_positive_and_matches_its_sde(family, pull, sigma, seed):
    flow = family(pull=pull, sigma=sigma)
    x0 = np.array([0.05])
    path = flow.path(jax.random.key(seed))
    states = flow.solve(x0, path, 4)
    assert states.min() > 0
    np.testing.assert_allclose(states, solve_reference(pull, sigma, x0, path), atol=0.004)


@jax.jit
def solve_reference(pull, sigma, x0, path):
    return sf.solve(make_rate_sde(pull, sigma), x0, path, 256)[::64]


def test_very_short_steps_do_not_accumulate_error(family):
    flow = family(pull=2.0, sigma=0.2)
    x0 = np.array([0.05])
    path = flow.path(KEY)
    np.testing.assert_allclose(flow.solve(x0, path, 4096)[::1024], solve_reference(2.0, 0.2, x0, path), atol=0.004)


def test_member_can_be_saved_and_loaded(family, tmp_path):
    flow = family(pull=2.0, sigma=0.2)
    sf.save(flow, tmp_path)
    np.testing.assert_array_equal(sf.load(tmp_path).sample(KEY, [[0.05]]), flow.sample(KEY, [[0.05]]))


def test_parameter_out_of_range_is_rejected_under_jit(family):
    with pytest.raises(Exception, match="sigma lies outside the trained range"):
        jax.jit(lambda sigma: family(pull=2.0, sigma=sigma)(np.array([0.05]), 0, 1, np.zeros(4)))(0.9)


@pytest.mark.parametrize("g", [0.5, np.array([0.5, 2.0]), np.array([[1.0, 0.0, 2.0], [-1.0, 0.5, 0.0]])])
@pytest.mark.parametrize("solver", [diffrax.ItoMilstein(), diffrax.Euler()])
def test_each_noise_shape_gives_the_expected_covariance(g, solver):
    sde = sf.SDE(lambda t, x: 0 * x, lambda t, x: g * x[0], lambda key: jnp.array([3.0, 0.0]), t1=0.001)
    matrix = g * np.eye(2) if np.ndim(g) < 2 else g
    final_states = sf.simulate(KEY, sde, 40_000, 2, solver)[:, -1]
    np.testing.assert_allclose(np.cov(final_states.T) / 0.009, matrix @ matrix.T, rtol=0.04, atol=0.03)


def test_invalid_input_raises_descriptive_error(family, flow, generator):
    member, sde = family(pull=2.0, sigma=0.2), make_rate_sde(2.0, 0.2)
    for call, expected_message in [
        (lambda: sf.SDE(sde.drift, lambda t, x: jnp.ones(3), sde.initial), r"noise\(t, x\) must return"),
        (lambda: sf.SDE(sde.drift, lambda t: 1.0, sde.initial), r"noise\(t, x\) failed"),
        (lambda: sf.fit_sde(sde, recipe="paper"), "needs additive noise"),
        (lambda: sf.simulate(KEY, sde, 2, 2, diffrax.ShARK()), "solver must be"),
        (lambda: sf.fit_family(make_rate_sde, {"pull": (3, 1)}), "least, greatest"),
        (lambda: family(pull=2.0), "the parameters are pull, sigma"),
        (lambda: family(pull=np.nan, sigma=0.2), "pull lies outside"),
        (lambda: member.solve([-0.01], member.path(KEY)), "far outside"),
        (lambda: sf.expectation(flow, sde, jnp.sum, KEY, 0.1), "not for this SDE"),
        (lambda: sf.expectation(flow, make_spring_sde(), jnp.sum, KEY, 0), "standard_error"),
        (lambda: sf.expectation(member, sde, lambda x: 1j * x, KEY, 0.1), "real numbers"),
        (lambda: sf.steer(generator, lambda x: x, KEY), "one number a sample"),
        (lambda: sf.steer(generator, lambda x: np.full(len(x), np.nan), KEY), "reward is NaN"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            call()


def test_search_returns_the_best_candidate_of_the_key(generator):
    result = sf.steer(generator, lambda x: x[:, 1, 1], KEY, 3, candidates=5, preview=2, steps=2)
    candidate_rewards = generator.sample(KEY, 15, steps=2)[:, 1, 1].reshape(3, 5)
    np.testing.assert_allclose(result.samples[:, 1, 1], candidate_rewards.max(1), atol=1e-5)
    assert result.calls == 5 * 2 + 2 * 2


@pytest.mark.slow
def test_high_dimensional_family_is_accepted():
    def make_sde(pull):
        return sf.AdditiveSDE(lambda t, x: -pull * x, lambda t: 1.0, lambda key: jax.random.normal(key, (40,)))

    flow = sf.fit_family(make_sde, {"pull": (0.9, 1.1)}, 2, updates=1, progress=False)(pull=1.0)
    path = flow.path(KEY)
    np.testing.assert_allclose(
        flow.solve(np.ones(40), path)[-1], sf.solve(make_sde(1.0), np.ones(40), path, 4)[-1], atol=0.1
    )
