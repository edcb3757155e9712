"""`fit_sde` on edge cases and on invalid SDEs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssfm_nb as sf

KEY = jax.random.key(0)


def make_ou_sde(**overrides):
    "Return an Ornstein-Uhlenbeck SDE, with its arguments replaced by `overrides`."
    defaults = {"drift": lambda t, x: -x, "noise": lambda t: 1.0, "initial": lambda key: jnp.ones(1)}
    return sf.AdditiveSDE(**defaults | overrides)


@pytest.mark.slow
def test_constant_linear_and_bounded_coordinates_in_unix_time():
    """A fixed start, a constant, a coordinate equal to the elapsed time, and a drift that is NaN below zero."""
    sde = sf.AdditiveSDE(
        lambda t, x: jnp.array([0.0, 1.0, (2 - jnp.sqrt(x[2])) / 10]),
        lambda t: jnp.array([0.0, 0.0, 0.1]),
        lambda key: jnp.array([7.0, 0.0, 3.0]),
        t0=1.7e9,
        t1=1.7e9 + 100,
    )
    flow = sf.fit_sde(sde, 2, updates=400, progress=False)
    x0, path = sde.start(KEY), flow.path(KEY)
    states, expected = flow.solve(x0, path, 8), sf.solve(sde, x0, path, 256)[::32]
    np.testing.assert_allclose(states[:, 0], 7, atol=1e-4)
    np.testing.assert_allclose(states[:, 1], np.linspace(0, 100, 9), atol=0.01)
    np.testing.assert_allclose(states[:, 2], expected[:, 2], atol=0.03)


@pytest.mark.slow
def test_short_pulse_is_resolved_and_a_failed_fit_is_reported():
    def make_pulse_sde(compute_amplitude):
        return make_ou_sde(drift=lambda t, x: jax.scipy.stats.norm.pdf(t, 0.3, 0.002) * compute_amplitude(x) - x)

    flow = sf.fit_sde(make_pulse_sde(lambda x: 50), 2, updates=1, progress=False)
    final_mean = flow.sample(KEY, np.ones((4000, 1)), 1)[:, -1].mean()
    assert final_mean == pytest.approx(1 / np.e + 50 * np.exp(-0.7), abs=0.05)
    assert "FAILED" not in str(flow.report)
    flow = sf.fit_sde(make_pulse_sde(lambda x: 3 * jnp.sin(3 * x)), 2, updates=1, progress=False)
    assert "FAILED" in str(flow.report).splitlines()[0]


@pytest.mark.slow
def test_float64_resolves_a_state_that_float32_rejects(tmp_path):
    def make_offset_sde():
        return make_ou_sde(drift=lambda t, x: 1e9 - x, initial=lambda key: jnp.full(1, 1e9))

    with pytest.raises(ValueError, match="float32 cannot resolve"):
        sf.fit_sde(make_offset_sde(), updates=32)
    with jax.enable_x64():
        sf.fit_sde(make_offset_sde(), 4, updates=32, progress=False, out=tmp_path)
        flow = sf.load(tmp_path)
        x0, path = np.full(1, 1e9), flow.path(KEY)
        np.testing.assert_allclose(
            flow.solve(x0, path, 1)[-1], sf.solve(make_offset_sde(), x0, path)[-1], rtol=0, atol=0.01
        )

        with pytest.raises(ValueError, match=r"different run .*the SDE"):
            sf.fit_sde(
                make_ou_sde(drift=lambda t, x: 1.01 * (1e9 - x), initial=make_offset_sde().initial), 4, out=tmp_path
            )


@pytest.mark.parametrize(
    ("overrides", "options", "expected_message"),
    [
        ({"drift": lambda t, x: 50 * x**3}, {}, "blows up"),
        ({"noise": lambda t: jnp.sqrt(0.01 - t)}, {}, "NaN"),
        ({"initial": lambda key: jnp.full(1, jnp.nan)}, {}, "initial"),
        ({"initial": lambda key: jnp.ones(100_000)}, {}, "dimension"),
        ({"drift": lambda t, x: jnp.sin(t) - x, "t0": 1.7e9, "t1": 1.7e9 + 10}, {}, "cannot resolve times"),
        ({}, {"recipe": "best"}, "recipe"),
        ({}, {"n_coeffs": 0}, "n_coeffs"),
        ({}, {"updates": 0}, "updates"),
        ({}, {"minutes": -1}, "minutes"),
        ({}, {"minutes": 1, "updates": 1}, "one budget"),
    ],
)
def test_invalid_input_raises_descriptive_error(overrides, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sf.fit_sde(make_ou_sde(**overrides), **options)
