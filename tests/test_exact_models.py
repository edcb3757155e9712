"""Edge cases of `Transitions` and `Forecaster`, with closed-form models in place of trained networks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssfm_nb as sf
from ssfm_nb.base.normalizer import Normalizer
from ssfm_nb.data.series import TimeScaler
from ssfm_nb.nsf.kernel import TransitionParams
from ssfm_nb.tasks.series_dataset import SeriesScaler

START = np.array([1e6 + 6])
TIMES, VALUES = 1.7e9 + 60 * np.arange(3), [0.0, 0.0, 1e9]


class OrnsteinUhlenbeckKernel(NamedTuple):
    "The exact kernel of dX = -X dt + sqrt(2) dW, for a sampling interval of 0.1."

    dim, max_horizon = 1, 5.0

    def compute_params(self, x, gap, inputs):
        log_std = jnp.log(-jnp.expm1(-gap.h / 5))[None] / 2
        return TransitionParams(x, jnp.expm1(-gap.h / 10) * inputs, log_std, x, gap.h, jnp.zeros(0))

    def sample_with_log_prob(self, params, noise):
        return params.transform_noise(noise), None


class BrownianModel(NamedTuple):
    "A latent model of Brownian motion with no observation noise."

    noise_dim = 1
    autoencoder = property(lambda self: self)

    def compute_posterior(self, window):
        return window.values, window.values - 50

    def compute_magnitudes(self, x):
        return 0 * x

    def sample_transition(self, x, gap, noise):
        return x + jnp.sqrt(gap.h) * noise

    def sample_observation(self, x, noise):
        return x


@pytest.fixture(scope="module")
def exact_transitions():
    normalizer = Normalizer(np.array([1e6]), np.array([3.0]), None, np.array([-5.0]), np.array([5.0]))
    time_scaler = TimeScaler(0.0, 1.0, sampling_interval=0.1, max_horizon=5.0, is_time_dependent=False)
    return sf.Transitions(OrnsteinUhlenbeckKernel(), normalizer, time_scaler)


@pytest.fixture(scope="module")
def exact_forecaster():
    zero, one = np.zeros(1), np.ones(1)
    scaler = SeriesScaler(Normalizer(zero, one, None, -one, one), one > 0, zero, one)
    time_scaler = TimeScaler(0.0, 1.0, sampling_interval=60.0, max_horizon=8.0, is_time_dependent=False)
    return sf.Forecaster(BrownianModel(), (1,), scaler, time_scaler, context=4)


def test_zero_gap_returns_the_start(exact_transitions):
    assert exact_transitions.sample(jax.random.key(0), START, 2.0, 2.0) == START


def test_log_prob_rejects_a_gap_over_longest(exact_transitions):
    with pytest.raises(ValueError, match=r"exact only for gaps up to 0.5"):
        exact_transitions.log_prob(START, START, 0.0, 3.0)


def test_more_draws_extend_fewer_draws(exact_forecaster):
    at = TIMES[-1] + 60 * np.array([30, 0.5, 8, 3])
    few_draws, many_draws = (exact_forecaster.forecast(jax.random.key(0), TIMES, VALUES, at, n) for n in (5, 8000))
    np.testing.assert_array_equal(few_draws, many_draws[:5])


def test_forecast_rejects_a_time_before_the_history_ends(exact_forecaster):
    with pytest.raises(ValueError, match="cannot run backwards"):
        exact_forecaster.forecast(jax.random.key(0), TIMES, VALUES, [0.0])
