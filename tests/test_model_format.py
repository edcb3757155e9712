"""The saved-model format rejects damage, and its migration preserves the network."""

import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

from ssfm_nb.nets.mlp import MLP
from ssfm_nb.serialization.format import Record, build_object, read_records, write_model
from ssfm_nb.serialization.migrations import _convert_family_weight


def test_flipped_bit_in_the_arrays_is_detected():
    network = jax.tree.map(lambda weight: weight + 1, MLP((2, 1, 2), width=8, depth=2, seed=0))

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_model({"network": network, "shape": (5, 3)}, directory)
        (file,) = directory.glob("*.npz")
        content = bytearray(file.read_bytes())
        content[100] ^= 1
        file.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            read_records(directory)


def test_unknown_tag_is_rejected():
    with pytest.raises(ValueError, match="does not know"):
        build_object(Record("os.system", {}))


def test_converted_family_weights_give_the_same_outputs():
    rng, (d, p, w) = np.random.default_rng(0), (2, 3, 2)
    first, last = rng.normal(size=(2 * (d + p) + 4, 8)), rng.normal(size=(8, (d + p) * (1 + w)))
    y, linear_end, args, z = (rng.normal(size=size) for size in (d, d, p, 4))
    old_F, old_G = np.split(np.sin(np.r_[y, args, linear_end, args, z] @ first) @ last, [d + p])

    first, last = (
        _convert_family_weight("first.kernel", first, d, p, w),
        _convert_family_weight("last.kernel", last, d, p, w),
    )
    outputs = np.sin(np.r_[y, linear_end, z, args] @ first) @ last
    np.testing.assert_allclose(outputs, np.r_[old_F[:d], old_G.reshape(-1, w)[:d].ravel()])
