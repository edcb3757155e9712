"""The image recipes pair each training example with the class of its image."""

import jax
import numpy as np
import pytest

from ssfm_nb.base.normalizer import Normalizer
from ssfm_nb.tasks.image_recipe import ClassConditions, ImageRows, make_image_recipe, make_paper_image_recipe


@pytest.mark.parametrize("make_recipe", [make_image_recipe, make_paper_image_recipe])
def test_each_example_has_the_class_of_its_image(make_recipe):
    # The class sets the pixel value, so the mean of a state late in the diffusion identifies it.
    labels = np.arange(40) % 4
    images = np.broadcast_to(np.uint8(80 * labels)[:, None, None, None], (40, 6, 6, 1))
    normalizer = Normalizer(np.zeros((6, 6, 1)), np.array(80.0))
    data = jax.device_put(ImageRows(images, normalizer, ClassConditions(labels, 4)))
    recipe = make_recipe(data, 3, 0, width=16, batch_size=8)
    examples = jax.jit(recipe.source.sample_matching_batch, static_argnums=1)(jax.random.key(0), 128, recipe.step)
    is_late = examples.s > 0.9
    classes = examples.condition[is_late, 0].argmax(1)
    assert set(classes.tolist()) == {0, 1, 2, 3}
    np.testing.assert_array_equal(examples.y[is_late, 0].mean(1).round(), classes)
