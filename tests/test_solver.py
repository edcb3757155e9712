"""`solve` and `simulate` at their defaults, against closed forms."""

from dataclasses import replace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from pytest import approx
from scipy import stats

import ssfm_nb as sf

KEY, PATH_COUNT = jax.random.key(0), 2000


def make_forced_sde(rate=0.0, noise=0.0, x0=0.0, dose=0.0, noise_dose=0.0, start=0.3, width=1e-3, **options):
    "Return dX = (pulse - rate X) dt + (noise + pulse) dW. The parameters are one array, so all such SDEs compile once."
    values = jnp.array([rate, noise, x0, dose / width, noise_dose / width**0.5, start, start + width])

    def is_dosing(t):
        return (values[5] <= t) & (t < values[6])

    return sf.AdditiveSDE(
        lambda t, x: values[3] * is_dosing(t) - values[0] * x,
        lambda t: values[1] + values[4] * is_dosing(t),
        lambda key: values[2:3],
        **options,
    )


def simulate_final_states(sde, n=PATH_COUNT):
    return np.asarray(sf.simulate(KEY, sde, n, steps=1), float)[:, -1]


@pytest.mark.parametrize(("rate", "scale", "x0"), [(520, 1, 1), (1000, 1e-9, 0), (200, 1, 1e6)])
def test_long_span_reaches_stationary_distribution(rate, scale, x0):
    states = simulate_final_states(make_forced_sde(rate, scale * rate**0.5, x0))
    assert stats.kstest(states[:, 0], stats.norm(0, scale * 0.5**0.5).cdf).pvalue > 0.01


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.floats(0, 0.998))
def test_drift_pulse_of_width_1e_3_is_resolved_at_any_start_time(start):
    expected = 100 * np.exp(2.4 * (start + 5e-4 - 1))
    assert simulate_final_states(make_forced_sde(2.4, 0.1, dose=100, start=start)).mean() == approx(expected, rel=5e-3)


def test_noise_pulse_is_resolved():
    assert simulate_final_states(make_forced_sde(noise_dose=1)).var() == approx(1, rel=0.1)


def test_short_pulse_at_breakpoint_is_resolved_or_raises():
    assert simulate_final_states(make_forced_sde(dose=1, width=2e-5, breakpoints=[0.3]), 2) == approx(1, abs=0.01)
    with pytest.raises(ValueError, match="too quickly to resolve"):
        simulate_final_states(make_forced_sde(dose=1, width=3e-7, breakpoints=[0.3]), 2)
    with pytest.raises(ValueError, match="forcing is too brief"):
        sf.fit_sde(make_forced_sde(noise=0.1, dose=1, width=2e-6, breakpoints=[0.3]), 2)


def test_paths_are_independent_of_output_times():
    sde = make_forced_sde(rate=10, noise=1, x0=5)
    first_states, second_states = (
        sf.simulate(KEY, sde, PATH_COUNT, times) for times in ([0.1, 0.10001, 0.7], [0.33, 0.7, 0.9])
    )
    np.testing.assert_array_equal(first_states[:, 2], second_states[:, 1])
    assert first_states[:, 0].mean() == approx(5 / np.e, abs=0.02)
    assert np.var(first_states[:, 1] - first_states[:, 0]) == approx(1e-5, rel=0.1)
    with pytest.raises(ValueError, match="too short"):
        sf.simulate(KEY, sde, PATH_COUNT, [0.9, 0.9 + 2e-8, 1.0])
    with pytest.raises(ValueError, match="must start at t0"):
        sf.simulate(KEY, sde, PATH_COUNT, [0.5, 1.0], diffrax.Euler())


def test_solve_on_longer_path_supports_jit_vmap_and_grad():
    """Geometric Brownian motion in Stratonovich form is x0 exp(sigma W). The path starts before the SDE does."""
    times, keys = np.array([1.3, 2.0, 2.7]), jax.random.split(KEY, 16)

    def make_path(key):
        return sf.BrownianPath(key, (1,), 0.0, 5.0, n_coeffs=3)

    def compute_states(sigma, key):
        sde = sf.SDE(lambda t, x: 0 * x, lambda t, x: sigma * x, lambda key: jnp.ones(1), 1.0, 3.0, stratonovich=True)
        states = sf.solve(sde, jnp.ones(1), make_path(key), times)[:, 0]
        return states[-1], states

    gradients, states = jax.jit(jax.vmap(jax.grad(compute_states, has_aux=True), (None, 0)))(0.5, keys)
    increments = jax.vmap(lambda key: make_path(key).grid(np.r_[1.0, times])[:, 0, 0].cumsum())(keys)
    np.testing.assert_allclose(states, np.exp(0.5 * increments), rtol=2e-3)
    np.testing.assert_allclose(gradients, increments[:, -1] * np.exp(0.5 * increments[:, -1]), atol=0.01)


def test_stiff_vmap_element_is_accurate_or_raises_at_runtime():
    @jax.jit
    @jax.vmap
    def compute_variance(rate):
        sde = sf.AdditiveSDE(lambda t, x: -rate * x, lambda t: jnp.sqrt(2 * abs(rate)), lambda key: jnp.zeros(1))
        return sf.solve(sde, jnp.zeros(1), sf.BrownianPath(KEY, (1,), n_coeffs=1)).var()

    assert compute_variance(jnp.array([1.0, 1.0, 4000.0]))[2] == approx(1, rel=0.15)
    with pytest.raises(Exception, match="blows up"):
        compute_variance(jnp.array([1.0, 1.0, -4000.0])).block_until_ready()


def test_oscillator_preserves_phase_over_1000_periods():
    sde = sf.AdditiveSDE(
        lambda t, x: jnp.array([x[1], -x[0]]), lambda t: 0.0, lambda key: jnp.array([1.0, 0.0]), t1=2000 * np.pi
    )
    assert simulate_final_states(sde, 1)[0] == approx([1, 0], abs=5e-3)


@pytest.mark.slow
def test_forcing_with_period_dividing_step_is_not_aliased():
    def compute_forcing(t):
        return jnp.cos(2 * np.pi * t)

    sde = sf.AdditiveSDE(
        lambda t, x: compute_forcing(t) * jnp.array([1, 0]),
        lambda t: compute_forcing(t) * jnp.array([[0], [1]]),
        lambda key: jnp.zeros(2),
        t1=2048,
    )
    states = simulate_final_states(sde, 200)
    assert states[0, 0] == approx(0, abs=0.01) and states[:, 1].var() == approx(1024, rel=0.3)


@pytest.mark.slow
def test_random_rotation_preserves_norm():
    sde = sf.SDE(
        lambda t, x: 0 * x,
        lambda t, x: jnp.array([[-x[1]], [x[0]]]),
        lambda key: jnp.array([1.0, 0.0]),
        t1=100,
        stratonovich=True,
    )
    assert np.linalg.norm(simulate_final_states(sde, 16), axis=1) == approx(1, abs=0.03)


@pytest.mark.slow
def test_stiff_heat_equation_has_expected_variance():
    sde = sf.AdditiveSDE(lambda t, u: 1e4 * jnp.diff(jnp.pad(u, 1), 2), lambda t: 200**0.5, lambda key: jnp.zeros(99))
    states = sf.simulate(KEY, sde, 16, steps=16, tolerance=0.01)[:, 4:]  # a Brownian bridge in space
    assert np.mean(np.diff(states) ** 2) == approx(0.01 * 0.99, rel=0.04)
    assert np.mean(states[..., 49] ** 2) == approx(0.25, rel=0.3)


def test_zero_is_absorbing_for_branching_diffusion():
    "With dX = X dt + sqrt(2 X) dW from 1, extinction has the probability 1 / e, and the mean is exp(t)."
    sde = sf.SDE(lambda t, x: x, lambda t, x: jnp.sqrt(2 * x), lambda key: jnp.ones(1), t1=12)
    states = simulate_final_states(sde)
    assert states.min() == 0 and (np.mean(states == 0), states.mean()) == approx((1 / np.e, np.exp(12)), rel=0.1)


def make_root_sde(inflow, sigma, x0):
    values = jnp.array([inflow, sigma, x0])
    return sf.SDE(lambda t, x: values[0] - x, lambda t, x: values[1] * jnp.sqrt(x), lambda key: values[2:], t1=2.0)


def test_square_root_noise_has_expected_distribution_and_domain():
    scale = 0.25 * -np.expm1(-2) / 4
    states = simulate_final_states(make_root_sde(0.04, 0.5, 0.04))[:, 0]
    exact = stats.ncx2(4 * 0.04 / 0.25, 0.04 * np.exp(-2) / scale, scale=scale)
    assert states.min() >= 0 and stats.wasserstein_distance(states, exact.rvs(10**5, random_state=0)) < 0.004

    counts = simulate_final_states(make_root_sde(0, 1, 5))
    assert counts.min() == 0 and counts.mean() == approx(5 * np.exp(-2), rel=0.1)
    assert np.mean(counts == 0) == approx(np.exp(-10 / np.expm1(2)), abs=0.03)
    with pytest.raises(ValueError, match="leaves the domain"):
        simulate_final_states(make_root_sde(-1, 0.1, 0.3))


def test_clipped_radicand_preserves_both_bounds():
    sde = sf.SDE(lambda t, x: 0 * x, lambda t, x: jnp.sqrt(jnp.clip(x * (1 - x), 0)), lambda key: jnp.full(1, 0.3))
    states = simulate_final_states(sde)
    assert (states.min(), states.max()) == (0, 1)
    assert (states.mean(), np.mean(states * (1 - states))) == approx((0.3, 0.21 / np.e), rel=0.08)


@pytest.mark.parametrize("solver", [None, diffrax.Heun()])
def test_recompiles_only_when_closure_variable_changes(solver, caplog):
    def compute_final_state():
        return float(sf.simulate(KEY, sde, 1, 64, solver)[0, -1, 0])

    rate = 1.0
    sde = sf.AdditiveSDE(lambda t, x: -rate * jax.nn.relu(x), lambda t: 0.0, lambda key: jnp.ones(1))
    assert compute_final_state() == approx(np.exp(-1), abs=1e-3)
    with jax.log_compiles():
        compute_final_state()
    assert "Compiling" not in caplog.text
    rate = 3.0
    assert compute_final_state() == approx(np.exp(-3), abs=1e-3)


@pytest.mark.parametrize(
    ("call", "error_pattern"),
    [
        (lambda sde: replace(sde, initial=lambda key: np.random.normal(size=1)), "initial.*numpy.random"),
        (lambda sde: replace(sde, drift=lambda t, x: np.random.rand() * x), "drift.*numpy.random"),
        (lambda sde: replace(sde, initial=lambda key: jax.random.normal(KEY, (1,))), "without its key"),
        (lambda sde: replace(sde, breakpoints=[np.nan]), "breakpoints"),
        (lambda sde: sf.solve(sde, np.array([1 + 1j]), sf.BrownianPath(KEY)), "complex"),
        (lambda sde: sf.solve(sde, np.ma.masked_all(1), sf.BrownianPath(KEY)), "NaN"),
        (lambda sde: sf.simulate(KEY, sde, 1, tolerance=0), "tolerance must be"),
        (lambda sde: sf.simulate(KEY, sde, 1, 4, diffrax.Euler(), tolerance=0.01), "mutually exclusive"),
        (lambda sde: sf.simulate(KEY, replace(sde, t0=1.7e9, t1=1.7e9 + 10), 1), "cannot resolve times"),
        (lambda sde: sf.BrownianPath(KEY, (), 0, 5000).coeffs(4096, 4096.0001), "too short"),
        (lambda sde: sf.BrownianPath(KEY).grid([0, 1e-9, 1]), "too short"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        call(make_forced_sde())
