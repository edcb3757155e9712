"""Settings that shorten compilation, and small models that are trained once a session, by the code under test."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from filelock import FileLock

import ssfm_nb as sf

SAVED_DIRECTORY = Path(__file__).parent / "saved"

# Most of the tests' time is compilation, and many compile the same programs. JAX reads these when it is imported.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that its release does not have
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1")


def pytest_configure(config):
    "Give each worker its own cores, so that XLA's threads do not wait for those of another worker."
    if sys.platform == "linux" and hasattr(config, "workerinput"):
        cores = sorted(os.sched_getaffinity(0))
        worker_index, worker_count = int(config.workerinput["workerid"][2:]), config.workerinput["workercount"]
        os.sched_setaffinity(0, cores[worker_index::worker_count] or cores)


def load_saved_model(name):
    "Load the model `name` that release 0.1.0 saved."
    return sf.load(SAVED_DIRECTORY / "v1" / name)


@pytest.fixture(scope="session")
def get_trained_directory(tmp_path_factory, worker_id):
    "A function from a key of `problems.FITS` to the directory of its finished run, which all workers share."
    from problems import FITS

    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def get_directory(kind):
        with FileLock(root / f"{kind}.lock"):
            if not (root / kind / "model.json").exists():
                FITS[kind](updates=1500, recipe="default", progress=False, out=root / kind)
        return root / kind

    return get_directory


@pytest.fixture(scope="session")
def flow(get_trained_directory):
    return sf.load(get_trained_directory("sde"))


@pytest.fixture(scope="session")
def family(get_trained_directory):
    return sf.load(get_trained_directory("family"))


@pytest.fixture(scope="session")
def generator(get_trained_directory):
    return sf.load(get_trained_directory("samples"))


@pytest.fixture(scope="session")
def nsf(get_trained_directory):
    return sf.load(get_trained_directory("transitions"))


@pytest.fixture(scope="session")
def forecaster(get_trained_directory):
    return sf.load(get_trained_directory("series"))
