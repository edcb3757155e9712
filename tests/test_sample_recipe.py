"""The default recipe for samples adapts its schedule to the data."""

import numpy as np
import pytest

from ssfm_nb.tasks.sample_recipe import make_diffusion_recipe


def test_independent_columns_get_the_minimum_noise_level():
    data = np.random.default_rng(0).normal(size=(512, 2))
    assert make_diffusion_recipe(data, 8, 0).step.schedule.top == pytest.approx(10)
