"""The loop under faults."""

import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import toy_run
from flax import nnx
from toy_run import train_toy_model

import ssfm_nb as sf
from ssfm_nb.training import loop
from ssfm_nb.training.optimizer import OptimizerConfig


def list_checkpoints(output_directory):
    return sorted(
        (path for path in output_directory.glob("checkpoints/*") if path.name.isdigit()),
        key=lambda path: int(path.name),
    )


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_run_resumes_exactly(signal_number, tmp_path):
    update_count = 50_001
    with subprocess.Popen(
        [sys.executable, toy_run.__file__, tmp_path, str(update_count)], stderr=subprocess.DEVNULL
    ) as child:
        while not list_checkpoints(tmp_path) and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal_number)
    assert 0 < int(list_checkpoints(tmp_path)[-1].name) < update_count
    resumed = train_toy_model(updates=update_count, out=tmp_path)
    assert resumed["history"]["update"][-1] == update_count
    np.testing.assert_array_equal(resumed["w"], train_toy_model(updates=update_count)["w"])


def test_sigterm_writes_a_checkpoint_before_exit(tmp_path):
    script = "import sys, toy_run; toy_run.loop.CHECKPOINT_SECONDS = 1e9; "
    script += "toy_run.train_toy_model(out=sys.argv[1], updates=10**9, progress=True)"
    options = {"cwd": Path(toy_run.__file__).parent, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **options) as child:
        assert any(b"training" in line for line in child.stderr)
        child.terminate()
        child.communicate()
    assert child.returncode == -signal.SIGTERM and len(list_checkpoints(tmp_path)) == 1


def test_result_is_the_ema_of_the_weights():
    """Adam moves a weight whose gradient is constant by the learning rate, so its path is known."""
    optimizer = OptimizerConfig("adam", 0.1, warmup_steps=1, ema_decay=0.9)
    weight = expected = 0.0
    for update in range(128):
        weight -= 0.1 * (0.01 + 0.99 * np.cos(np.pi * update / 256) ** 2)
        expected += (weight - expected) * (1 - min(0.9, (update + 1) / (update + 10)))
    task = loop.TrainingTask({"w": nnx.Param(jnp.zeros(1))}, None, optimizer, 128, lambda model, _: model["w"][...])
    result = loop.Run(loss_fn=lambda model, *_: model["w"][0]).train(task)
    assert result[0] == pytest.approx(expected, abs=1e-3) and expected - weight > 0.02


def test_corrupt_latest_checkpoint_falls_back_to_the_previous_one(tmp_path):
    train_toy_model(updates=50, out=tmp_path)
    expected = train_toy_model(updates=90, out=tmp_path)
    for file in list_checkpoints(tmp_path)[-1].rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:10])
    with pytest.warns(UserWarning, match="resuming from update 50"):
        np.testing.assert_array_equal(train_toy_model(updates=90, out=tmp_path)["w"], expected["w"])


@pytest.mark.parametrize(
    "fault", [lambda w: jnp.nan, lambda w: 1e9, lambda w: 0 * jnp.sqrt(w - w)], ids=["NaN", "huge", "NaN gradient"]
)
def test_divergence_leaves_the_checkpoint_intact(fault, tmp_path):
    before_divergence = train_toy_model(updates=64, out=tmp_path)
    with pytest.raises(sf.Diverged, match="after update 64") as exc_info:
        train_toy_model(
            lambda model, *args: toy_run.compute_loss(model, *args) + fault(model["w"][0, 0]), updates=200, out=tmp_path
        )
    np.testing.assert_array_equal(exc_info.value.model["w"], before_divergence["w"])
    np.testing.assert_array_equal(train_toy_model(updates=64, out=tmp_path)["w"], before_divergence["w"])


def test_minutes_count_from_the_call_and_across_resumes(tmp_path, monkeypatch):
    class FakeTime:
        monotonic = itertools.count().__next__

    monkeypatch.setattr(loop, "time", FakeTime)
    history = train_toy_model(minutes=1, out=tmp_path)["history"]
    assert 55 <= history["seconds"][-1] <= 62
    np.testing.assert_array_equal(train_toy_model(minutes=1, out=tmp_path)["history"]["update"], history["update"])
    assert 115 <= train_toy_model(minutes=2, out=tmp_path)["history"]["seconds"][-1] <= 122


def test_weights_depend_on_the_seed_and_not_on_the_progress_bar(capsys):
    silent_weights = train_toy_model()["w"]
    assert not capsys.readouterr().err
    np.testing.assert_array_equal(train_toy_model(progress=True)["w"], silent_weights)
    assert "training" in capsys.readouterr().err
    assert not np.array_equal(train_toy_model(seed=1)["w"], silent_weights)


def test_training_does_not_overwrite_a_saved_model(flow, tmp_path):
    sf.save(flow, tmp_path)
    with pytest.raises(ValueError, match="different run or a saved model"):
        train_toy_model(out=tmp_path)
    assert sf.load(tmp_path).n_coeffs == flow.n_coeffs
