"""A flow map, a family and `steer` raise errors for values outside their valid ranges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssfm_nb as sf
from ssfm_nb.base.time_grid import Span
from ssfm_nb.ssfm.linear_step import LinearStep, PiecewiseLinear, tabulate_growth
from ssfm_nb.tasks.state_scaler import StateScaler

KEY = jax.random.key(0)


def test_map_without_a_support_rejects_a_start_outside_its_bounds():
    tables = PiecewiseLinear(jnp.zeros((2, 2))), PiecewiseLinear(jnp.ones((2, 2)))
    step = LinearStep(tabulate_growth(-np.eye(2))[0], *tables)
    bound = jnp.full(2, 5.0)
    scaler = StateScaler(jnp.zeros(2), jnp.ones(2), low=-bound, high=bound, trend=jnp.zeros((0, 2)))
    flow = sf.FlowMap(step, scaler, Span(0.0, 1.0), n_coeffs=6, noise_dim=2)
    with pytest.raises(ValueError, match="far outside"):
        flow.solve(jnp.array([100.0, -200.0]), flow.path(KEY))


def test_family_error_names_the_parameter_and_its_range(family):
    with pytest.raises(ValueError, match=r"pull lies outside the trained range \[1, 3\]"):
        family(pull=4.0, sigma=0.2)


def test_steer_rejects_a_reward_that_is_nan_for_only_some_samples(generator):
    with pytest.raises(ValueError, match="reward is NaN"):
        sf.steer(generator, lambda samples: np.where(samples[:, 1, 1] > 0, 1, np.nan), KEY, 8, candidates=8)
