"""The networks agree with reference implementations, and accept any size."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import ndimage, signal, special

from ssfm_nb.nets.graph import GraphTransformer
from ssfm_nb.nets.mlp import MLP, approximate_sine
from ssfm_nb.nets.sequences import GRU, rotate_pairs, translate_image
from ssfm_nb.nets.unet import ImageNetwork, UNet, _convolve_image, _convolve_wide_image, apply_cosine_attention


def test_approximate_sine_is_within_a_thousandth():
    angles = jnp.linspace(-20, 20, 2001)
    np.testing.assert_allclose(approximate_sine(angles), np.sin(angles), atol=1e-3)


def test_mlp_has_the_expected_weight_count():
    weights = jax.tree.leaves(MLP((5, 2, 1), width=64, depth=3, seed=0))
    assert sum(weight.size for weight in weights) == 8 * 64 + 2 * 65 * 64 + 65


def test_gru_without_angles_matches_the_flax_cell():
    gru, xs = GRU(3, 4, max_time_scale=8, seed=0), np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    cell, h = nnx.GRUCell(3, 4, rngs=nnx.Rngs(0)), jnp.zeros(4)
    cell.dense_i.kernel[...] = gru.input_projection.kernel[...]
    cell.dense_h.kernel[...] = gru.recurrent_projection.kernel[...]
    cell.dense_i.bias[...] = np.r_[np.zeros(4), gru.update_gate_bias[...], np.zeros(4)]
    for x, actual in zip(xs, gru(xs, jnp.zeros((6, 0))), strict=True):
        h = cell(h, x)[0]
        np.testing.assert_allclose(actual, h, atol=1e-5)


def test_rotate_pairs_leaves_other_coordinates_unchanged():
    np.testing.assert_allclose(rotate_pairs(jnp.array([1.0, 0.0, 5.0]), jnp.array([np.pi / 2])), [0, 1, 5], atol=1e-6)


def test_translate_image_matches_scipy_shift():
    image = np.random.default_rng(0).normal(size=(9, 11, 2)).astype(np.float32)
    np.testing.assert_allclose(
        translate_image(image, jnp.array([1.5, -2.25])),
        ndimage.shift(image, (1.5, -2.25, 0), order=1, mode="grid-constant"),
        atol=1e-5,
    )


def test_graph_transformer_is_not_translation_invariant():
    drift_network = GraphTransformer(5, 4, 2, blocks=3, seed=0)
    x = np.random.default_rng(0).normal(size=60)
    translation = np.r_[np.ones(15), np.zeros(45)]
    call_network = jax.jit(lambda network, x: network(x, jnp.ones(2)))
    outputs = call_network(drift_network, x)
    assert np.abs(call_network(drift_network, x + translation) - outputs).max() > 0.02 * outputs.std()


def test_convolution_and_its_custom_gradients_match_references():
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=shape).astype(np.float32) for shape in ((5, 6, 2), (3, 3, 2, 1)))
    np.testing.assert_allclose(
        _convolve_image(x, kernel), signal.correlate(x, kernel[..., 0], "full")[1:-1, 1:-1, 1:2], atol=1e-4
    )

    expected_gradients, custom_gradients = (
        jax.grad(lambda *args, f=f: jnp.sin(f(*args)).sum(), (0, 1))(x, kernel)
        for f in (_convolve_image, _convolve_wide_image)
    )
    for gradient, expected in zip(custom_gradients, expected_gradients, strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-4)


def test_cosine_attention_matches_softmax_of_normalized_vectors():
    rng = np.random.default_rng(0)
    qkv = rng.normal(size=(6, 3, 16)).astype(np.float32)
    q, k, v = np.moveaxis(qkv / np.linalg.norm(qkv, axis=-1, keepdims=True), 1, 0)
    expected = special.softmax(4 * q @ k.T, axis=1) @ (4 * v)
    np.testing.assert_allclose(apply_cosine_attention(1000 * qkv.reshape(2, 3, 48)).reshape(6, 16), expected, atol=1e-3)


def test_image_network_matches_the_unet_on_stacked_channels():
    network = UNet((6, 4, 3, (21, 30)), widths=(16, 16), blocks=1, attention=(), seed=0, patch=2)
    image = np.random.default_rng(0).normal(size=(21, 30, 6)).astype(np.float32)
    flat_inputs = np.concatenate([image[..., :3].ravel(), image[..., 3:].ravel()])
    outputs, expected = jax.jit(lambda c: (ImageNetwork(network)(flat_inputs, c), network(image, c)))(jnp.ones(4))
    np.testing.assert_allclose(outputs, expected.ravel(), atol=1e-6)
