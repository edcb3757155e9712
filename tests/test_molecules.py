"""Trajectory input and output, on a synthetic peptide backbone."""

import sys

import jax
import mdtraj as md
import numpy as np
import pytest
from conftest import SAVED_DIRECTORY
from hypothesis import given, settings, strategies as st
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import ssfm_nb as sf
from ssfm_nb.data.alanine import make_synthetic_chain
from ssfm_nb.data.molecules import align_frames
from ssfm_nb.data.trajectories import read_molecule, write_trajectory
from ssfm_nb.metrics.molecules import compute_dihedrals

CHAIN = make_synthetic_chain(40, 12)


def make_peptide(frames=CHAIN):
    """Return a trajectory of glycines' N, CA and C atoms at `frames`, followed by one distant water."""
    topology = md.Topology()
    chain = topology.add_chain()
    for k in range(frames.shape[1] // 3):
        residue = topology.add_residue("GLY", chain, k + 1)
        for name in ("N", "CA", "C"):
            topology.add_atom(name, md.element.get_by_symbol(name[0]), residue)
    topology.create_standard_bonds()
    topology.add_atom("O", md.element.oxygen, topology.add_residue("HOH", topology.add_chain()))
    frames = np.concatenate([frames, np.full((len(frames), 1, 3), 9.0)], 1)
    return md.Trajectory(frames, topology)


@pytest.fixture
def topology_file(tmp_path):
    file = tmp_path / "top.pdb"
    make_peptide()[0].save(str(file))
    return file


@pytest.mark.parametrize("suffix", ["dcd", "xtc", "h5", "pdb", "DCD"])
def test_every_format_gives_the_same_frames(suffix, topology_file, tmp_path):
    file = tmp_path / f"run.{suffix.lower()}"
    make_peptide().save(str(file))
    file = file.rename(file.with_suffix(f".{suffix}"))
    molecule = read_molecule([file, file], None if suffix in ("h5", "pdb") else topology_file)
    np.testing.assert_allclose(molecule.frames, np.r_[CHAIN, CHAIN], atol=6e-4)
    dihedrals = compute_dihedrals(molecule.frames[:40, molecule.torsions])[..., 0]
    np.testing.assert_allclose(dihedrals[..., 0], md.compute_phi(make_peptide())[1][:, :2], atol=0.05)
    np.testing.assert_allclose(dihedrals[..., 1], md.compute_psi(make_peptide())[1][:, 1:], atol=0.05)


def test_selection_keeps_its_atom_names_in_a_pdb_round_trip(topology_file, tmp_path):
    molecule = read_molecule(10 * make_peptide().xyz, topology_file, "name CA")
    write_trajectory(tmp_path / "new.pdb", molecule.unit * molecule.frames, molecule.pdb)
    reloaded = md.load(str(tmp_path / "new.pdb"))
    assert [str(atom) for atom in reloaded.topology.atoms] == [f"GLY{k}-CA" for k in range(1, 5)]
    np.testing.assert_allclose(reloaded.xyz, CHAIN[:, 1::3], atol=1e-4)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), box_length=st.floats(1.5, 5), select=st.sampled_from([None, "name CA"]))
def test_periodic_wrapping_changes_no_distance(seed, box_length, select):
    rng = np.random.default_rng(seed)
    transformed_frames = CHAIN @ Rotation.random(40, rng).as_matrix() + rng.uniform(0, box_length, (40, 1, 3))
    wrapped = make_peptide(transformed_frames % box_length)
    wrapped.unitcell_vectors = np.tile(box_length * np.eye(3), (40, 1, 1))
    frames = read_molecule(wrapped, select=select).frames
    expected = CHAIN[:, 1::3] if select else CHAIN
    np.testing.assert_allclose(list(map(pdist, frames)), list(map(pdist, expected)), atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), z_scale=st.sampled_from([1, 1e-3]))
def test_alignment_never_reflects(seed, z_scale):
    frames = np.random.default_rng(seed).normal(size=(20, 4, 3)) * [1, 1, z_scale]
    np.testing.assert_allclose(compute_dihedrals(align_frames(frames)), compute_dihedrals(frames), atol=1e-6)


@pytest.mark.parametrize("suffix", ["pdb", "xtc", "npy"])
def test_samples_keep_the_units_of_the_input_array(suffix, tmp_path):
    generator = sf.load(SAVED_DIRECTORY / "v1" / "molecule-default")
    file = tmp_path / f"new.{suffix}"
    frames = generator.sample(jax.random.key(0), 300)
    generator.write(file, frames)
    generator.write(tmp_path / "top.pdb", frames[:1])
    frames_in_nm = np.load(file) / 10 if suffix == "npy" else md.load(str(file), top=str(tmp_path / "top.pdb")).xyz
    np.testing.assert_allclose(np.mean(list(map(pdist, frames_in_nm)), 0), pdist(CHAIN[:, :5].mean(0)), rtol=0.05)
    with pytest.raises(FileExistsError):
        generator.write(file, frames)


def test_invalid_files_raise_descriptive_error(topology_file, tmp_path):
    trajectory, short_topology, shuffled, corrupt = (
        tmp_path / name for name in ("run.xtc", "short.pdb", "shuffled.dcd", "corrupt.dcd")
    )
    make_peptide().save(str(trajectory))
    make_peptide(CHAIN[:, :9])[0].save(str(short_topology))
    make_peptide(CHAIN[:, np.arange(12) * 5 % 12]).save(str(shuffled))
    corrupt.write_text("mine")
    for args, expected_message in [
        ((trajectory,), "name a topology"),
        ((trajectory, short_topology), "does not match"),
        ((topology_file, short_topology), "does not match"),
        ((shuffled, topology_file), "does not match"),
        ((CHAIN, short_topology), "does not match"),
        ((trajectory, topology_file, "name CB"), "holds no atoms"),
        ((trajectory, topology_file, "the (ring"), "not in MDTraj's language"),
        ((trajectory, topology_file, "all"), "several molecules"),
        ((topology_file,), "at least 20 frames"),
        ((corrupt, topology_file), "damaged"),
        ((tmp_path / "absent.dcd", topology_file), "no file"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=expected_message):
            sf.fit_molecule(*args, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("frames", "expected_message"),
    [
        (np.where(np.arange(40)[:, None, None] == 7, np.nan, CHAIN), "NaN.* frame 7"),
        (CHAIN.reshape(40, 36), "shape"),
        (np.broadcast_to(0.0, (10**6, 10**5, 3)), "2,000 atoms"),
        ((CHAIN + 2.9) % 3, "periodic box"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_frames_raise_descriptive_error(frames, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sf.fit_molecule(frames)


def test_only_files_require_mdtraj(topology_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "mdtraj", None)
    assert read_molecule(CHAIN).unit == 1
    with pytest.raises(ImportError, match=r"ssfm_nb\[molecules\]"):
        sf.fit_molecule(topology_file)


def test_stored_topology_contains_no_training_frame(tmp_path):
    (tmp_path / "top.pdb").write_text(read_molecule(make_peptide()).pdb)
    stored_distances = pdist(md.load(str(tmp_path / "top.pdb")).xyz[0])
    assert min(abs(stored_distances - pdist(frame)).max() for frame in CHAIN) > 0.01
