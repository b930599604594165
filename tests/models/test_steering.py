import numpy as np
import torch
from factories import full_episode, moving_hands, seeds
from hypothesis import given
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from handcast.hands.builtin import LIMITS
from handcast.hands.registry import hand_model
from handcast.models.batching import Track
from handcast.models.motion.batches import Example, Query
from handcast.models.motion.pointer import colour_histograms
from handcast.models.motion.steering import toward_point
from handcast.models.motion.trajectory import pack, steady_wrists
from handcast.training import augmentation
from handcast.training.recipes import RECIPES

HAND = hand_model()


@given(seeds)
def test_limited_fingers_are_rotations_within_the_limits_and_stay_put(seed):
    wild = torch.tensor(Rotation.random(15, rng=seed).as_matrix(), dtype=torch.float32)
    limited = HAND.limited(wild)
    angles = np.degrees(HAND.angles(limited).numpy())
    assert (LIMITS[..., 0] - 0.01 < angles).all() and (angles < LIMITS[..., 1] + 0.01).all()
    assert_close(limited @ limited.mT, torch.eye(3).expand(15, 3, 3), atol=1e-5, rtol=0)
    assert_close(HAND.limited(limited), limited, atol=1e-5, rtol=0)


def test_a_possible_pose_is_not_changed():
    fingers = HAND.fit(torch.tensor(moving_hands()), torch.ones(50, 2, dtype=torch.bool)).pose.fingers
    assert_close(HAND.limited(fingers), fingers, atol=1e-5, rtol=0)


@given(seeds)
def test_one_active_hand_is_taken_smoothly_through_a_point_in_reach(seed):
    joints, offset = torch.tensor(moving_hands(seed, 30))[None], Rotation.random(rng=seed).apply([0.1, 0, 0])
    near = torch.tensor([[*(joints[0, 25, 0, 4::4].mean(0).numpy() + offset), 1]], dtype=torch.float32)
    left = torch.tensor([[True, False]])
    shift = toward_point(joints, left, near)
    assert ((joints + shift)[0, :, 0, 4::4].mean(1) - near[:, :3]).norm(dim=-1).min() < 0.026
    assert not shift[:, :, 1].any() and shift[0, 0].norm() < 0.005
    for ignored in (near * torch.tensor([1, 1, 1, 0]), near + torch.tensor([0, 0, 1, 0])):
        assert not toward_point(joints, left, ignored).any()


def test_a_guess_helps_a_reach_along_and_leaves_a_resting_hand_alone():
    resting, left = torch.tensor(moving_hands(0, 1)).expand(1, 30, 2, 21, 3), torch.tensor([[True, False]])
    tips, ahead = resting[0, 0, 0, 4::4].mean(0), torch.tensor([0, 0, 1.0])
    reaching = resting + torch.linspace(0, 0.2, 30)[:, None, None, None] * ahead
    for joints, distance, expected in ((reaching, 0.25, 0.05), (resting, 0.05, 0)):
        guess = torch.cat([tips + distance * ahead, torch.tensor([-0.8])])[None]
        assert_close(toward_point(joints, left, guess)[0, -1, 0, 0], expected * ahead, atol=1e-4, rtol=0)


def test_steady_wrists_keep_true_rotations_and_do_not_flip_through_zero():
    _, pose = HAND.fit(torch.tensor(moving_hands()), torch.ones(50, 2, dtype=torch.bool))
    state = pack(pose, torch.eye(4).expand(50, 4, 4))[None]
    assert_close(steady_wrists(state)[0], pose.rotation, atol=1e-5, rtol=0)
    fading = steady_wrists(state * torch.linspace(1, -0.3, 50)[:, None])
    assert fading.diff(dim=1).abs().max() < 0.1


def test_each_patch_has_its_own_colours():
    picture = np.zeros((40, 60, 3), np.uint8)
    picture[:20, 30:, 0] = 255
    shares = colour_histograms(picture, 2).astype(float) ** 2
    np.testing.assert_allclose(shares[:, 48], [0.25, 0, 1, 0, 0], atol=1e-3)


def test_a_calmed_hand_goes_its_share_of_the_way():
    episode, config = full_episode(), RECIPES["motion-tiny"].model
    plain = Example.of(Query(Track.observed(episode, 12, 30, 13)), episode, 12, 30, config)
    calm = augmentation.calmed(plain, np.array([0.0, 0.5]))
    np.testing.assert_allclose(calm.future.joints[-1, 0], episode.joints[12, 0], atol=1e-6)
    np.testing.assert_allclose(calm.future.joints[-1, 1], episode.joints[[12, 42], 1].mean(0), atol=1e-6)
    assert calm.point is None and calm.contacts is None
