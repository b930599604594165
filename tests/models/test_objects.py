from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from factories import full_episode, random_transform, write_egodex
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast import HandcastError
from handcast.evaluation.forecasters import as_shown
from handcast.evaluation.protocols import PROTOCOLS
from handcast.geometry import transform_points
from handcast.hands.skeleton import bone_lengths
from handcast.models.refine.clearance import cleared

PAST = full_episode()[:13]
BOX = trimesh.creation.box((0.04, 0.06, 0.1)).apply_translation((0.1, 0.1, 0.5))


def test_the_object_changes_its_own_row_alone_and_moves_with_the_world(tiny_model):
    surface, T = PAST.object_points, random_transform(np.random.default_rng(0))
    without, with_it = tiny_model.predict([PAST, PAST], object_points=[None, surface])
    assert_allclose(without.joints, tiny_model.predict(PAST).joints, atol=1e-5)
    assert np.abs(with_it.joints - without.joints).max() > 1e-3
    moved = tiny_model.predict(PAST.transformed(T), object_points=transform_points(T, surface).tolist(), horizon=40)
    assert_allclose(moved.joints[:, :30], transform_points(T, with_it.joints), atol=1e-4)


def test_a_model_learns_objects_afterwards_and_keeps_its_other_forecasts(dataset, tmp_path):
    plain = [replace(episode, object_points=None) for episode in dataset]
    before = handcast.train("motion-tiny", plain, tmp_path / "before", steps=2)
    with pytest.raises(HandcastError, match="not trained with object points"):
        handcast.load(before).predict(PAST, object_points=PAST.object_points)
    with pytest.raises(HandcastError, match="no episode of the data has object points"):
        handcast.train("motion-tiny", plain, tmp_path / "none", stages=["objects"], reuse=before)
    after = handcast.train("motion-tiny", dataset, tmp_path / "after", steps=2, stages=["objects"], reuse=before)
    assert_array_equal(handcast.load(after).predict(PAST).joints, handcast.load(before).predict(PAST).joints)
    assert handcast.load(after).takes("object_points")


def test_only_its_protocol_shows_the_object(dataset, tiny_model):
    shown = {name: as_shown(next(PROTOCOLS[name].windows(dataset))).object_points for name in ("photo", "object")}
    assert shown["photo"] is None and len(shown["object"]) == 40
    reports = [handcast.evaluate(tiny_model, dataset, name, samples=1, include_trained=True) for name in shown]
    assert len({report.rows[0].mpjpe_mm for report in reports}) == 2


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (BOX.vertices * 1000, "in metres"),
        (BOX.vertices - BOX.centroid, "where the camera is"),
        (BOX.vertices + 20, "within reach"),
        (BOX.vertices[:, :2], "n×3"),
        (BOX.vertices * np.nan, "finite"),
        ([], "n×3"),
    ],
)
def test_a_slip_is_named(tiny_model, points, message):
    with pytest.raises(HandcastError, match=message):
        tiny_model.predict(PAST, object_points=points)


@pytest.mark.parametrize("suffix", ["ply", "OBJ", "stl", "off", "glb"])
def test_a_mesh_is_sampled_evenly_and_a_cut_one_is_refused(tmp_path, suffix):
    BOX.export(path := tmp_path / f"box.{suffix}", suffix.lower())
    offsets = np.abs(handcast.read_surface(path) - BOX.centroid) / (BOX.extents / 2)
    assert_allclose(offsets.max(1), 1, atol=1e-4)
    assert_allclose(np.bincount(offsets.argmax(1)) / len(offsets), np.array([60, 40, 24]) / 124, atol=0.04)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(HandcastError, match=path.name):
        handcast.read_surface(path)


def test_the_command_takes_a_cloud_in_either_frame(cli, tiny_run, tiny_model, tmp_path):
    T = random_transform(np.random.default_rng(0))
    recording = handcast.read(write_egodex(tmp_path / "0.hdf5")).transformed(T)
    handcast.export_to(recording, tmp_path / "in.npz")
    trimesh.PointCloud(transform_points(T, BOX.vertices)).export(tmp_path / "world.ply")
    np.savetxt(tmp_path / "camera.xyz", np.vstack([BOX.vertices, [np.nan] * 3]))
    expected = tiny_model.predict(recording, object_points=transform_points(T, BOX.vertices), horizon=4)
    for name, options in (("world.ply", []), ("camera.xyz", ["--object-frame", "camera"])):
        options += ["--model", tiny_run, "--horizon", 4, "--out", tmp_path / name[0]]
        assert cli("predict", tmp_path / "in.npz", "--object", tmp_path / name, *options)[0] == 0
        assert_allclose(np.load(tmp_path / name[0] / "motion.npz")["joints"], expected.joints, atol=1e-4)


def test_a_hand_is_kept_out_of_the_object_until_it_takes_hold(tiny_model):
    hand, ball = torch.tensor(PAST.joints[-1]), torch.tensor(trimesh.creation.icosphere(2, 0.04).vertices).float()
    joints = hand + torch.linspace(0, 1, 30).clamp_max(0.6)[:, None, None, None] * torch.tensor([0.0, 0, 0.1])
    centre, contacts = joints[-1, 1, 12] + torch.tensor([0, 0, 0.03]), torch.zeros(1, 30, 2, 714)
    clear = cleared(tiny_model.network.space.hand, joints[None], contacts, ball[None] + centre, 100)[0]
    assert (joints - centre).norm(dim=-1).min() < 0.031 and (clear - centre).norm(dim=-1).min() > 0.04
    assert_allclose(bone_lengths(clear.numpy()), bone_lengths(joints.numpy()), atol=1e-5)
    assert_allclose(clear[:, 0], joints[:, 0], atol=1e-4)
    carried = cleared(tiny_model.network.space.hand, joints[None], contacts + 1, ball[None] + centre, 100)[0]
    assert_allclose(carried, joints, atol=1e-4)
