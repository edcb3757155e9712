"""Each `fit_*`, trained here, meets a threshold that the same model with its initial weights fails."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx
from problems import make_meter_series, make_rate_sde, make_spring_sde, make_table_samples
from scipy import stats

import ssfm_nb as sf

KEY = jax.random.key(0)


def reset_weights(component):
    "Return `component` with each of its networks at its initial weights."
    if isinstance(component, nnx.Module):
        return type(component)(**component.config)
    names = [name for name in ("flow", "step", "net", "kernel", "model") if hasattr(component, name)]
    return replace(component, **{name: reset_weights(getattr(component, name)) for name in names})


def compute_strong_error(flow, sde, x0):
    keys = jax.random.split(KEY, 64)
    states = jax.vmap(lambda key: flow.solve(x0, flow.path(key), 2)[-1])(keys)
    expected = jax.vmap(lambda key: sf.solve(sde, x0, flow.path(key), 2)[-1])(keys)
    return np.max(np.mean((states - expected) ** 2, 0) / expected.var(0))


def compute_column_distance(generator):
    return stats.ks_2samp(generator.sample(KEY, 4000, steps=8)[:, 0, 1], make_table_samples()[:, 0, 1]).statistic


def compute_kl(nsf):
    marginals = stats.lognorm(0.1 * 6**0.5, scale=100), stats.norm(50 + 2 * np.exp(-1.2), 2 * np.sqrt(-np.expm1(-2.4)))
    y = np.stack([marginal.rvs(4000, random_state=k) for k, marginal in enumerate(marginals)], 1)
    exact_log_prob = sum(marginal.logpdf(column) for marginal, column in zip(marginals, y.T, strict=True))
    return abs(np.mean(exact_log_prob - nsf.log_prob(y, np.array([100.0, 52.0]), 0, 6 * 3600)))


def compute_cycle_error(forecaster):
    times, values = make_meter_series(4000)
    mean = forecaster.forecast(KEY, times[:3500], values[:3500], times[3500:3524]).mean(0)[:, 0]
    return np.sqrt(np.mean((mean - 20 - 5 * np.sin(2 * np.pi * np.arange(3500, 3524) / 24)) ** 2))


SCORES = {
    "sde": (lambda flow: compute_strong_error(flow, make_spring_sde(), np.array([503.0, -0.2])), 2e-3),
    "family": (
        lambda family: compute_strong_error(family(pull=2.8, sigma=0.12), make_rate_sde(2.8, 0.12), np.array([0.07])),
        5e-3,
    ),
    "samples": (compute_column_distance, 0.05),
    "transitions": (compute_kl, 0.05),
    "series": (compute_cycle_error, 0.5),
}


@pytest.mark.parametrize("kind", SCORES)
def test_training_meets_a_threshold_that_initial_weights_fail(kind, get_trained_directory):
    model = sf.load(get_trained_directory(kind))
    compute_score, threshold = SCORES[kind]
    assert compute_score(model) < threshold < compute_score(reset_weights(model)) / 2


@pytest.mark.slow
def test_long_run_on_few_rows_does_not_memorize_them():
    rows, held_out_rows = np.split(np.random.default_rng(0).normal(size=(1030, 10)), [30])
    samples = sf.fit_samples(rows, updates=1000, progress=False).sample(KEY, 1000, steps=16)
    sample_distance, held_out_distance = (
        np.median(np.linalg.norm(points[:, None] - rows, axis=-1).min(1)) for points in (samples, held_out_rows)
    )
    assert sample_distance > 0.7 * held_out_distance
