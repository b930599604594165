from dataclasses import replace

import numpy as np
import pytest
from factories import seeds
from hypothesis import given
from numpy.testing import assert_allclose

from handcast.geometry import intrinsics_from_fov, unproject
from handcast.media.raster import NEAR, Light, Mesh, render

SIZE = (24, 32)
K = intrinsics_from_fov(90, SIZE)
RAYS = unproject(K, np.stack(np.meshgrid(np.arange(32.0), np.arange(24.0)), -1))
FLAT = Light(1.0, np.zeros((0, 3)))


def wall(depth, **options):
    corners = np.array([[-1, -1, 1], [-1, 1, 1], [1, 1, 1], [1, -1, 1]]) * depth
    return Mesh(corners, np.array([[0, 1, 2], [0, 2, 3]]), np.ones(3), **options)


@given(seeds)
def test_depth_and_ids_match_ray_casting_even_behind_the_camera(seed):
    triangles = np.random.default_rng(seed).normal([0, 0, 0.7], 1, (8, 3, 3))
    result = render([Mesh(t, np.array([[0, 1, 2]]), np.ones(3), i + 1) for i, t in enumerate(triangles)], K, SIZE)
    depths = np.full((9, *SIZE), np.inf)
    for i, (a, b, c) in enumerate(triangles):
        weights = RAYS @ np.linalg.inv(np.stack([a, b, c]))
        z = 1 / weights.sum(-1)
        hit = (weights >= 0).all(-1) & (z >= NEAR) & (np.cross(b - a, c - a) @ a < 0)
        depths[i + 1] = np.where(hit, z, np.inf)
    assert_allclose(result.depth, depths.min(0), rtol=1e-5)
    assert (result.ids == depths.argmin(0)).all()


def test_shading_follows_lamberts_law():
    light = Light(0.2, np.array([[0.6 * np.sin(1), 0, -0.6 * np.cos(1)]]))
    assert_allclose(render([wall(1)], K, SIZE, light=light).colour, 255 * (0.2 + 0.6 * np.cos(1)), atol=0.6)


def test_textures_are_right_under_perspective():
    floor = replace(wall(1), vertices=np.array([[-9, 1, 9], [-9, 1, -1], [9, 1, -1], [9, 1, 9.0]]))
    stripes = np.array([[[0] * 3], [[255] * 3]], np.uint8)
    result = render([replace(floor, uv=floor.vertices[:, [0, 2]], texture=stripes)], K, SIZE, light=FLAT)
    drawn = result.ids > 0
    assert drawn.sum() > 200
    assert ((result.colour[drawn][:, 0] > 0) == (result.depth[drawn] % 1 >= 0.5)).all()


def test_the_background_is_kept_and_not_changed():
    background = np.full((*SIZE, 3), 7, np.uint8)
    half = replace(wall(1), faces=np.array([[0, 1, 2]]))
    result = render([half], K, SIZE, light=FLAT, background=background)
    assert (background == 7).all()
    assert (result.colour[..., 0] == np.where(result.ids, 255, 7)).all()


def test_bad_meshes_cannot_write_outside_the_buffers():
    assert not render([replace(wall(1), vertices=np.full((4, 3), np.nan))], K, SIZE).ids.any()
    with pytest.raises(IndexError):
        render([replace(wall(1), faces=np.array([[0, 1, 9]]))], K, SIZE)
