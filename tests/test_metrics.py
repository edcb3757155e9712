"""The metrics agree with closed forms and with SciPy."""

import numpy as np
import pytest
import torch
from scipy import linalg
from scipy.spatial.distance import cdist

from ssfm_nb.metrics.fid import FID
from ssfm_nb.metrics.frechet import compute_frechet_distance
from ssfm_nb.metrics.molecules import (
    GeometryStatistics,
    compute_dihedrals,
    compute_js_divergence,
    compute_nearest_distances,
    compute_pmf_error,
    score_backbone,
)


def test_pmf_error_and_js_divergence_match_closed_forms():
    balanced, unbalanced = np.array([[1.0, 1.0], [-1.0, -1.0]]), np.array([[1.0, 1.0]] * 3 + [[-1.0, -1.0]])
    np.testing.assert_allclose(
        compute_pmf_error(balanced, unbalanced), 5 / 8 * np.log(2 / 3) ** 2 + 3 / 8 * np.log(2) ** 2
    )
    np.testing.assert_allclose(compute_js_divergence(balanced, balanced + 0.5), np.log(2))


def test_score_backbone_counts_mirrored_frames():
    rng = np.random.default_rng(0)
    left_helix = np.c_[np.cos(1.5 * np.arange(5)), np.sin(1.5 * np.arange(5)), -0.6 * np.arange(5)]
    frames = left_helix + rng.normal(0, 0.02, (999, 5, 3))
    scores = score_backbone(frames, np.r_[frames, frames, frames, -frames])
    np.testing.assert_allclose([scores["mirrored, %"], scores["φ > 0, %"], scores["bond spread"]], [25, 25, 1])


def test_geometry_statistics_of_a_helix():
    rng = np.random.default_rng(0)
    helix = np.c_[np.cos(1.5 * np.arange(5)), np.sin(1.5 * np.arange(5)), 0.6 * np.arange(5)]
    statistics = GeometryStatistics.from_frames(
        helix + rng.normal(0, 0.02, (20_000, 5, 3)), np.c_[np.arange(4), np.arange(1, 5)]
    )
    assert statistics.torsions.tolist() == [[[0, 1, 2, 3], [1, 2, 3, 4]]]
    np.testing.assert_allclose(statistics.counts["bond"][20:28].sum(), 0.683, atol=0.01)
    peak = np.unravel_index(statistics.counts["torsions"].argmax(), (62, 62))
    np.testing.assert_allclose((np.array(peak) + 0.5) * 2 * np.pi / 62 - np.pi, compute_dihedrals(helix), atol=0.1)


def test_nearest_distances_match_cdist():
    rng = np.random.default_rng(0)
    diatomics = rng.normal(size=(2, 50, 2, 3))
    lengths = np.linalg.norm(diatomics[:, :, 0] - diatomics[:, :, 1], axis=-1, keepdims=True)
    np.testing.assert_allclose(compute_nearest_distances(*diatomics), cdist(*lengths).min(0))


def test_frechet_distance_matches_the_matrix_square_root_formula():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4)), 1 + rng.exponential(size=(300, 4))
    covariance_a, covariance_b = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(
        covariance_a + covariance_b - 2 * linalg.sqrtm(covariance_a @ covariance_b)
    )
    np.testing.assert_allclose(
        [compute_frechet_distance(a, b), compute_frechet_distance(a, a), compute_frechet_distance(a[:3], a[:3] + 1)],
        [expected, 0, 4],
        atol=1e-8,
    )


def test_fid_rejects_invalid_images_and_keeps_its_statistics():
    class QuadrantMeans(torch.nn.Module):
        def forward(self, images):
            return torch.nn.functional.adaptive_avg_pool2d(images.double(), 2).flatten(1)

    rng = np.random.default_rng(0)
    real, held_out, dark = (rng.integers(0, high, (300, 8, 8, 3), np.uint8) for high in (256, 256, 200))
    fid = FID(real, held_out, QuadrantMeans())
    score = fid(dark[i : i + 100] for i in (0, 100, 200))
    for invalid_images, expected_message in (
        (dark / 255, "pixel range"),
        (dark // 128, "from 0 to 1"),
        (dark[:, :4], "cannot be scored"),
    ):
        with pytest.raises(ValueError, match=expected_message):
            fid(invalid_images)
    np.testing.assert_allclose(fid(dark).value, score.value)
