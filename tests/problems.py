"""The problems behind the models in saved/. Run this file to save those models in a new format version."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import ssfm_nb as sf
from ssfm_nb.data.alanine import make_synthetic_chain
from ssfm_nb.data.digits import make_moving_digits
from ssfm_nb.training.checkpoints import FORMAT_VERSION


def make_spring_sde():
    """Return a hardening spring about 500, with noise in its velocity only, and a t1 that float32 cannot represent."""

    def compute_drift(t, x):
        displacement = (x[0] - 500) / 10
        return jnp.array([2 * x[1], -0.2 * (displacement + 0.3 * displacement**3 + x[1]) + 0.1 * jnp.sin(t / 3)])

    def sample_initial(key):
        return jnp.array([500.0, 0.0]) + jnp.array([5.0, 0.5]) * jax.random.normal(key, (2,))

    return sf.AdditiveSDE(compute_drift, lambda t: jnp.array([[0.0], [0.3]]), sample_initial, t0=2.0, t1=14.614643)


def make_table_samples():
    """Return float64 samples of shape (2, 2): a mean of 1e9, a skewed scale of 1e-6, a constant, a negated copy."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=4000)
    return np.stack([1e9 + normal, 1e-6 * rng.exponential(size=4000), np.full(4000, 0.1), -normal], 1).reshape(-1, 2, 2)


def make_price_series():
    """Return ragged series at Unix times: a price in geometric Brownian motion, and a rate that reverts to 50."""
    rng = np.random.default_rng(0)
    exp = np.vectorize(math.exp)  # np.exp rounds differently with AVX-512, and a saved run needs the same bits
    times, states = [], []
    for length in rng.integers(2, 30, 1500):
        gap_hours = rng.uniform(0.5, 1.5, length)
        rates = [rng.normal(0, 2)]
        for decay in exp(-gap_hours[1:] / 5):
            rates.append(decay * rates[-1] + 2 * np.sqrt(1 - decay**2) * rng.normal())
        price = 100 * exp(rng.normal(0, 0.5) + np.cumsum(0.1 * np.sqrt(gap_hours) * rng.normal(size=length)))
        times.append(1.7e9 + 3600 * np.cumsum(gap_hours))
        states.append(np.c_[price, 50 + np.array(rates)])
    return times, states


def make_meter_series(n=3000):
    """Return `n` hourly rows at Unix times, of a periodic channel and a trend channel. Each row observes only one."""
    rng = np.random.default_rng(0)
    hours = np.arange(n)
    values = np.c_[20 + 5 * np.sin(2 * np.pi * hours / 24), 1e6 + 2.0 * hours] + rng.normal(0, 0.5, (n, 2))
    values[:, 1] += np.cumsum(np.random.default_rng(1).normal(0, 0.5, n))
    values[hours, np.random.default_rng(2).integers(2, size=n)] = np.nan
    return 1.7e9 + 3600 * hours, values


def make_video_series():
    return np.arange(8), make_moving_digits(np.full((1, 3, 3), 255, np.uint8), 200, 8, 8, 1, 0)


def make_tile_images(n=400):
    """Return `n` images of 5 x 6 and their labels. Each has one random intensity. A quarter are red, the rest blue."""
    is_red = np.arange(n) % 4 == 0
    intensities = np.random.default_rng(0).integers(100, 256, n)
    colors = intensities[:, None] * np.where(is_red[:, None], [1, 0, 0], [0, 0, 1])
    return np.tile(colors[:, None, None], (1, 5, 6, 1)).astype(np.uint8), np.where(is_red, "red", "blue")


RANGES = {"pull": (1.0, 3.0), "sigma": (0.1, 0.25)}


def make_rate_sde(pull, sigma):
    """Return a square-root process with the mean-reversion rate `pull`."""

    def sample_initial(key):
        return jax.random.uniform(key, (1,), minval=0.02, maxval=0.08)

    return sf.SDE(lambda t, x: pull * (0.05 - x), lambda t, x: sigma * jnp.sqrt(x), sample_initial)


def compute_outputs(model):
    """Return the outputs of `model` on fixed input. The flow map's step uses no random numbers; its sample does."""
    key = jax.random.key(0)
    if isinstance(model, sf.Family):
        return 10 * model(pull=2.0, sigma=0.2).sample(key, [[0.05]], 3)
    if isinstance(model, sf.ImageGenerator):
        return model.sample(key, 4, steps=2) / 1000
    if isinstance(model, sf.Generator):
        return (model.sample(key, 8, steps=2) - model.mean) / np.where(model.scale > 0, model.scale, 1)
    if isinstance(model, sf.Transitions):
        x = np.array([100.0, 52.0])
        # A very short run may select either value of is_time_dependent.
        model = replace(model, time_scaler=replace(model.time_scaler, is_time_dependent=False))
        return np.append(model.sample(key, x, 0, 3e5) / x, model.log_prob(x + 1, x, 0, 7200))
    if isinstance(model, sf.Forecaster) and len(model.shape) > 1:
        return model.forecast(key, np.arange(3), make_video_series()[1][0, :3], [4], n=1) / 255
    if isinstance(model, sf.Forecaster):
        times, values = make_meter_series(100)
        return (model.forecast(key, times, values, times[-1] + np.array([3600, 1e6]), n=4) - [0, 1e6]) / 100
    x = np.array([503.0, -0.2])
    return np.vstack([model(x, 3.0, 7.0, np.array([[0.5], [-1.0], [0.3], [0.1]])), model.sample(key, x[None], 3)[0]])


FITS = {
    "sde": lambda **options: sf.fit_sde(make_spring_sde(), 4, **options),
    "samples": lambda **options: sf.fit_samples(make_table_samples(), **options),
    "transitions": lambda **options: sf.fit_transitions(
        *make_price_series(), autonomous=options["recipe"] == "paper" or None, **options
    ),
    "series": lambda **options: sf.fit_series(*make_meter_series(), channels=["heat", "=1+1"], **options),
    "molecule": lambda **options: sf.fit_molecule(10 * make_synthetic_chain(500, 5), **options),
    "images": lambda **options: sf.fit_images(*make_tile_images(), width=16, **options),
    "family": lambda recipe, **options: sf.fit_family(make_rate_sde, RANGES, 4, **options),
    "frames": lambda **options: sf.fit_series(*make_video_series(), context=3, **options),
}


class UserNetwork(nnx.Module):
    "For vectors and images alike. It has dropout, a constant, and a layer that is used twice."

    def __init__(self, in_features, condition_features, out_features, rngs, width=16):
        self.first = nnx.Linear(in_features, width, rngs=rngs)
        self.embed = nnx.Linear(condition_features, width, rngs=rngs)
        self.frequencies = jax.random.uniform(rngs.params(), (width,), minval=0.5, maxval=1.5)
        self.hidden = self.tied = nnx.Linear(width, width, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.last = nnx.Linear(width, out_features, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)

    def __call__(self, inputs, condition):
        h = jnp.sin(self.frequencies * (self.first(inputs) + self.embed(condition)))
        return self.last(self.dropout(self.tied(nnx.silu(self.hidden(h)))))


if __name__ == "__main__":
    # samples-mean has one mixture component. The guarded ones have a support, which release 0.1.0 did not save.
    old_directory, directory = (Path(__file__).parent / "saved" / f"v{FORMAT_VERSION - age}" for age in (1, 0))
    for file in old_directory.glob("*/model.json"):
        if not (directory / file.parent.name).exists():
            sf.save(sf.load(file.parent, network_factory=UserNetwork), directory / file.parent.name)
            shutil.copy(file.with_name("outputs.npy"), directory / file.parent.name)
    for kind in ("images", "transitions"):
        if not (model_directory := directory / f"{kind}-custom").exists():
            model = FITS[kind](updates=100, recipe="default", network_factory=UserNetwork)
            sf.save(model, model_directory)
            np.save(model_directory / "outputs.npy", compute_outputs(model))
