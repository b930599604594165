from dataclasses import replace

import cv2
import numpy as np
import pytest
from factories import moving_hands, random_transform, seeds
from hypothesis import given, settings
from numpy.testing import assert_allclose

from handcast import Episode
from handcast.geometry import intrinsics_from_fov, invert, look_at, project, rigid, transform_points, unit
from handcast.grounding.depth import Scene
from handcast.grounding.sizes import usual_size

SIZE, UP = (360, 480), np.array([0, 0, 1.0])
K = intrinsics_from_fov(85, SIZE)


def at_a_table(height, pitch=40, **fields):
    """The table is z = 0, and both hands rest on it."""
    camera = look_at(np.array([0, 0, height]), np.array([0, height / np.tan(np.radians(pitch)), 0]), UP)
    hands = moving_hands(0, 1)[0]
    hands = hands - hands.mean(1, keepdims=True) + np.array([[-0.25, 0.3, 0], [0.25, 0.3, 0]])[:, None]
    hands[..., 2] += 0.008 - hands[..., 2].min(1, keepdims=True)
    return Episode(hands[None], T_world_camera=camera[None], intrinsics=K, **fields)


def pixel_of(point, episode):
    return project(K, transform_points(invert(episode.T_world_camera[-1]), np.array([point], float)))[0]


@pytest.mark.parametrize("height", [0.3, 0.42, 0.6])
@pytest.mark.parametrize("ahead", [0.35, 0.6])
def test_resting_hands_give_the_table_and_so_the_depth(height, ahead):
    episode, point = at_a_table(height, up=UP), [0, ahead, 0.055]
    assert np.linalg.norm(Scene(episode).place(pixel_of(point, episode)).point - point) < 0.06


def test_without_hands_the_tables_height_is_unknown():
    episodes = [at_a_table(height, up=UP) for height in (0.3, 0.6)]
    low, high = (Scene(episode).place(np.array([240, 200])).depth for episode in episodes)
    assert high > 1.5 * low
    low, high = (Scene(replace(e, valid=~e.valid)).place(np.array([240, 200])).depth for e in episodes)
    assert low == pytest.approx(high)


@given(seeds)
@settings(max_examples=5)
def test_the_estimate_moves_with_the_world_and_stays_on_its_ray(seed):
    rng = np.random.default_rng(seed)
    episode, T, pixel = at_a_table(0.4, up=UP if seed % 2 else None), random_transform(rng), rng.uniform(0, 360, 2)
    placed, moved = Scene(episode).place(pixel), Scene(episode.transformed(T)).place(pixel)
    assert_allclose(moved.point, transform_points(T, placed.point[None])[0], atol=1e-3)
    assert_allclose(moved.up, T[:3, :3] @ placed.up, atol=1e-3)
    assert_allclose(pixel_of(placed.point, episode), pixel, atol=0.01)


@pytest.mark.parametrize("pitch", [18, 55])
def test_up_is_read_from_a_rooms_edges(pitch):
    episode, picture = at_a_table(0.45, pitch), np.full((*SIZE, 3), 200, np.uint8)
    for x in np.arange(-0.9, 1, 0.15):
        for start, end in (([x, 0.2, 0], [x, 0.9, 0]), ([x, 0.9, 0], [x, 0.9, 0.8])):
            cv2.line(
                picture, *(pixel_of(p, episode).round().astype(int) for p in (start, end)), (0, 0, 0), 2, cv2.LINE_AA
            )
    blind = replace(episode, valid=~episode.valid)
    seen, unseen = (Scene(blind, shown).place(np.array([240, 250])).up for shown in (picture, 0 * picture))
    assert np.degrees(np.arccos(seen @ UP)) < 4 and np.degrees(np.arccos(unseen @ UP)) > 10


def test_a_turning_head_shows_up_by_its_axis():
    level = [look_at(np.zeros(3), np.array([np.sin(a), np.cos(a), -2.0]), UP) for a in np.linspace(-1.2, 1.2, 30)]
    turning = Episode.without_hands(30, T_world_camera=np.array(level), intrinsics=K)
    video, photo = (Scene(e).place(np.array([240, 250])).up @ UP for e in (turning, turning[-1:]))
    assert np.arccos(video) < 0.5 * np.arccos(photo)


@pytest.mark.parametrize("depth", [0.35, 0.9])
def test_a_travelling_camera_gives_the_depth_of_a_thing_on_no_table(depth):
    wall = cv2.resize(np.random.default_rng(0).integers(0, 255, (45, 90, 3), np.uint8), (720, 360))
    travel = np.linspace(0.1, 0, 10)
    video = np.stack([np.roll(wall, -round(K[0, 0] * x / depth), 1)[:, :480] for x in travel])
    cameras = rigid(np.eye(3), travel[:, None] * [1, 0, 0])
    episode = Episode.without_hands(
        10, T_world_camera=cameras, intrinsics=K, video=video, up=unit(np.array([0, -1, 0]))
    )
    assert Scene(episode).place(np.array([240, 150])).depth == pytest.approx(depth, rel=0.08)
    unknown = replace(episode, camera_translation_known=False)
    assert abs(Scene(unknown).place(np.array([240, 150])).depth - depth) > 0.15


def seen_as(size, point, episode):
    """The pixel and the box of a thing of this size."""
    depth = transform_points(invert(episode.T_world_camera[-1]), np.array([point], float))[0, 2]
    pixel = pixel_of(point, episode)
    return pixel, np.concatenate([pixel - K[0, 0] * size / depth / 2, pixel + K[0, 0] * size / depth / 2])


@pytest.mark.parametrize("height", [0.28, 0.7])
def test_without_hands_a_name_gives_the_scale_and_one_thing_tells_of_another(height):
    episode = at_a_table(height, up=UP, valid=np.zeros((1, 2), bool))
    mug, other = np.array([0, height * 1.1, 0.05]), np.array([0.15, height, 0.04])
    scene, (pixel, box) = Scene(episode, np.zeros((*SIZE, 3), np.uint8)), seen_as(0.11, mug, episode)
    named, unnamed = (np.linalg.norm(scene.place(pixel, box, name).point - mug) for name in ("red mug", "gizmo"))
    assert named < 0.75 * unnamed
    told, alone = (s.place(*seen_as(0.08, other, episode)).point for s in (scene.knowing(box, "mug"), scene))
    assert np.linalg.norm(told - other) < 0.9 * np.linalg.norm(alone - other)


def test_a_size_goes_by_the_last_words_of_a_name():
    assert usual_size("red coffee mug") == usual_size("mug of tea") == usual_size("mug")
    assert usual_size("frying pan")[0] > usual_size("pan")[0] > usual_size("mug")[0]
    assert usual_size("toy hammer") is usual_size("knife block") is usual_size("") is None


def test_a_hand_in_the_lap_says_nothing_of_the_table():
    episode = at_a_table(0.35, up=UP, valid=np.array([[True, False]]))
    lap = replace(episode, joints=episode.joints + np.array([0, -0.35, -0.2]) * episode.valid[..., None, None])
    with_it, without = (
        Scene(e).place(np.array([240, 200])).depth for e in (lap, replace(lap, valid=lap.valid & False))
    )
    assert with_it == pytest.approx(without, rel=0.03)


def test_a_camera_on_its_side_gives_a_depth():
    episode = Episode(moving_hands(0, 1), intrinsics=K, up=[1, 0, 0])
    assert 0.1 < Scene(episode).place(np.array([100, 200])).depth < 3
