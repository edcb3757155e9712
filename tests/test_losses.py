"""Each loss has the stop-gradients of its derivation. Training can converge without them, so they are tested here."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from ssfm_nb.nsf.flow_loss import Bridge, compute_flow_loss
from ssfm_nb.nsf.kernel import Gap, TransitionParams, compute_normal_log_prob
from ssfm_nb.ssfm.loss import Examples, FlowMapObjective
from ssfm_nb.ssfm.mixture_step import MixtureObjective


@dataclass(frozen=True)
class QuadraticStep:
    net: Any

    def __call__(self, y, s, t, z, condition):
        return y + self.net * (t - s) ** 2

    def compute_output_scale(self, s, t):
        return 1.0


def test_the_teacher_is_the_ema_model_and_gets_no_gradient():
    """One full step adds w and two half steps add w_ema / 2, so the loss is (w - w_ema / 2)² / 2."""
    y, zero, one = jnp.zeros((1, 1, 1)), jnp.zeros(1), jnp.ones(1)
    source = SimpleNamespace(
        sample_matching_batch=lambda *_: Examples(y, zero, zero, y[None], y, y),
        sample_distillation_inputs=lambda *_: (y, zero, one, y),
    )
    objective = FlowMapObjective(1, 1, step=QuadraticStep(None), source=source)

    def compute_loss(weight):
        return objective.compute_loss({"net": weight}, {"net": 2.0}, jax.random.key(0))

    np.testing.assert_allclose(jax.jit(jax.value_and_grad(compute_loss))(3.0), [2, 2], rtol=1e-6)


class ShiftedKernel(NamedTuple):
    "A Gaussian kernel of a given `log_scale`. `shift` is added to its samples, but does not affect its density."

    log_scale: Any
    shift: Any
    max_horizon = span = 1.0

    def compute_params(self, x, gap):
        return TransitionParams(x, 0 * x, self.log_scale + jnp.log(gap.h) + 0 * x, x, gap.h, jnp.zeros(0))

    def sample_with_log_prob(self, params, noise):
        return params.transform_noise(noise) + self.shift, compute_normal_log_prob(noise) - params.log_scale.sum()

    def log_prob(self, params, y):
        return compute_normal_log_prob(params.recover_noise(y)) - params.log_scale.sum()


def test_the_flow_loss_trains_the_densities_and_not_the_sampler():
    arguments = Bridge(1, 1, seed=0), jnp.ones(1), Gap(0.0, 1.0, 0.0), 0.3, np.random.default_rng(0).normal(size=(4, 1))
    gradient = jax.jit(jax.grad(lambda kernel: compute_flow_loss(kernel, *arguments)))(ShiftedKernel(0.1, 0.2))
    assert gradient.shift == 0 and abs(gradient.log_scale) > 0.01


def test_responsibilities_are_constants_in_the_mixture_loss():
    means, targets = np.array([0.0, 0.5]), np.array([-1.0, 0.2, 0.3, 1.0])
    zero = np.zeros(1)

    class ComponentStep(QuadraticStep):
        def predict_components(self, *args):
            return self.net[:, None], jnp.log(jnp.full(2, 0.5))

    def compute_loss(means):
        y = np.zeros((1, 4, 1))
        examples = Examples(y, zero, zero, y, y, targets.reshape(1, 4, 1))
        return sum(MixtureObjective(0, 1, step=ComponentStep(None)).compute_group_losses({"net": means}, examples))[0]

    errors = means - targets[:, None]
    responsibilities = softmax(-(errors**2) / (2 * (errors**2).min(1).mean()), 1)
    expected = (2 * responsibilities * errors).mean(0)
    np.testing.assert_allclose(jax.jit(jax.grad(compute_loss))(means), expected, rtol=1e-4)
