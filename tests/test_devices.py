"""Every kind of model trains to the same weights on four devices, and in two processes, as on one device."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
import toy_run
from problems import FITS

import ssfm_nb as sf

SCRIPT = """
import sys, jax
kind, out, *job = sys.argv[1:]
if job:
    jax.distributed.initialize(job[0], 2, int(job[1]), coordinator_bind_address=job[0])
assert jax.device_count() == 4
if kind == "toy":
    import toy_run
    toy_run.train_toy_model(updates=40, out=out)
    print(*toy_run.train_toy_model(updates=80, out=out)["w"].ravel().tolist())
else:
    from problems import FITS
    FITS[kind](updates=3, recipe="default", progress=False, out=out)
"""


def start_process(device_count, *args):
    # Two CPU processes can hang if one of them takes its program from the compilation cache.
    env = os.environ | {
        "JAX_NUM_CPU_DEVICES": str(device_count),
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
    }
    command = [sys.executable, "-c", SCRIPT, *map(str, args)]
    return subprocess.Popen(command, env=env, cwd=os.path.dirname(__file__), stdout=subprocess.PIPE, text=True)


def launch_job(process_count, kind, out):
    if process_count == 1:
        return [start_process(4, kind, out)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    return [start_process(2, kind, out, address, rank) for rank in range(2)]


def wait_for_outputs(children):
    try:
        outputs = [child.communicate(timeout=600)[0] for child in children]
    finally:
        for child in children:
            child.kill()
    assert not any(child.returncode for child in children)
    return outputs


def flatten_weights(model):
    net = model.flow.step.net if isinstance(model, sf.Generator) else model
    leaves = jax.tree.leaves(getattr(net, "kernel", getattr(net, "model", net)))
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "process_count"), [("images", 2), ("transitions", 1), ("series", 1)])
def test_distributed_training_matches_one_device(kind, process_count, tmp_path):
    children = launch_job(process_count, kind, tmp_path)
    expected = FITS[kind](updates=3, recipe="default", progress=False)
    wait_for_outputs(children)
    distributed = sf.load(tmp_path)
    np.testing.assert_allclose(distributed.report.history["loss"], expected.report.history["loss"], rtol=1e-4)
    np.testing.assert_allclose(flatten_weights(distributed), flatten_weights(expected), atol=2e-5)


@pytest.mark.slow
def test_two_process_run_resumes_on_two_processes_and_on_one_device(tmp_path):
    outputs = wait_for_outputs(launch_job(2, "toy", tmp_path / "many"))
    toy_run.train_toy_model(updates=40, out=tmp_path / "one")
    expected = toy_run.train_toy_model(updates=80, out=tmp_path / "one")["w"].ravel()
    for output in outputs:
        np.testing.assert_allclose(np.array(output.splitlines()[-1].split(), float), expected, atol=1e-4)
    distributed_weights, single_device_weights = (
        toy_run.train_toy_model(updates=120, out=tmp_path / name)["w"] for name in ("many", "one")
    )
    np.testing.assert_allclose(distributed_weights, single_device_weights, atol=1e-4)
