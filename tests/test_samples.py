"""`fit_samples` and its generators."""

import jax
import numpy as np
import pytest
from conftest import SAVED_DIRECTORY
from hypothesis import given, settings, strategies as st
from problems import make_table_samples
from scipy import stats

import ssfm_nb as sf
from ssfm_nb.tasks.generator import make_sampling_times

KEY = jax.random.key(0)


def test_each_column_is_sampled_in_its_own_units(generator):
    offset, skewed, constant, negated = generator.sample(KEY, 4000, steps=8).reshape(-1, 4).T
    data = make_table_samples().reshape(-1, 4)
    assert stats.ks_2samp(offset, data[:, 0]).statistic < 0.05 and stats.ks_2samp(skewed, data[:, 1]).statistic < 0.05
    assert np.all(constant == 0.1) and np.corrcoef(offset, negated)[0, 1] < -0.99


def test_key_determines_the_samples_at_any_count_and_steps(generator):
    fine_samples = generator.sample(KEY, 5000, steps=20)
    np.testing.assert_allclose(generator.sample(KEY, 7, steps=20)[:, 1], fine_samples[:7, 1], atol=1e-3)
    assert np.mean((generator.sample(KEY, 5000, steps=3) - fine_samples)[:, 1, 1] ** 2) < 0.05
    assert np.mean((generator.sample(jax.random.key(1), 5000, steps=3) - fine_samples)[:, 1, 1] ** 2) > 1.5


def test_sampling_under_jit(generator):
    jitted_samples = jax.jit(lambda key: generator.sample(key, 5))(KEY)
    np.testing.assert_allclose(jitted_samples[:, 1], generator.sample(KEY, 5)[:, 1], atol=1e-4)


@settings(derandomize=True, database=None)
@given(st.integers(1, 2**16))
def test_sampling_times_are_nearly_equal_steps(steps):
    assert np.abs(make_sampling_times(steps) * steps - np.arange(steps + 1)).max() <= 1 / 4 + 1e-9


@pytest.mark.slow
def test_scalar_integer_run_resumes_only_with_the_same_identity(tmp_path):
    data = np.random.default_rng(0).poisson(100, 1000).astype(np.uint8)
    generator = sf.fit_samples(data, updates=40, out=tmp_path, progress=False)
    samples = generator.sample(KEY, 1000)
    assert samples.shape == (1000,) and abs(samples.mean() - 100) < 2 and abs(samples.std() - 10) < 2
    np.testing.assert_array_equal(sf.fit_samples(data, updates=40, out=tmp_path).sample(KEY, 1000), samples)
    for overrides, field_name in (
        ({"data": data + 1}, "the data"),
        ({"seed": 1}, "seed"),
        ({"recipe": "paper"}, "recipe"),
    ):
        with pytest.raises(ValueError, match=f"different run .*{field_name}"):
            sf.fit_samples(**{"data": data, "out": tmp_path} | overrides)
    np.testing.assert_array_equal(sf.load(tmp_path).sample(KEY, 1000), samples)


def test_paper_recipe_rejects_a_step_above_its_maximum():
    with pytest.raises(ValueError, match="take more steps"):
        sf.load(SAVED_DIRECTORY / "v1" / "samples-paper").sample(KEY, 4, steps=1)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (np.where(np.arange(100) == 42, np.nan, 1.0), "NaN.* sample 42"),
        (np.ma.masked_less(np.arange(100.0), 3), "masked"),
        (np.ones((100, 3)), "the same"),
        (np.ones((3, 100)), "at least 20"),
        (np.ones((100, 0)), "values in one sample"),
        (np.broadcast_to(1.0, (100, 10**9)), "values in one sample"),
        (np.array(["a"] * 100), "real numbers"),
        (np.ones(100, complex), "real numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_data_raises_descriptive_error(data, expected_message, tmp_path):
    with pytest.raises(ValueError, match=expected_message):
        sf.fit_samples(data, out=tmp_path)
    assert not list(tmp_path.iterdir())
