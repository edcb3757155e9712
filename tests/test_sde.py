"""SDE validation and reference solutions."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssfm_nb as sf

KEY = jax.random.key(0)
SDE_FUNCTIONS = {"drift": lambda t, x: -x, "noise": lambda t: 1.0, "initial": lambda key: jnp.zeros(2)}


@pytest.mark.parametrize(
    ("overrides", "error_pattern"),
    [
        ({"noise": lambda t: jnp.ones(3)}, "noise"),
        ({"noise": lambda t: jnp.ones(1)}, "noise"),
        ({"noise": lambda t: jnp.ones((3, 2))}, "noise"),
        ({"noise": lambda t: jnp.ones((2, 2, 2))}, "noise"),
        ({"noise": lambda t, x: x}, "noise"),
        ({"noise": 1.0}, "function"),
        ({"drift": lambda t, x: x.sum()}, "drift"),
        ({"drift": lambda t, x: np.sin(x)}, "jax.numpy"),
        ({"drift": lambda t, x: 1j * x}, "complex"),
        ({"initial": lambda key: 0.0}, "initial"),
        ({"t0": 2.0}, "backwards"),
        ({"t1": np.inf}, "finite"),
    ],
)
def test_invalid_sde_raises_descriptive_error(overrides, error_pattern):
    with pytest.raises((ValueError, TypeError), match=error_pattern):
        sf.AdditiveSDE(**SDE_FUNCTIONS | overrides)


def test_solve_matches_diffeqsolve_on_longer_path():
    g = jnp.array([[1.0, 0.0, 2.0], [0.5, -1.0, 0.0]])
    sde = sf.AdditiveSDE(lambda t, x: jnp.sin(t - x), lambda t: g * t, SDE_FUNCTIONS["initial"], t0=1.0, t1=3.0)
    path = sf.BrownianPath(KEY, (3,), t0=0.0, t1=4.0, n_coeffs=3)
    terms = diffrax.MultiTerm(
        diffrax.ODETerm(lambda t, x, _: sde.drift(t, x)), diffrax.ControlTerm(lambda t, x, _: sde.noise(t), path)
    )
    for solver in (diffrax.Euler(), diffrax.Heun(), diffrax.ShARK()):
        expected = diffrax.diffeqsolve(terms, solver, 1.0, 3.0, 1 / 8, jnp.ones(2)).ys[0]
        np.testing.assert_allclose(sf.solve(sde, jnp.ones(2), path, 16, solver)[-1], expected, atol=1e-4)


def test_100000_euler_steps_sum_to_path_increment():
    sde = sf.AdditiveSDE(lambda t, x: 0 * x, lambda t: 1.0, SDE_FUNCTIONS["initial"])
    path = sf.BrownianPath(KEY, (2,), n_coeffs=1)
    states = sf.solve(sde, jnp.zeros(2), path, 100_000, diffrax.Euler())
    np.testing.assert_allclose(states[-1], path.coeffs(0, 1)[0], atol=1e-3)
    np.testing.assert_allclose(np.diff(states, axis=0).var(), 1e-5, rtol=0.02)


def test_zero_length_step_is_identity():
    states = sf.solve(sf.AdditiveSDE(**SDE_FUNCTIONS), jnp.ones(2), sf.BrownianPath(KEY, (2,)), [0.0, 0.4, 0.4])
    np.testing.assert_array_equal(states[1], states[2])


def test_shark_requires_two_coefficients():
    with pytest.raises(ValueError, match="too few coefficients"):
        sf.solve(
            sf.AdditiveSDE(**SDE_FUNCTIONS), jnp.ones(2), sf.BrownianPath(KEY, (2,), n_coeffs=1), 4, diffrax.ShARK()
        )
