"""The readers of arrays, series, tables, trajectories, images and data sets."""

import gzip
import io
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from ssfm_nb.data.alanine import BACKBONE, load_paper_backbone
from ssfm_nb.data.arrays import read_array, write_array
from ssfm_nb.data.image_sets import _read_cifar_batches, load_mnist
from ssfm_nb.data.images import read_images, tile_images, write_png
from ssfm_nb.data.mocap import load_mocap_walks
from ssfm_nb.data.molecules import align_frames
from ssfm_nb.data.patterns import detect_periods
from ssfm_nb.data.series import (
    RowIndex,
    TimeScaler,
    build_series,
    convert_times,
    sample_batch_randomness,
    sample_lag,
    select_held_out_rows,
)
from ssfm_nb.data.tables import read_table
from ssfm_nb.data.trajectories import import_mdtraj, read_molecule, write_trajectory


def test_arrays_round_trip_and_npz_needs_a_name():
    samples = np.random.default_rng(0).normal(size=(4, 2, 3)).astype(np.float32)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_array(directory / "a.NPY", samples)
        write_array(directory / "a.csv", samples)
        np.testing.assert_array_equal(read_array(directory / "a.NPY"), samples)
        np.testing.assert_array_equal(
            np.loadtxt(directory / "a.csv", np.float32, delimiter=",").reshape(4, 2, 3), samples
        )

        np.savez(directory / "two.npz", xyz=samples, labels=np.arange(4))
        with pytest.raises(ValueError, match="xyz, labels"):
            read_array(directory / "two.npz")
        assert read_array(directory / "two.npz", "xyz").shape == (4, 2, 3)


def test_alignment_removes_rotations_and_keeps_mirror_images():
    structure = np.random.default_rng(0).normal(size=(5, 3))
    frames = np.stack([structure, Rotation.from_rotvec([1.0, -2.0, 0.5]).apply(structure) + 4, structure * [1, 1, -1]])
    first, rotated, mirrored = align_frames(frames)
    np.testing.assert_allclose(rotated, first, atol=1e-12)

    best_rotation = Rotation.align_vectors(first, frames[2] - frames[2].mean(0))[0]
    np.testing.assert_allclose(mirrored, best_rotation.apply(frames[2] - frames[2].mean(0)), atol=1e-10)


def test_padded_and_ragged_series_agree():
    series = build_series(
        [np.array([0.0, 1.0, 3.0]), np.array([5.0, 5.5])], [np.array([1.0, np.nan, 2.0]), np.array([7.0, 4.0])]
    )
    padded = build_series(np.array([[0, 3, np.nan], [5, 5.5, np.nan]]), np.array([[1, 2, np.nan], [7, 4, np.nan]]))
    assert series.compute_fingerprint() == padded.compute_fingerprint()
    assert convert_times(np.datetime64("1970-01-02")) == 86_400


def test_unsorted_times_name_the_series_and_row():
    with pytest.raises(ValueError, match="series 0, row 2: time cannot run backwards"):
        build_series([0, 2, 1], [1, 1, 1])


def test_row_index_is_independent_of_the_time_unit():
    gaps = np.random.default_rng(0).uniform(0.5, 1.5, 1_000_000)
    row_indexes = []
    for start, unit in ((0.0, 1.0), (1.7e9, 86_400.0)):
        series = build_series(start + unit * np.cumsum(gaps), gaps)
        time_scaler = TimeScaler.from_series(series, None, default_horizon=64, is_time_dependent=False)
        row_indexes.append(RowIndex.from_series(series, time_scaler))
    np.testing.assert_allclose(row_indexes[0].compute_gap(-2, -1), gaps[-1] / np.median(gaps), rtol=1e-4)
    np.testing.assert_array_equal(row_indexes[0].time[:1000], row_indexes[1].time[:1000])
    assert 62.5 < row_indexes[0].compute_gap(0, row_indexes[0].last_in_horizon[0]) < 64.1


def test_batch_randomness_covers_all_rows_and_lags():
    row, u, noise = sample_batch_randomness(jax.random.key(0), 7, (1, 10_000), (10_000,))
    lags = sample_lag(u[0], 5)
    assert set(row.tolist()) == set(range(7))
    assert set(lags.tolist()) == {1, 2, 3, 4, 5}
    assert stats.kstest(noise, "norm").pvalue > 0.01


def test_whole_series_are_held_out_from_many():
    mask = select_held_out_rows(build_series(np.arange(3), np.ones((20, 3))), 0.1, seed=0).reshape(20, 3)
    assert mask.all(1).sum() == mask.any(1).sum() == 2


def test_period_spread_across_series_is_recovered():
    rng, t = np.random.default_rng(0), np.arange(2000.0)
    for log_period_std in (0.05, 0.0):
        phases = 2 * np.pi * (t[:200] / (60 * np.exp(rng.normal(0, log_period_std, (40, 1)))) + rng.random((40, 1)))
        series = build_series(t[:200], np.sin(phases) + rng.normal(0, 0.1, phases.shape))
        wave_cycles = detect_periods(series, sampling_interval=1.0, max_period=100)
        np.testing.assert_allclose(
            [np.log(wave_cycles.periods[0] / 60), wave_cycles.log_period_std], [0, log_period_std], atol=0.02
        )


def test_conflicting_rows_name_both_lines():
    clean_text = "series,date,temp,rain\nA,2024-01-13,1.5,0\nA,2024-01-14,,2\nB,2024-01-13,1200.25,4\n"

    def parse_table(text, **options):
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "a.csv").write_bytes(text.encode())
            return read_table(Path(directory, "a.csv"), **options)

    with pytest.raises(ValueError, match="line 5 repeats the time of line 2"):
        parse_table(clean_text + "A,2024-01-13,1.6,0\n")


def test_mocap_splits_are_returned_in_order():
    with tempfile.TemporaryDirectory() as directory, patch("pooch.retrieve", return_value=f"{directory}/walks.mat"):
        savemat(
            f"{directory}/walks.mat",
            {name: np.zeros((n, 300, 50)) for name, n in (("Xtest", 4), ("Xtr", 16), ("Xval", 3))},
        )
        sizes = [len(split) for split in load_mocap_walks(Path(directory))]
    assert sizes == [16, 3, 4]


def test_empty_selection_and_wrapped_array_are_rejected():
    md = import_mdtraj()
    rng = np.random.default_rng(0)
    chain = np.c_[0.13 * np.arange(12), 0.08 * (np.arange(12) % 2), np.zeros(12)] + rng.normal(0, 0.004, (50, 12, 3))
    box = np.array([[2.0, 0, 0], [0.6, 2.0, 0], [0.3, 0.5, 2.0]])
    wrapped = (chain + rng.uniform(0, 2, (50, 1, 3))) @ np.linalg.inv(box) % 1 @ box

    with tempfile.TemporaryDirectory() as directory:
        top = f"{directory}/chain.pdb"
        write_trajectory(top, chain[:1], "")
        simulated = md.Trajectory(wrapped, md.load_topology(top))
        simulated.unitcell_vectors = np.tile(box, (50, 1, 1))
        simulated.save(f"{directory}/run.trr")
        with pytest.raises(ValueError, match="holds no atoms"):
            read_molecule(f"{directory}/run.trr", top, select="name CA")
    with pytest.raises(ValueError, match="broken across a periodic box"):
        read_molecule(wrapped)


def test_paper_archive_is_checked_and_subsampled():
    xyz = np.random.default_rng(0).random((30, 22, 3), np.float32)
    with tempfile.TemporaryDirectory() as directory:
        write_trajectory(f"{directory}/a.pdb", xyz[:1], "")
        import_mdtraj().Trajectory(xyz, import_mdtraj().load_topology(f"{directory}/a.pdb")).save(f"{directory}/a.h5")
        with tarfile.open(f"{directory}/AImplicitUnconstrained.tgz", "w:gz") as archive:
            archive.add(f"{directory}/a.h5", "AImplicitUnconstrained/traj0.h5")
        with patch("pooch.core.stream_download", side_effect=OSError("fetching")), patch("pooch.core.get_logger"):
            with pytest.raises(OSError, match="fetching"):
                load_paper_backbone(Path(directory))
            with patch("pooch.core.hash_matches", return_value=True), patch("pooch.processors.get_logger"):
                frames = load_paper_backbone(Path(directory))
    np.testing.assert_array_equal(frames, xyz[::10, BACKBONE])


def test_one_image_saved_in_six_ways_reads_back_identically():
    pixels = np.random.default_rng(0).integers(0, 255, (6, 9), np.uint8)
    pixels[0] = 255
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        image = Image.fromarray(pixels)
        write_png(directory / "grey.png", pixels)
        image.convert("RGB").save(directory / "colour.PNG")
        image.convert("P").save(directory / "palette.png")
        Image.fromarray(pixels.astype(np.uint16) * 257).save(directory / "deep.png")
        is_opaque = pixels < 255
        Image.fromarray(np.dstack([pixels * is_opaque, 255 * is_opaque]).astype(np.uint8)).save(directory / "a.png")
        exif = Image.Exif()
        exif[0x0112] = 6  # orientation: rotate by 90° clockwise
        image.rotate(90, expand=True).save(directory / "rotated.png", exif=exif)
        (directory / "Thumbs.db").write_text("?")
        (directory / "._grey.png").write_text("?")
        np.testing.assert_array_equal(read_images(directory).pixels, [pixels] * 6)

        image.resize((18, 12)).save(directory / "large.jpg")
        with pytest.raises(ValueError, match=r"large\.jpg is 18 x 12"):
            read_images(directory)
        assert read_images(directory, size=4).pixels.shape == (7, 4, 4)

    np.testing.assert_array_equal(read_images(pixels[None] / 127.5 - 1).pixels[0], pixels)
    np.testing.assert_array_equal(tile_images(np.stack([0 * pixels, 0 * pixels, pixels]))[7:, :9], pixels)


def test_damaged_mnist_file_is_rejected():
    with tempfile.TemporaryDirectory() as directory, pytest.raises(ValueError, match="not MNIST's file"):
        Path(directory, "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(1000))[:-5])
        load_mnist(Path(directory), train=False)


def test_cifar_record_is_a_label_and_three_planes():
    record = bytes([7, *[200] * 32, *[10] * 992, *[20] * 1024, *[30] * 1024])
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "cifar-10-binary.tar.gz")
        with tarfile.open(file, "w:gz") as archive:
            member = tarfile.TarInfo("cifar-10-batches-bin/test_batch.bin")
            member.size = len(record)
            archive.addfile(member, io.BytesIO(record))
        pixels, labels = _read_cifar_batches(file, ["test_batch"])[:2]
    assert labels == [7] and pixels[0, :2, 5].tolist() == [[200, 20, 30], [10, 20, 30]]
