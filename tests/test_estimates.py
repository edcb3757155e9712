"""`expectation`, `estimate_gradient` and `calibrate`, with biased maps, so that only the correction passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import make_rate_sde
from pytest import approx
from scipy import stats

import ssfm_nb as sf

KEY = jax.random.key(0)


def make_rotating_sde(decay, frequency):
    "Return a linear SDE whose law is standard normal at all times. Its numbers are arrays, so all compile once."
    rates = jnp.array([[-decay, -decay], [frequency, -frequency]], float)
    noise = jnp.full(2, (2.0 * decay) ** 0.5)
    return sf.AdditiveSDE(
        lambda t, x: rates[0] * x + rates[1] * x[::-1], lambda t: noise, lambda key: jax.random.normal(key, (2,))
    )


@pytest.fixture(scope="module")
def slow_flow():
    "An untrained map for a slow process. For any other SDE it is wrong, and only the pairs are right."
    return sf.fit_sde(make_rotating_sde(1, 0), 2, updates=1, progress=False)


def compute_moments(states):
    return jnp.array([states[-1, 0] ** 2, states[0, 0] * states[-1, 0], states[-1, 0] > 3])


@pytest.mark.parametrize(("decay", "frequency", "key_count"), [(1, 0, 10), (480, 0, 2), (0.5, 63, 4)])
def test_intervals_cover_the_exact_mean(slow_flow, decay, frequency, key_count):
    sde = make_rotating_sde(decay, frequency)
    standard_errors = np.array([0.06, 0.05, 5e-3])
    expected = [1, np.exp(-decay) * np.cos(frequency), stats.norm.sf(3)]
    estimates = [
        sf.expectation(slow_flow, sde, compute_moments, jax.random.key(i), standard_errors) for i in range(key_count)
    ]
    z_scores = np.array([(estimate.value - expected) / estimate.standard_error for estimate in estimates])
    assert np.all(estimates[0].standard_error <= standard_errors)
    assert stats.chi2(z_scores.size).cdf((z_scores**2).sum()) == approx(0.5, abs=0.499)


def test_unobserved_event_gets_an_upper_bound(slow_flow):
    sde = make_rotating_sde(1, 0)
    low, high = sf.expectation(slow_flow, sde, lambda x: x[-1, 0] > 4.5, KEY, 2e-3).interval
    assert low <= stats.norm.sf(4.5) <= high < 5e-3
    low, high = sf.expectation(slow_flow, sde, lambda x: 1e6 * jnp.maximum(x[-1, 0] - 5, 0), KEY, 5e3).interval
    assert low <= 1e6 * (stats.norm.pdf(5) - 5 * stats.norm.sf(5)) <= high
    with pytest.raises(ValueError, match="0 on every path"):
        sf.expectation(slow_flow, sde, lambda x: jnp.maximum(x[-1, 0] - 500, 0), KEY, 0.1)


def test_payoff_is_retraced_when_its_closure_changes(slow_flow):
    def compute_payoff(states):
        return jnp.maximum(states[-1, 0] - strike, 0)

    for strike in (0.0, 1.0):
        estimate = sf.expectation(slow_flow, make_rotating_sde(1, 0), compute_payoff, KEY, 0.01)
        assert estimate.value == approx(stats.norm.pdf(strike) - strike * stats.norm.sf(strike), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("solver_steps", [None, 64])
def test_map_with_one_coefficient_is_accepted(solver_steps):
    sde = make_rotating_sde(1, 0)
    flow = sf.fit_sde(sde, 1, updates=1, progress=False)
    estimate = sf.expectation(flow, sde, lambda x: x[-1, 0] ** 2, KEY, 0.02, solver_steps=solver_steps)
    assert estimate.value == approx(1, abs=0.07)


def make_biased_rate_sde(pull, sigma):
    "Return `problems.make_rate_sde` with a fifth more noise than its family was trained on."
    return make_rate_sde(pull, 1.2 * sigma)


def compute_squares(states):
    return jnp.array([(states[0, 0] - 0.05) * (states[-1, 0] - 0.05), (states[-1, 0] - 0.05) ** 2])


def compute_exact_squares(pull, sigma):
    start_variance = 0.06**2 / 12
    noise_variance = 0.05 * (1.2 * sigma) ** 2 / (2 * pull) * -np.expm1(-2 * pull)
    return np.array([start_variance * np.exp(-pull), start_variance * np.exp(-2 * pull) + noise_variance])


@pytest.mark.slow
def test_gradient_has_no_bias_from_the_map(family):
    parameters = {"pull": 2.0, "sigma": 0.25}
    estimates = sf.estimate_gradient(family, make_biased_rate_sde, compute_squares, parameters, KEY, {"sigma": 2e-4})
    estimate = estimates["sigma"]
    expected = (compute_exact_squares(2.0, 0.2501) - compute_exact_squares(2.0, 0.2499)) / 2e-4
    assert estimate.value == approx(expected, abs=4e-4) and estimate.correction[1] > 2e-3


def test_calibration_has_no_bias_from_the_map_and_reports_a_misfit(family):
    observed = compute_exact_squares(1.5, 0.15)
    standard_errors = np.array([3e-6, 1.5e-5])
    result = sf.calibrate(family, make_biased_rate_sde, compute_squares, observed, KEY, standard_errors)
    assert result.parameters == approx({"pull": 1.5, "sigma": 0.15}, rel=0.06) and not result.at_bounds
    assert result.map_parameters["sigma"] > 0.17
    result = sf.calibrate(family, make_biased_rate_sde, compute_squares, [observed[0], 0.01], KEY, 10 * standard_errors)
    assert "sigma" in result.at_bounds and abs(result.residuals).max() > 10
    with pytest.raises(ValueError, match="shape"):
        sf.calibrate(family, make_biased_rate_sde, compute_squares, observed[:, None], KEY, standard_errors)
