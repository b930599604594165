import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import bvhio
import numpy as np
import pytest
import trimesh
from factories import full_episode, random_transform, scripted_lift, seeds, unavailable
from hypothesis import given
from numpy.testing import assert_allclose

import handcast
from handcast.export.rig import upright
from handcast.geometry import is_rigid, transform_points
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import JOINT_NAMES, SIDES


def awkward():
    """A tilted world, bones that change length, a hand that comes late and one that is lost for a while."""
    rng, episode = np.random.default_rng(0), full_episode(1, 12)
    valid = np.ones((12, 2), bool)
    valid[:2, 0] = valid[5:8, 1] = False
    joints = episode.joints + rng.normal(0, 0.002, episode.joints.shape)
    return replace(episode, joints=joints, valid=valid, fps=24).transformed(random_transform(rng))


@pytest.fixture(params=["rigid", "awkward", "one hand, one frame", "with a thing", "real"])
def episode(request):
    if request.param == "with a thing":
        return scripted_lift()[0]
    if request.param == "real":
        return handcast.read(min((request.getfixturevalue("real_data") / "egodex").rglob("*.hdf5")))[:20]
    if request.param == "awkward":
        return awkward()
    return full_episode(0, 6) if request.param == "rigid" else replace(full_episode()[:1], valid=[[True, False]])


def check_joints(found, episode, metres=1.0):
    """`found` maps a joint's name to its position in each frame."""
    for side, name in enumerate(SIDES):
        valid = episode.valid[:, side]
        if not valid.any():
            assert not any(key.startswith(name) for key in found)
            continue
        joints = np.stack([found[f"{name}_{joint}"] for joint in JOINT_NAMES], 1) * metres
        assert_allclose(joints[valid], transform_points(upright(episode), episode.joints[valid, side]), atol=1e-4)
        assert np.ptp(joints[~valid], axis=1).max(initial=0) < 1e-4


@given(seeds)
def test_upright_turns_the_up_direction_or_the_first_cameras_to_y(seed):
    episode = full_episode(0, 2).transformed(random_transform(np.random.default_rng(seed)))
    assert is_rigid(upright(episode), 1e-6)
    assert_allclose(episode.transformed(upright(episode)).up, [0, 1, 0], atol=1e-5)
    unknown = replace(episode, up=None)
    assert_allclose(unknown.transformed(upright(unknown)).T_world_camera[0, :3, 1], [0, -1, 0], atol=1e-5)


def test_a_glb_is_valid_and_three_js_finds_our_joints_and_skin(episode, tmp_path):
    if not (modules := os.environ.get("HANDCAST_TEST_NODE_MODULES")):
        unavailable("HANDCAST_TEST_NODE_MODULES does not name a node_modules with gltf-validator and three")
    path, script = handcast.export_to(episode, tmp_path / "hands.glb"), Path(__file__).with_name("check_glb.mjs")
    command = ["node", script, modules, path, str(len(episode)), str(episode.fps)]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["issues"]["numErrors"] == report["issues"]["numWarnings"] == 0, report["issues"]
    check_joints(report["places"], episode)

    turned = episode.transformed(np.array(report["extras"]["T_file_world"]))
    assert_allclose(report["places"]["camera"], turned.T_world_camera[:, :3, 3], atol=1e-4)
    if episode.T_world_object is not None:
        assert_allclose(report["places"]["thing"], turned.T_world_object[:, :3, 3], atol=1e-4)
    skin, valid = np.array(report["places"]["left_hand"]), episode.valid[:, 0]
    assert np.linalg.norm(skin - hand_model().skin(turned.joints, turned.valid)[:, 0], axis=-1)[valid].mean() < 0.004
    assert np.ptp(skin[~valid], axis=1).max(initial=0) < 1e-6


def test_a_glbs_hands_face_outward(tmp_path):
    scene = trimesh.load_scene(handcast.export_to(full_episode(), tmp_path / "hands.glb"))
    assert [2e-4 < mesh.volume < 7e-4 for mesh in scene.geometry.values()] == [True, True]


def test_another_parser_finds_our_joints_in_a_bvh(episode, tmp_path):
    path, found = handcast.export_to(episode, tmp_path / "hands.bvh"), {}
    root = bvhio.readAsHierarchy(str(path))
    for frame in range(len(episode)):
        root.loadPose(frame)
        for joint, _, _ in root.layout():
            found.setdefault(joint.Name, []).append(list(joint.PositionWorld))
    check_joints(found, episode, metres=0.01)
    assert bvhio.readAsBvh(str(path)).FrameTime == pytest.approx(1 / episode.fps)


def test_rigid_hands_need_rotations_alone_in_a_bvh(tmp_path):
    assert handcast.export_to(full_episode(), tmp_path / "hands.bvh").read_text().count("CHANNELS 6") == 3
