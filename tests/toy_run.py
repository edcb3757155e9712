"""A small run with dropout and an EMA model. As a script: toy_run.py DIRECTORY UPDATES."""

import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from ssfm_nb.tasks.fit import Fit
from ssfm_nb.training import loop
from ssfm_nb.training.devices import shard_batch
from ssfm_nb.training.optimizer import OptimizerConfig


def compute_loss(model, ema_model, data, key):
    masked_data = shard_batch(jax.random.bernoulli(key, 0.8, data.shape) * data)
    w, b = model["w"][...], model["b"][...]
    return jnp.mean((masked_data @ w + b - data) ** 2) + jnp.mean((w - ema_model["w"][...]) ** 2)


def build_result(model, history):
    return {name: param[...] for name, param in model.items()} | {"history": history}


def train_toy_model(loss_fn=compute_loss, **options):
    model = {"w": nnx.Param(jnp.zeros((4, 4))), "b": nnx.Param(jnp.zeros(4))}
    data = np.random.default_rng(0).normal(size=(64, 4))
    with Fit({"progress": False} | options, dict) as fit:
        fit.run.loss_fn = loss_fn  # outside the run's identity, so that a test can inject a fault
        fit.register_run({})
        return fit.train(loop.TrainingTask(model, data, OptimizerConfig(), 100, build_result))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    loop.CHECKPOINT_SECONDS = 0
    train_toy_model(out=sys.argv[1], updates=int(sys.argv[2]))
