import hashlib
from collections import Counter

import numpy as np
import pytest
import torch
from factories import moving_hands, random_transform, seeds
from hypothesis import given
from numpy.testing import assert_allclose

import handcast
from handcast.geometry import transform_points
from handcast.hands.model import HandPose
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import FINGERTIPS

HAND = hand_model()


def fit(joints, valid=None):
    valid = np.ones(joints.shape[:2], bool) if valid is None else valid
    return HAND.fit(torch.tensor(joints, dtype=torch.float32), torch.tensor(valid))


def fit_error(episode):
    fitted = HAND.joints(*fit(episode.joints, episode.valid)).numpy()
    return np.linalg.norm(fitted - episode.joints, axis=-1)[episode.valid].mean()


@given(seeds)
def test_fit_inverts_posing_in_any_orientation(seed):
    joints = transform_points(random_transform(np.random.default_rng(seed), 5, 2), moving_hands(seed, 50)[::10])
    shape, pose = fit(joints)
    assert_allclose(HAND.joints(shape, pose), joints, atol=1e-5)
    assert_allclose(torch.det(pose.rotation), 1, atol=1e-4)
    assert_allclose(pose.fingers @ pose.fingers.mT, np.broadcast_to(np.eye(3), pose.fingers.shape), atol=1e-5)


@given(seeds)
def test_mirrored_joints_give_the_mirrored_skin(seed):
    joints = moving_hands(seed, 50)[-2:]
    mirrored = HAND.vertices(*fit(joints[:, ::-1] * [-1, 1, 1])).numpy()
    assert_allclose(mirrored[:, ::-1] * [-1, 1, 1], HAND.vertices(*fit(joints)), atol=1e-5)


def test_masked_frames_do_not_reach_the_shape():
    joints, valid = moving_hands(), np.ones((50, 2), bool)
    expected = fit(joints).shape
    joints[10:20], valid[10:20] = np.nan, False
    assert_allclose(fit(joints, valid).shape, expected, atol=1e-5)


def test_the_mesh_is_closed_faces_outward_and_has_a_hands_volume():
    vertices = HAND.vertices(*fit(np.zeros((1, 2, 21, 3)), np.zeros((1, 2), bool)))[0].numpy()
    for skin, faces in zip(vertices, HAND.faces, strict=True):
        edges = Counter((face[i - 1], face[i]) for face in faces.tolist() for i in range(3))
        assert all(count == 1 and edges[b, a] == 1 for (a, b), count in edges.items())
        assert 250 < np.linalg.det(skin[faces]).sum() / 6 * 1e6 < 500  # Millilitres.


def test_the_topology_that_stored_contacts_follow_is_fixed():
    assert HAND.vertex_count == 714
    assert hashlib.sha256(HAND.faces.astype("<i8").tobytes()).hexdigest()[:16] == "7821ba95c5e569f8"


def test_the_skin_follows_bone_lengths():
    shape, pose = fit(moving_hands()[-1:])
    shape[..., 5:8] *= 1.4
    tips, skin = HAND.joints(shape, pose)[0, :, FINGERTIPS], HAND.vertices(shape, pose)[0]
    assert torch.cdist(tips, skin).amin(-1).max() < 0.005


def test_gradients_are_right():
    shape, pose = fit(moving_hands()[-1:])
    inputs = [x.double().requires_grad_() for x in (shape, pose.position, pose.rotation, pose.fingers)]
    assert torch.autograd.gradcheck(lambda s, *p: HAND.vertices(s, HandPose(*p)), inputs, fast_mode=True)


def test_real_hands_fit_within_3_mm(real_data, dexycb_val):
    egodex = [handcast.read(path) for path in sorted(real_data.glob("egodex/*/*.hdf5"))]
    assert max(fit_error(episode) for episode in [*egodex, *dexycb_val]) < 0.003


def test_an_unknown_hand_model_is_named():
    with pytest.raises(handcast.HandcastError, match="builtin"):
        hand_model("paw")
