"""The library's NSF agrees with the plain code of the from-scratch chapters, on shared weights and noise."""

import ast
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import pytest

from ssfm_nb.nsf import elbo
from ssfm_nb.nsf.autoencoders import Window
from ssfm_nb.nsf.flow_loss import Bridge, compute_flow_loss
from ssfm_nb.nsf.kernel import AffineKernel, Gap, compute_normal_log_prob, embed_gap
from ssfm_nb.nsf.latent import LatentNSF

CHAPTER_DIRECTORY = Path(__file__).parents[1] / "nbs" / "nsf"


def parse_chapter(name):
    cells = nbformat.read(CHAPTER_DIRECTORY / f"{name}.ipynb", 4).cells
    return ast.parse("\n".join(cell.source for cell in cells if cell.cell_type == "code"))


def load_definitions(name):
    "Execute only the imports, functions and classes of the chapter `name`, and return them as attributes."
    node_types = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef
    definitions = [node for node in parse_chapter(name).body if isinstance(node, node_types)]
    namespace = {"__name__": name}
    exec(compile(ast.Module(definitions, []), name, "exec"), namespace)
    return SimpleNamespace(**namespace)


def perturb_weights(module, std):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda w: jnp.asarray(np.float32(w + std * rng.normal(size=w.shape))), jax.device_get(module))


@pytest.fixture(scope="module")
def plain():
    return load_definitions("301_from_scratch")


@pytest.fixture(scope="module")
def kernel():
    "A kernel whose maximum horizon is 1, so that it scales by the gap itself, as the plain kernel does."
    return perturb_weights(AffineKernel(2, 1.0, 1.0, seed=0), 0.04)


def make_plain_kernel(plain, kernel):
    "Return the `sample` and `log_prob` of the plain kernel, with the networks of the `AffineKernel` `kernel`."

    def split_context(context):
        return context[:2], embed_gap(Gap(0.0, jnp.exp(context[2]), 0.0), 1.0, 1.0)

    def apply_step_net(context):
        return jnp.concatenate([kernel.mu(*split_context(context)), kernel.sigma(*split_context(context))])

    def apply_coupling_net(net, z_a, context):
        # The library bounds the input by 8 and the scale by 3; arctanh cancels the plain layer's bound of 1.
        scale, shift = net(8 * jnp.tanh(z_a[None] / 8), jnp.concatenate(split_context(context)))
        return jnp.arctanh(3 * jnp.tanh(scale / 3)), shift

    coupling_nets = [partial(apply_coupling_net, net) for net in kernel.couplings.nets]
    nets = SimpleNamespace(step_net=apply_step_net, coupling_nets=coupling_nets)
    return SimpleNamespace(sample=partial(plain.Kernel.sample, nets), log_prob=partial(plain.Kernel.log_prob, nets))


def make_plain_bridge(kernel, bridge, x_i, h):
    "Return the library's `bridge` from `x_i` across `h`, with the interface of the plain bridge."

    def compute_params(midpoint, bridge_h, displacement, u):
        params_ij, params_ik = (kernel.compute_params(x_i, Gap(0.0, gap, 0.0)) for gap in (u * h, h))
        return bridge.compute_params(params_ij, params_ik, x_i + displacement, embed_gap(Gap(0.0, h, 0.0), 1.0, 1.0), u)

    def compute_log_prob(x_j, *inputs):
        params = compute_params(*inputs)
        return compute_normal_log_prob(params.recover_noise(x_j)) - params.log_scale.sum()

    def sample_midpoint(noise, *inputs):
        return compute_params(*inputs).transform_noise(noise)

    return SimpleNamespace(sample=sample_midpoint, log_prob=compute_log_prob)


@pytest.mark.parametrize("name", ["301_from_scratch", "302_latent_from_scratch"])
def test_chapter_does_not_use_the_library(name):
    assert "ssfm_nb" not in ast.unparse(parse_chapter(name))


def test_couplings_and_kernel_match_the_plain_code(plain, kernel):
    plain_kernel, rng = make_plain_kernel(plain, kernel), np.random.default_rng(0)

    def evaluate_both(x, y, noise, h):
        params = kernel.compute_params(x, Gap(0.0, h, 0.0))
        actual = jnp.hstack([*kernel.sample_with_log_prob(params, noise), kernel.log_prob(params, y)])
        sample = plain_kernel.sample(noise, x, h)
        return actual, jnp.hstack([sample, plain_kernel.log_prob(sample, x, h), plain_kernel.log_prob(y, x, h)])

    actual, expected = jax.jit(jax.vmap(evaluate_both))(*rng.normal(size=(3, 32, 2)), rng.uniform(0.1, 1, 32))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=False)


@pytest.mark.slow
def test_flow_loss_matches_the_plain_code_under_the_soft_limit(plain, kernel):
    plain_kernel, bridge = make_plain_kernel(plain, kernel), perturb_weights(Bridge(2, 2, seed=0), 0.04)

    def evaluate_both(x_i, h, u, noise):
        plain_bridge = make_plain_bridge(kernel, bridge, x_i, h)
        x_k_one, x_j_two = plain_kernel.sample(noise[0], x_i, h), plain_kernel.sample(noise[1], x_i, u * h)
        x_j_one = plain_bridge.sample(noise[3], *plain.make_bridge_inputs(x_i, x_k_one, h, u))
        x_k_two = plain_kernel.sample(noise[2], x_j_two, (1 - u) * h)
        compute_ratio = partial(plain.compute_log_ratio, plain_kernel, plain_bridge, x_i, h=h, u=u)
        ratios = jax.vmap(compute_ratio)(jnp.stack([x_j_one, x_j_two]), jnp.stack([x_k_one, x_k_two]))
        plain_loss = plain.sample_flow_loss(plain_kernel, plain_bridge, x_i, h, u, noise[np.array([0, 3, 1, 2])])
        return ratios, plain_loss, compute_flow_loss(kernel, bridge, x_i, Gap(0.0, h, 0.0), u, noise)

    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(32, 2)), *rng.uniform(0.2, 0.8, (2, 32)), rng.normal(size=(32, 4, 2))
    ratios, plain_losses, losses = jax.device_get(jax.jit(jax.vmap(evaluate_both))(*inputs))
    assert abs(losses).mean() > 0.1
    np.testing.assert_allclose(plain_losses, ratios @ [1, -1], atol=1e-3)
    np.testing.assert_allclose(losses, 10 * np.arcsinh(ratios / 10) @ [1, -1], atol=1e-3)


def test_elbo_and_skip_terms_match_the_plain_code():
    plain_latent, row_count = load_definitions("302_latent_from_scratch"), 8
    model = perturb_weights(LatentNSF((2,), 2, (), (1.0, 1.0), (), 8.0, 8.0, 16, is_affine=True, seed=0), 0.04)
    rng = np.random.default_rng(0)
    values, mask = rng.normal(size=(row_count, 2)), rng.random((row_count, 2)) > 0.3
    gaps = rng.uniform(0.5, 1.5, row_count)

    def compute_prior_params(x, h):
        return model.prior.compute_params(x, Gap(0.0, h, 0.0))

    @jax.jit
    def evaluate_both(values, mask, gaps, key):
        mean, log_std = model.compute_posterior(Window(Gap(0 * gaps, gaps, 0 * gaps), values, mask))
        prior = SimpleNamespace(log_prob=lambda y, x, h: model.prior.log_prob(compute_prior_params(x, h), y))
        decoder = jax.vmap(model.autoencoder._compute_mean_and_std)
        expected = plain_latent.compute_losses(
            (prior, decoder, lambda *series: (mean, jnp.exp(log_std))), (values, mask, gaps), key
        )

        # Make every row an anchor, with the states and lags that the plain code draws from `key`.
        noise_key, lag_key = jax.random.split(key)
        x, times = mean + jnp.exp(log_std) * jax.random.normal(noise_key, mean.shape), jnp.cumsum(gaps)
        i = jnp.arange(row_count)
        lags = jnp.pad(jax.random.randint(lag_key, (row_count - 6,), 2, 7), (0, 6))
        j = jnp.stack([jnp.minimum(i + 1, row_count - 1), i + lags])
        rows = jnp.concatenate([i[None], j])
        anchors = elbo._Anchors(i, j, j > i, None, mean[rows], log_std[rows], x, x[j.ravel()], x[:, :0])
        params = jax.vmap(compute_prior_params)(jnp.tile(x, (2, 1)), jnp.where(j > i, times[j] - times[i], 1).ravel())
        terms = elbo._compute_kl_terms(model, anchors, params, row_count)
        data_term = elbo._compute_data_term(model, elbo.SeriesArrays(None, values, mask), anchors)

        # The library averages the initial KL over the anchors, and the plain code takes it at row 0.
        initial_kl = elbo.compute_initial_kl(model, mean, log_std)
        negative_elbo = row_count * (data_term + terms["next"]) - initial_kl.mean() + initial_kl[0]
        return (negative_elbo, row_count * terms["skip"]), expected

    np.testing.assert_allclose(*evaluate_both(values, mask, gaps, jax.random.key(0)), rtol=1e-4, equal_nan=False)
