"""Each kind of model under faults, float64 and repeated calls; and corrupt downloads."""

import functools
import gzip
import hashlib
import http.server
import io
import resource
import signal
import subprocess
import sys
import tarfile
import threading

import jax
import numpy as np
import pytest
import toy_run
from conftest import SAVED_DIRECTORY
from problems import FITS, compute_outputs, make_meter_series

import ssfm_nb as sf
from ssfm_nb.data import alanine, image_sets
from ssfm_nb.serialization.format import write_model
from ssfm_nb.training import loop
from ssfm_nb.training.checkpoints import Checkpoints

KEY = jax.random.key(0)


KILL_SCRIPT = """
import os, pathlib, signal, sys
from problems import FITS
from ssfm_nb.training import checkpoints, loop

def save_then_arm_kill(*args):  # the first save completes, and the second is killed before its directory is renamed
    save_state(*args)
    os.rename = pathlib.Path.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

loop.choose_block_size, loop.CHECKPOINT_SECONDS = lambda model: 8, 0
save_state = checkpoints.Checkpoints.save_state
checkpoints.Checkpoints.save_state = save_then_arm_kill
FITS[sys.argv[1]](updates=40, recipe="default", progress=False, out=sys.argv[2])
"""


def list_checkpoint_updates(directory):
    return sorted(int(path.name) for path in directory.glob("checkpoints/*") if path.name.isdigit())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # orbax's writers, on the full disk
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sde", "samples", "transitions", "series"])
def test_run_resumes_after_each_fault_to_the_same_model(kind, tmp_path, monkeypatch):
    fit = functools.partial(FITS[kind], updates=40, recipe="default", progress=False)
    monkeypatch.setattr(loop, "choose_block_size", lambda model: 8)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 1e9)  # so that the checkpoints do not depend on the machine

    # SIGINT arrives as the second block starts.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            loop,
            "broadcast_from_host0",
            lambda value: (type(value) is tuple and signal.raise_signal(signal.SIGINT)) or value,
        )
        fit(out=tmp_path)
    signal.signal(signal.SIGINT, previous_handler)
    assert list_checkpoint_updates(tmp_path) == [16]

    result = subprocess.run(
        [sys.executable, "-c", KILL_SCRIPT, kind, tmp_path], cwd=SAVED_DIRECTORY.parent, capture_output=True
    )
    assert result.returncode == -signal.SIGKILL and list_checkpoint_updates(tmp_path) == [16, 24], (
        result.stderr.decode()
    )

    with Checkpoints(tmp_path), pytest.raises(ValueError, match="another run is using"):
        fit(out=tmp_path)

    # One bit of the newest checkpoint flips, and then the disk fills as the next is written.
    largest_file = max((tmp_path / "checkpoints" / "24").rglob("*"), key=lambda file: file.stat().st_size)
    content = bytearray(largest_file.read_bytes())
    content[len(content) // 2] ^= 1
    largest_file.write_bytes(content)
    with (
        monkeypatch.context() as patch,
        pytest.warns(UserWarning, match="from update 16"),
        pytest.raises(OSError, match="too large"),
    ):
        patch.setattr(Checkpoints, "save_state", limit_file_size(Checkpoints.save_state))
        fit(out=tmp_path)
    assert list_checkpoint_updates(tmp_path) == [16]

    np.testing.assert_array_equal(compute_outputs(fit(out=tmp_path)), compute_outputs(fit()))


def limit_file_size(function):
    def call_with_limit(*args):
        previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, previous_limits[1]))
        try:
            return function(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)

    return call_with_limit


def test_full_disk_preserves_the_finished_model(tmp_path):
    toy_run.train_toy_model(updates=50, out=tmp_path)
    manifest = (tmp_path / "model.json").read_bytes()
    limit_script = (
        "import resource, runpy, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); del sys.argv[0]; "
    )
    script = limit_script + "runpy.run_path(sys.argv[0], run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", script, toy_run.__file__, tmp_path, "90"], capture_output=True)
    assert result.returncode == 1 and b"too large" in result.stderr
    assert (tmp_path / "model.json").read_bytes() == manifest


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["samples", "transitions", "series", "images", "family"])
def test_float64_trains_and_loads(kind, tmp_path):
    with jax.enable_x64():
        model = FITS[kind](updates=2, recipe="default", progress=False, out=tmp_path)
        outputs = compute_outputs(model)
        np.testing.assert_array_equal(compute_outputs(sf.load(tmp_path)), outputs)
    assert np.isfinite(outputs).all()


def test_new_sample_counts_and_lengths_do_not_recompile(flow, generator, nsf, forecaster, caplog):
    image_generator = sf.load(SAVED_DIRECTORY / "v1" / "images-default")
    times, values = make_meter_series(400)

    def call_models(n):
        flow.sample(KEY, np.tile([503.0, 0.0], (n, 1)))
        generator.sample(KEY, n)
        image_generator.sample(KEY, n)
        nsf.sample(KEY, np.tile([100.0, 52.0], (n, 1)), 0, 3600 + n)
        forecaster.forecast(KEY, times[: 5 * n], values[: 5 * n], times[5 * n : 5 * n + 3], n=n)

    call_models(40)
    with jax.log_compiles():
        for n in (40, 41, 47, 60):
            call_models(n)
    assert [record.message[:80] for record in caplog.records if record.message.startswith("Compiling")] == []


def test_loading_never_unpickles(tmp_path):
    write_model(np.array([subprocess.Popen], object), tmp_path)
    with pytest.raises(ValueError, match="allow_pickle"):
        sf.load(tmp_path)


@pytest.fixture
def file_server(tmp_path):
    directory = tmp_path / "served"
    directory.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def make_archive(members):
    "Return a .tar.gz of `members`, each of which is a file's bytes or the target of a symbolic link."
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_download_is_read_only_if_its_checksum_matches(file_server, tmp_path, monkeypatch):
    directory, url = file_server
    name = "cifar-10-batches-bin/test_batch.bin"
    valid_archive = make_archive({name: bytes([3]) * 3073, "../outside": b"!"})
    monkeypatch.setattr(image_sets, "_CIFAR", (url + "a", hashlib.sha256(valid_archive).hexdigest()))
    for invalid_archive in (valid_archive[:-20], make_archive({name: bytes([4]) * 3073})):
        (directory / "a").write_bytes(invalid_archive)
        with pytest.raises(ValueError, match="does not match"):
            image_sets.load_cifar10(tmp_path / "data", train=False)
    (directory / "a").write_bytes(valid_archive)
    assert image_sets.load_cifar10(tmp_path / "data", train=False).labels == [3]
    assert not list(tmp_path.rglob("outside"))

    monkeypatch.setattr(image_sets, "_MNIST_URL", url)
    (directory / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(7_840_016)))
    with pytest.raises(ValueError, match="not MNIST's file"):
        image_sets.load_mnist(tmp_path / "data", train=False)


def test_archive_cannot_link_outside_its_directory(file_server, tmp_path, monkeypatch):
    directory, url = file_server
    invalid_archive = make_archive({"AImplicitUnconstrained/traj0.h5": "../../../outside.h5"})
    (directory / "a").write_bytes(invalid_archive)
    monkeypatch.setattr(alanine, "_PAPER", (url + "a", hashlib.sha256(invalid_archive).hexdigest()))
    with pytest.raises(tarfile.LinkOutsideDestinationError):
        alanine.load_paper_backbone(tmp_path / "data")
