"""Coupling layers, kernels and decoders have consistent samples and densities, for any weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ssfm_nb.nsf.autoencoders import VectorAutoencoder
from ssfm_nb.nsf.couplings import Couplings
from ssfm_nb.nsf.kernel import AffineKernel, Gap, Kernel


def perturb_weights(module, std, rng):
    return jax.tree.map(lambda w: np.float32(w + std * rng.normal(size=w.shape)), jax.device_get(module))


@jax.jit
def run_round_trip(flow, z, strength):
    def apply_flow(z):
        return flow(z, jnp.ones(2), strength, strength)

    y, log_det = apply_flow(z)
    return y, log_det, jax.jacfwd(apply_flow)(z)[0], flow(y, jnp.ones(2), strength, strength, inverse=True)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_couplings_invert_with_the_autodiff_determinant_and_are_the_identity_at_zero_strength(dim):
    rng = np.random.default_rng(0)
    flow = perturb_weights(Couplings(dim, 2, layers=4, width=16, depth=1, bins=8, seed=0), 0.15, rng)
    z = rng.normal(size=dim).astype(np.float32)
    _, log_det, jacobian, (recovered, inverse_log_det) = run_round_trip(flow, z, 1.0)
    np.testing.assert_allclose(recovered, z, atol=1e-4)
    np.testing.assert_allclose([log_det, inverse_log_det], np.linalg.slogdet(jacobian)[1], atol=1e-3)
    np.testing.assert_allclose(run_round_trip(flow, z, 0.0)[0], z, atol=1e-5)


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_kernel_density_integrates_to_one_and_has_the_mean_of_the_samples(recipe):
    rng = np.random.default_rng(0)
    if recipe == "paper":
        kernel = AffineKernel(2, 40.0, 40.0, seed=0)
    else:
        kernel = Kernel(2, 40.0, 40.0, (10.0, 10.0), 2, width=32, layers=4, bins=8, seed=0)
    kernel = perturb_weights(kernel, 0.07, rng)
    params = jax.jit(type(kernel).compute_params)(kernel, jnp.array([0.3, -0.5]), Gap(0.0, 30.0, 1.0))
    sample_states = jax.jit(jax.vmap(type(kernel).sample_with_log_prob, (None, None, 0)))
    compute_log_probs = jax.jit(jax.vmap(type(kernel).log_prob, (None, None, 0)))

    ys = np.asarray(sample_states(kernel, params, rng.normal(size=(20_000, 2)))[0])
    edges = np.linspace(ys.min(0) - ys.std(0), ys.max(0) + ys.std(0), 300)
    points = np.stack(np.meshgrid(*edges.T), -1).reshape(-1, 2)
    mass = np.exp(compute_log_probs(kernel, params, points)) * np.prod(edges[1] - edges[0])
    np.testing.assert_allclose([mass.sum(), *mass @ points], [1, *ys.mean(0)], atol=0.02)


def test_vector_decoder_density_matches_its_samples():
    rng = np.random.default_rng(0)
    autoencoder = VectorAutoencoder(2, free_dim=3, trend_channels=(1,), rms_changes=(0.3, 0.3), width=16, seed=0)
    autoencoder, x = perturb_weights(autoencoder, 0.1, rng), jnp.ones(4)
    draws = np.asarray(jax.jit(jax.vmap(autoencoder.sample_observation, (None, 0)))(x, rng.normal(size=(20_000, 2))))
    log_likelihoods = jax.jit(lambda row: autoencoder.compute_log_likelihood(x, row))(draws[0])
    np.testing.assert_allclose(log_likelihoods, stats.norm(draws.mean(0), draws.std(0)).logpdf(draws[0]), atol=0.05)
