"""Video at the picture's own size: its layers, and what the network may do to them."""

from copy import deepcopy
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from factories import moving_hands, scripted_lift
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast import Episode, HandcastError
from handcast.geometry import intrinsics_from_fov, project, rigid
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST, guessed_forearms
from handcast.media.cutout import filled
from handcast.media.raster import Mesh, render
from handcast.models.batching import Track
from handcast.models.layered.sprites import Sprite, laid_over
from handcast.models.world import recovering

SIZE, TABLE, SKIN, SLEEVE = (180, 240), (70, 110, 150), (120, 70, 45), (200, 30, 160)
K = intrinsics_from_fov(80, SIZE)


@pytest.fixture(scope="module")
def world(tiny_world):
    return handcast.load(tiny_world, "cpu")


def pixel(point):
    return tuple(project(K, point).round().astype(int)[::-1])


def reach(frames=13, shift=(-0.16, -0.07, 0), closing=0.25):
    """A right hand in a sleeve moves over a grainy table, and closes a little. Its picture is the first frame's."""
    hand = moving_hands(0, 1)[0, 1]
    hand = hand - hand[WRIST] + [0.1, 0.08, 0.45]
    share = np.linspace(0, 1, frames)[:, None, None]
    joints = np.stack([hand + share * shift + closing * share * (hand[MIDDLE_KNUCKLE] - hand)] * 2, 1).astype(
        np.float32
    )
    valid = np.tile([False, True], (frames, 1))
    table = (TABLE + np.random.default_rng(0).integers(-6, 7, (*SIZE, 1))).astype(np.uint8)
    mesh = Mesh(hand_model().skin(joints[:1], valid[:1])[0, 1], hand_model().faces[1], np.divide(SKIN, 255))
    picture = np.where(render([mesh], K, SIZE).ids[..., None] > 0, np.uint8(SKIN), table)
    cuff, elbow = (pixel(hand[WRIST] + metres * guessed_forearms(hand, 1))[::-1] for metres in (0.03, 0.3))
    cv2.line(picture, cuff, elbow, SLEEVE, 22)
    return Episode(joints, valid, intrinsics=K), Episode(joints[:1], valid[:1], intrinsics=K, video=picture[None])


def like(colour, wanted, within=0.2):
    """By hue, since shading may differ."""
    colour, wanted = (np.array(x, float) / np.sum(x, dtype=float) for x in (colour, wanted))
    return np.abs(colour - wanted).sum() < within


def test_a_limb_moves_in_its_own_skin_and_sleeve_and_its_place_is_filled(world):
    motion, photo = reach()
    last, (start, end) = world.film(photo, motion).video.pixels[-1], motion.joints[[0, -1], 1]
    palms = [pixel((hand[WRIST] + 2 * hand[MIDDLE_KNUCKLE]) / 3) for hand in (start, end)]
    assert like(photo.video[0][palms[0]], SKIN) and like(last[palms[0]], TABLE) and like(last[palms[1]], SKIN)
    sleeves = [np.argwhere(np.abs(x.astype(int) - SLEEVE).max(-1) < 70) for x in (photo.video[0], last)]
    assert len(sleeves[1]) > len(sleeves[0]) and sleeves[1][:, 1].min() < sleeves[0][:, 1].min() - 30


def test_whatever_the_network_says_what_nothing_touches_stays_exactly_as_it_came(world):
    wild, (motion, photo) = deepcopy(world.weights.network(filming=True)), reach()
    torch.nn.init.normal_(wild.video.proj_out.bias, generator=torch.Generator().manual_seed(0))
    plain = world.film(photo, motion).video.pixels
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.sampler, "_network", lambda filming: wild)
        video, resting = (world.film(photo, m).video.pixels for m in (motion, reach(shift=(0, 0, 0), closing=0)[0]))
    assert video.shape == (13, *SIZE, 3) and np.abs(video[-1].astype(int) - plain[-1]).max() > 10
    assert (video[:, :20, :20] == photo.video[0][:20, :20]).all() and (resting == photo.video[0]).all()


def test_the_scene_moves_with_the_camera(world):
    picture = cv2.resize(np.random.default_rng(0).integers(0, 255, (18, 24, 3), np.uint8), SIZE[::-1])
    turns = np.array([cv2.Rodrigues(np.array([0, angle, 0]))[0] for angle in np.linspace(0, 0.1, 5)])
    motion = Episode.without_hands(5, T_world_camera=rigid(turns, np.zeros(3)), intrinsics=K)
    last = world.film(replace(motion[:1], video=picture[None]), motion).video.pixels[-1]
    true = cv2.warpPerspective(picture, K @ turns[-1].T @ np.linalg.inv(K), SIZE[::-1])
    errors = [np.abs(x.astype(int) - true)[20:-20, 20:-50].mean() for x in (last, picture)]
    assert errors[0] < 0.15 * errors[1]


def test_the_thing_goes_with_the_hand_and_leaves_no_ghost_but_not_in_another_picture(world):
    lift = scripted_lift()
    lift = replace(lift, valid=lift.valid & False, observed=replace(lift.observed, valid=np.zeros((1, 2), bool)))

    def green_rows(picture):
        return np.nonzero(picture[..., 1] > picture[..., 0].astype(int) + 60)[0]

    first, last = world.film(lift.observed, lift).video.pixels[[0, -1]]
    assert len(green_rows(last)) > 0.6 * len(green_rows(first)) and green_rows(last).max() < green_rows(first).min()
    pointed = replace(lift, target=replace(lift.target, box=None))
    assert_array_equal(world.film(lift.observed, pointed).video.pixels[-1], first)
    other = replace(lift.observed, video=lift.observed.video[0][None] // 2)
    assert_array_equal(world.film(other, lift).video.pixels[-1], other.video[0])


def test_a_thing_hides_the_fingers_behind_it_and_not_those_before_it():
    red, green = (np.tile(np.float32(colour), (2, 2, 1)) for colour in ([1, 0, 0, 1], [0, 1, 0, 1]))
    fingers, thing = Sprite(red, 0, 0, np.array([[0.3, 0.5]] * 2)), Sprite(green, 0, 0, 0.4)
    assert_array_equal(laid_over([fingers], (2, 2), thing, True)[0], [red[0, 0], green[0, 0]])
    assert_array_equal(laid_over([fingers], (2, 2), thing, False)[0], [red[0, 0], np.zeros(4)])


def test_a_hole_takes_the_colour_and_the_grain_around_it():
    picture, hole = reach()[1].video[0][:60, :80].copy(), np.zeros((60, 80), bool)
    picture[20:40, 30:50], hole[20:40, 30:50] = 255, True
    result = filled(picture, hole)
    assert_array_equal(result[~hole], picture[~hole])
    assert_allclose(result[hole].mean(0), TABLE, atol=3)
    assert filled(picture, hole | True).shape == picture.shape


@pytest.mark.parametrize(
    ("size", "rows", "made"), [((960, 540), None, (480, 270)), ((45, 61), None, (45, 61)), ((45, 61), 90, (90, 122))]
)
def test_the_video_has_the_pictures_shape(world, size, rows, made):
    motion = reach(3)[0]
    photo = Episode(
        motion.joints[:1],
        motion.valid[:1],
        intrinsics=intrinsics_from_fov(80, size),
        video=np.zeros((1, *size, 3), np.uint8),
    )
    generation = world.film(photo, motion, rows=rows)
    assert generation.video.size == made
    assert_allclose(generation.intrinsics, intrinsics_from_fov(80, made), rtol=0.01)


def test_a_size_past_the_limits_is_refused(world):
    motion, photo = reach(400)
    for rows, message in ((5, "from 16 to 2160"), (10**6, "from 16 to 2160"), (2160, "fit in memory")):
        with pytest.raises(HandcastError, match=message):
            world.film(photo, motion, rows=rows)


@pytest.mark.parametrize("seed", range(6))
def test_hands_anywhere_give_a_video(world, seed):
    """Behind the camera, at the lens, out of view, and coming and going."""
    rng, photo = np.random.default_rng(seed), reach()[1]
    joints = moving_hands(seed, 6)
    joints = joints - joints[:, :, :1] + rng.normal([0, 0, 0.15], 0.2, (6, 2, 1, 3))
    motion = Episode(joints, rng.random((6, 2)) < 0.8, intrinsics=K)
    video = world.film(replace(motion[:1], video=photo.video), motion).video.pixels
    assert video.shape == (6, *SIZE, 3) and video[-1].std() > 0


def test_recovering_takes_the_trackers_hands_at_the_observed_scale_and_bridges_its_gaps(monkeypatch):
    joints = moving_hands(1, 30)
    valid = np.ones((30, 2), bool)
    valid[20:23, 0] = valid[25:, 1] = False
    monkeypatch.setattr(recovering, "track_footage", lambda *_: Episode(1.2 * joints, valid))
    truth = Episode(joints, video=np.zeros((30, 8, 8, 3), np.uint8))
    track, found = recovering.tracked_future(truth.video, K, Track.of(truth[:13]), None)
    assert track.valid.all() and (found == valid[13:]).all()
    assert_allclose(track.joints[found], joints[13:][found], atol=1e-5)
    assert_allclose(track.joints[8, 0], (joints[19, 0] + joints[23, 0]) / 2, atol=1e-5)
    assert_allclose(track.joints[-1, 1], joints[24, 1], atol=1e-5)


def test_a_cuff_that_reaches_past_the_wrist_stays_over_the_hand(world):
    motion, photo = reach()
    start, end = motion.joints[[0, -1], 1]
    picture = photo.video[0].copy()
    cuff, elbow = (pixel(start[WRIST] + metres * guessed_forearms(start, 1))[::-1] for metres in (-0.03, 0.3))
    cv2.line(picture, cuff, elbow, SLEEVE, 26)
    last = world.film(replace(photo, video=picture[None]), motion).video.pixels[-1]
    assert like(last[pixel(end[WRIST] - 0.02 * guessed_forearms(end, 1))], SLEEVE, 0.3)


def test_a_thing_whose_surface_is_known_is_foreshortened_as_it_tips(world):
    points = np.stack(np.meshgrid(*[np.linspace(-0.06, 0.06, 9)] * 2, [0]), -1).reshape(-1, 3)
    poses = rigid(
        np.array([cv2.Rodrigues(np.array([angle, 0, 0]))[0] for angle in (0.0, 0.5, 1.05)]), np.array([0, 0, 0.5])
    )
    (left, top), (right, bottom) = project(K, points + poses[0, :3, 3])[[0, -1]].round().astype(int)
    picture = np.full((*SIZE, 3), TABLE, np.uint8)
    picture[top:bottom, left:right] = SLEEVE
    motion = Episode.without_hands(3, intrinsics=K, object_points=points, T_world_object=poses)
    video = world.film(replace(motion[:1], video=picture[None]), motion).video.pixels
    before, after = (np.ptp(np.argwhere(np.abs(x.astype(int) - SLEEVE).max(-1) < 40), axis=0) for x in video[[0, -1]])
    assert_allclose(after / before, [0.5, 1], atol=0.1)
