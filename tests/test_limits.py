"""Input over each documented limit raises an error that names it, in a process with too little memory to load it."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the cap is not enforced")
def test_every_limit_is_enforced_under_a_memory_cap():
    result = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def make_broadcast_array(*shape, dtype=float):
    "Return an array that takes no memory until it is copied."
    return np.broadcast_to(np.ones((), dtype), shape)


def check_limits(directory):
    import jax
    import jax.numpy as jnp
    from conftest import load_saved_model
    from PIL import Image

    import ssfm_nb as sf
    from ssfm_nb.cli import fit_samples_file

    def write_sparse_array(*shape, dtype=float):
        file = directory / "sparse.npy"
        np.lib.format.open_memmap(file, "w+", dtype, shape)
        return file

    def make_sde(sde_class, d, noise):
        return sde_class(lambda t, x: -x, noise, lambda key: jnp.zeros(d))

    key = jax.random.key(0)
    flow, nsf, forecaster = map(load_saved_model, ("sde-default", "transitions-default", "series-default"))
    Image.new("1", (20_000, 20_000)).save(directory / "wide.png")
    with (directory / "big.csv").open("wb") as stream:
        stream.truncate(2**34)
    cases = [
        ("256", lambda: sf.fit_sde(make_sde(sf.AdditiveSDE, 10**9, lambda t: 1.0))),
        ("1,024", lambda: sf.fit_sde(make_sde(sf.SDE, 200, lambda t, x: jnp.outer(x, x)))),
        ("64", lambda: sf.fit_sde(sf.double_well(), 10**9)),
        ("4,194,304", lambda: flow.solve([500, 0], flow.path(key), 10**10)),
        ("16,384", lambda: sf.fit_samples(make_broadcast_array(10**5, 10**5))),
        ("16,384", lambda: fit_samples_file(write_sparse_array(10**4, 10**5), directory / "run")),
        ("2,000 atoms", lambda: sf.fit_molecule(make_broadcast_array(10**5, 10**5, 3))),
        ("2,000 atoms", lambda: sf.fit_molecule(write_sparse_array(10**4, 10**5, 3))),
        ("limit of 256", lambda: sf.fit_images(write_sparse_array(1000, 4000, 4000, dtype=np.uint8))),
        ("8 GB", lambda: sf.fit_images(make_broadcast_array(10**6, 256, 256, dtype=np.uint8))),
        ("exceeds limit", lambda: sf.fit_images(directory, size=16)),
        ("100,000,000", lambda: sf.fit_series(np.arange(10**5), make_broadcast_array(10**4, 10**5, 1))),
        (
            "100,000,000",
            lambda: sf.fit_transitions([make_broadcast_array(10**8)] * 9, [make_broadcast_array(10**8, 2)] * 9),
        ),
        ("262,144", lambda: sf.fit_series(np.arange(1000), make_broadcast_array(1000, 4000, 4000))),
        ("1,024", lambda: sf.fit_series(np.arange(100), make_broadcast_array(100, 5000))),
        ("256", lambda: sf.fit_transitions(np.arange(100), make_broadcast_array(100, 5000))),
        ("4,096 times", lambda: nsf.sample(key, [100, 50], 0, 1e15)),
        ("536,870,912", lambda: forecaster.forecast(key, [0], [[20, 1e6]], np.arange(1000), n=10**7)),
        ("1,073,741,824", lambda: sf.read_table(directory / "big.csv")),
    ]
    used_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + 2**30,) * 2)
    for expected_message, call in cases:
        with pytest.raises(ValueError, match=expected_message):
            call()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_limits(Path(temporary_directory))
