"""Argument validation, time grids, batching and the normaliser."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssfm_nb.base.batching import jit_with_options, preflatten_tree
from ssfm_nb.base.normalizer import fit_normalizer
from ssfm_nb.base.time_grid import Span
from ssfm_nb.base.validation import validate_state


def test_masked_state_is_rejected():
    with pytest.raises(ValueError, match="NaN or infinity"):
        validate_state(np.ma.array([1.0, 2.0], mask=[False, True]), 2)


def test_traced_integer_state_becomes_float32():
    assert jax.jit(lambda x: validate_state(x, 2))(jnp.array([1, 2])).dtype == jnp.float32


def test_rounded_end_of_span_is_accepted():
    inexact_span = Span(0.0, 14.614643)
    assert jax.jit(inexact_span.convert_to_unit_time)(jnp.float32(14.614643)) > 1 - 1e-6


def test_reversed_interval_is_rejected():
    unix_span = Span(1.7e9, 1.7e9 + 60)
    with pytest.raises(ValueError, match="backwards"):
        unix_span.convert_interval(1.7e9 + 30, 1.7e9)


def test_preflattened_tree_is_restored_under_jit():
    flat_tree = preflatten_tree({"weights": (np.ones(3), np.arange(3.0))})
    assert jit_with_options(lambda get_tree: jnp.dot(*get_tree()["weights"]))(flat_tree) == 3


def test_log_jacobian_matches_finite_differences():
    rng = np.random.default_rng(0)
    transformed = rng.normal([3, 10, 1e9], [0.5, 1, 2], (1000, 3))
    transformed[1::7, 2] = np.nan
    values = np.c_[np.exp(transformed[:, 0]), transformed[:, 1] ** 2, transformed[:, 2]]

    normalizer = fit_normalizer(values, power=np.array([0, 0.5, 1]))
    slopes = (normalizer.transform_values(values[0] + 2**-10) - normalizer.transform_values(values[0])) * 2**10
    np.testing.assert_allclose(normalizer.compute_log_jacobian(values[0]), np.log(slopes).sum(), atol=1e-3)
