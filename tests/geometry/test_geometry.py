import cv2
import numpy as np
import pytest
from factories import random_transform, seeds
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from handcast import HandcastError
from handcast import geometry as g


@given(seeds)
def test_inverse_matches_numpy(seed):
    T = random_transform(np.random.default_rng(seed), 2, 3)
    assert_allclose(g.invert(T), np.linalg.inv(T), atol=1e-10)


@given(seeds)
def test_transforms_compose(seed):
    rng = np.random.default_rng(seed)
    (A, B), points = random_transform(rng, 2), rng.normal(size=(5, 3))
    assert_allclose(g.transform_points(A @ B, points), g.transform_points(A, g.transform_points(B, points)))


def test_scale_mirror_transpose_and_nan_are_not_rigid():
    T = random_transform(np.random.default_rng(0))
    faulty = [T @ np.diag([2, 2, 2, 1]), T @ np.diag([-1, 1, 1, 1]), T.T, T * np.nan]
    assert g.is_rigid(np.stack([T, *faulty])).tolist() == [True, False, False, False, False]


@given(seeds)
def test_similarity_is_recovered_and_weights_mask(seed):
    rng = np.random.default_rng(seed)
    T, source = random_transform(rng) @ np.diag([1.7, 1.7, 1.7, 1]), rng.normal(size=(12, 3))
    target = g.transform_points(T, source)
    target[:2] = 99
    assert_allclose(g.fit_similarity(source, target, 1.0 * (np.arange(12) >= 2)), T, atol=1e-9)


@given(seeds)
def test_similarity_rotation_matches_scipy(seed):
    source, target = np.random.default_rng(seed).normal(size=(2, 9, 3))
    linear = g.fit_similarity(source, target)[:3, :3]
    expected, _ = Rotation.align_vectors(target - target.mean(0), source - source.mean(0))
    assert_allclose(linear / np.cbrt(np.linalg.det(linear)), expected.as_matrix(), atol=1e-7)


@given(seeds)
def test_projection_matches_opencv_and_inverts(seed):
    rng = np.random.default_rng(seed)
    K, points = g.intrinsics_from_fov(rng.uniform(20, 150), (480, 640)), rng.uniform(0.1, 1, (6, 3))
    pixels = g.project(K, points)
    assert_allclose(pixels, cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, None)[0][:, 0])
    assert_allclose(g.unproject(K, pixels, points[:, 2]), points)


def test_resizing_keeps_the_field_of_view():
    K = g.resize_intrinsics(g.intrinsics_from_fov(90, (480, 640)), (480, 640), (120, 160))
    assert_allclose(K, g.intrinsics_from_fov(90, (120, 160)))
    assert g.field_of_view(K, (120, 160)) == pytest.approx(90)
    with pytest.raises(HandcastError, match="degrees"):
        g.intrinsics_from_fov(180, (120, 160))


@given(seeds)
def test_look_at_centres_its_target_and_stands_upright(seed):
    eye, target, up = np.random.default_rng(seed).normal(size=(3, 3))
    T = g.look_at(eye, target, up)
    assert g.is_rigid(T) and T[:3, 1] @ up < 0
    assert_allclose(g.transform_points(g.invert(T), target[None])[0], [0, 0, np.linalg.norm(target - eye)], atol=1e-9)
