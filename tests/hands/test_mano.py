"""MANO, on a made-up model file of the real files' layout."""

import os
import pickle
import sys
import types

import joblib
import numpy as np
import pytest
import torch
from factories import full_episode, moving_hands
from scipy.sparse import csc_matrix
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.hands.mano import Mano
from handcast.hands.registry import hand_model
from handcast.hands.template import template
from handcast.pickles import read_joblib, read_pickle

OURS = [0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20]
TIPS, PARENTS = [744, 320, 443, 554, 671], [-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 0, 10, 11, 0, 13, 14]


def made_up(side):
    """A cloud of vertices around the built-in skeleton, turned and moved off the origin."""
    rng = np.random.default_rng(0)
    joints = np.empty((21, 3))
    joints[OURS] = Rotation.from_rotvec([0.3, 1.1, -1.4]).apply(template().joints) + np.array([0.09, 0.006, 0.006])
    owner = np.arange(778) % 16
    owner[TIPS] = [15, 3, 6, 12, 9]
    vertices = joints[owner] + rng.normal(0, 0.004, (778, 3))
    vertices[TIPS] = joints[16:]
    regressor = np.eye(16)[owner].T * ~np.isin(np.arange(778), TIPS)
    weights = np.eye(16)[owner] * 0.98 + 0.02 * np.eye(16)[np.maximum(np.array(PARENTS)[owner], 0)]
    shapedirs = rng.normal(0, 0.001, (16, 3, 10))[owner]
    shapedirs[..., 0] = 0.04 * (vertices - joints[0])
    x = np.array([-1, 1, 1]) if side == "LEFT" else np.ones(3)
    return {
        "v_template": vertices * x,
        "shapedirs": shapedirs,  # The same in both files, which is the left one's fault.
        "posedirs": rng.normal(0, 1e-4, (778, 3, 135)) * x[:, None] * np.tile(np.outer(x, x).ravel(), 15),
        "J_regressor": csc_matrix(regressor / regressor.sum(1, keepdims=True)),
        "weights": weights,
        # An open tube.
        "f": np.array([t for i in range(8) for t in ([i, (i + 1) % 8, 8],)], np.uint32),
        "kintree_table": np.array([np.array(PARENTS) % 2**32, range(16)]),
        "hands_components": np.eye(45),
        "hands_mean": np.zeros(45),
        "bs_style": "lbs",
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the shape directions as chumpy saves them."""
    folder, modules = tmp_path_factory.mktemp("mano"), {}
    for module, name in (("chumpy", "_"), ("chumpy.ch", "Ch"), ("chumpy.reordering", "Select")):
        modules[module] = types.ModuleType(module)
        setattr(modules[module], name, type(name, (), {"__module__": module}))
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        for side in ("LEFT", "RIGHT"):
            model, value, selection = made_up(side), modules["chumpy.ch"].Ch(), modules["chumpy.reordering"].Select()
            vars(value).update(x=np.concatenate([model["shapedirs"]] * 2, -1), _dirty_vars=set())
            idxs = np.arange(778 * 3 * 20).reshape(778, 3, 20)[..., :10].ravel()
            vars(selection).update(a=value, idxs=idxs, preferred_shape=(778, 3, 10))
            protocol = 2 if side == "LEFT" else 0
            (folder / f"MANO_{side}.pkl").write_bytes(pickle.dumps(model | {"shapedirs": selection}, protocol))
    return folder


def parameters(seed=0, frames=4):
    scales = torch.tensor([1.0] * 3 + [0.25] * 45 + [1.0] * 10 + [0.2] * 3)
    values = torch.randn(frames, 2, 61, generator=torch.Generator().manual_seed(seed)) * scales
    values[..., 48:58] = values[:1, :, 48:58]
    return values


def by_the_paper(model, values):
    """Linear blend skinning, joint by joint."""
    turns, shaped = (
        Rotation.from_rotvec(values[:48].reshape(16, 3)).as_matrix(),
        model["v_template"] + model["shapedirs"] @ values[48:58],
    )
    rest, posed, frames = (
        model["J_regressor"] @ shaped,
        shaped + model["posedirs"] @ (turns[1:] - np.eye(3)).ravel(),
        [],
    )
    for joint, parent in enumerate(PARENTS):
        local = np.eye(4)
        local[:3, :3], local[:3, 3] = turns[joint], rest[joint] - turns[joint] @ rest[joint]
        frames.append(local if parent < 0 else frames[parent] @ local)
    return (
        sum(w[:, None] * (posed @ T[:3, :3].T + T[:3, 3]) for w, T in zip(model["weights"].T, frames, strict=True))
        + values[58:]
    )


@pytest.mark.parametrize("left_fault", [False, True])
def test_vertices_follow_the_papers_equations(folder, left_fault):
    mano, values = Mano(folder, left_fault), parameters()
    vertices = mano.vertices(*mano.from_parameters(values))
    for index, side in enumerate(("LEFT", "RIGHT")):
        model = made_up(side)
        if side == "LEFT" and not left_fault:
            model["shapedirs"][:, 0] *= -1
        np.testing.assert_allclose(vertices[1, index], by_the_paper(model, values[1, index].numpy()), atol=1e-5)


def test_vertices_and_joints_match_smplx(folder, tmp_path):
    smplx = pytest.importorskip("smplx", reason="smplx is for non-commercial use, so it is not installed for you")
    mano, values = Mano(folder, left_fault=True), parameters()
    shape, pose = mano.from_parameters(values)
    for index, side in enumerate(("LEFT", "RIGHT")):
        (tmp_path / f"MANO_{side}.pkl").write_bytes(pickle.dumps(made_up(side)))
        theirs = smplx.MANO(str(tmp_path), side == "RIGHT", use_pca=False, flat_hand_mean=True)
        turn, fingers, betas, translation = values[:, index].split([3, 45, 10, 3], -1)
        output = theirs(betas, turn, fingers, translation)
        assert_close(mano.vertices(shape, pose)[:, index], output.vertices, atol=1e-5, rtol=0)
        joints = torch.cat([output.joints[:, :16], output.vertices[:, TIPS]], 1)[:, OURS]
        assert_close(mano.joints(shape, pose)[:, index], joints, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_61_values_round_trip_and_a_fit_finds_the_joints(folder, seed):
    mano, values, valid = Mano(folder), parameters(seed), torch.ones(4, 2, dtype=torch.bool)
    joints = mano.joints(*mano.from_parameters(values))
    assert_close(
        mano.joints(*mano.from_parameters(mano.to_parameters(*mano.from_parameters(values)))), joints, atol=1e-5, rtol=0
    )
    assert 0 < mano.residual(joints, valid) < 0.001
    assert mano.residual(joints * torch.tensor([1, 1, 1.5]), valid) > 0.002


def test_the_left_hand_mirrors_the_right_with_or_without_its_file(folder, tmp_path):
    (tmp_path / "MANO_RIGHT.pkl").write_bytes((folder / "MANO_RIGHT.pkl").read_bytes())
    right = torch.tensor(moving_hands(0, 3))[:, 1]
    joints = torch.stack([right * torch.tensor([-1, 1, 1]), right], 1)
    for mano in (Mano(folder), Mano(tmp_path)):
        shape, pose = mano.fit(joints, torch.ones(3, 2, dtype=torch.bool))
        left, right = mano.vertices(shape, pose).unbind(1)
        assert_close(left * torch.tensor([-1, 1, 1]), right, atol=1e-4, rtol=0)
        assert_close(*pose.fingers.unbind(1), atol=1e-3, rtol=0)
        assert_close(
            pose.rotation, hand_model().fit(joints, torch.ones(3, 2, dtype=torch.bool)).pose.rotation, atol=0.1, rtol=0
        )


def test_the_wrist_is_capped(folder):
    faces = Mano(folder).faces[1].tolist()
    edges = [(a, b) for face in faces for a, b in zip(face, face[1:] + face[:1], strict=True)]
    assert sorted(edges) == sorted((b, a) for a, b in edges)


def test_both_models_train_and_forecast_with_it(folder, tmp_path, monkeypatch):
    from dataclasses import replace

    from handcast.training.presets import RECIPES

    monkeypatch.setenv("HANDCAST_MANO", str(folder))
    episodes = [replace(full_episode(i), hand_model="mano", contacts=np.ones((50, 2, 778), bool)) for i in range(2)]
    for name in ("motion-tiny", "world-tiny"):
        recipe = replace(RECIPES[name], model=replace(RECIPES[name].model, hand_model="mano"))
        future = handcast.load(handcast.train(recipe, episodes, tmp_path / name, steps=2)).predict(episodes[0][:13])
        assert future.contacts.shape[-1] == 778 and np.abs(future.joints[0, 0] - episodes[0].joints[12]).max() < 0.05
    handcast.write_overlay(tmp_path / "overlay.mp4", future[0][:2])


def test_a_missing_file_says_where_to_register(tmp_path, monkeypatch):
    monkeypatch.delenv("HANDCAST_MANO", raising=False)
    for ask in (lambda: hand_model("mano"), lambda: Mano(tmp_path)):
        with pytest.raises(HandcastError, match=r"register at https://mano\.is\.tue\.mpg\.de"):
            ask()


def test_a_pickle_that_names_anything_else_is_refused_unrun(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "MANO_RIGHT.pkl").write_bytes(pickle.dumps({"v_template": MakesAFolder()}))
    with pytest.raises(HandcastError, match="asks to run"):
        Mano(tmp_path)
    assert not (tmp_path / "made").exists()
    (tmp_path / "cut.pkl").write_bytes(pickle.dumps(np.zeros(99))[:50])
    with pytest.raises(HandcastError, match="cut short"):
        read_pickle(tmp_path / "cut.pkl")


def gripping(frames):
    """Parameters of hands whose fingers bend little, and their fingertips by the paper's equations."""
    values = (parameters(1, frames) * torch.tensor([1.0] * 3 + [0.2] * 55 + [1.0] * 3)).numpy()
    left = made_up("LEFT")
    left["shapedirs"][:, 0] *= -1
    models = left, made_up("RIGHT")
    return values, np.array([[by_the_paper(*pair)[TIPS] for pair in zip(models, row, strict=True)] for row in values])


def test_hamers_rows_are_mirrored_for_a_left_hand_and_placed_for_the_true_lens(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDCAST_MANO", str(folder))
    values, tips = (x[:, 1] for x in gripping(3))
    turns = Rotation.from_rotvec(values[:, :48].reshape(-1, 3)).as_matrix().reshape(3, 16, 3, 3)
    arrays = {"global_orient": turns[:, :1], "hand_pose": turns[:, 1:], "betas": values[:, 48:58]}
    arrays |= {"cam_t": [[0.1, 0.1, 25]] * 3, "is_right": [1, 0, 1], "frame": [0, 0, 2]}
    np.savez(tmp_path / "far.npz", **arrays)
    with pytest.raises(HandcastError, match=r"25 m away.*focal_length"):
        handcast.read(tmp_path / "far.npz")
    np.savez(tmp_path / "a.npz", **arrays, focal_length=25000, intrinsics=[[500, 0, 320], [0, 500, 240], [0, 0, 1]])
    episode = handcast.read(tmp_path / "a.npz")
    assert (
        episode.valid.tolist() == [[True, True], [False, False], [False, True]] and episode.source == "model-labelled"
    )
    wanted = (tips - values[:, None, 58:]) * np.array([[1, 1, 1], [-1, 1, 1], [1, 1, 1]])[:, None] + [0.1, 0.1, 0.5]
    np.testing.assert_allclose(episode.joints[[0, 0, 2], [1, 0, 1], 4::4], wanted, atol=1e-5)


def test_hawors_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDCAST_MANO", str(folder))
    (values, tips), valid = gripping(4), np.array([[1, 0, 1, 1], [1, 1, 1, 1]], bool)
    turn, pose, shape, shift = torch.tensor(values).transpose(0, 1).split([3, 45, 10, 3], -1)
    (tmp_path / "SLAM").mkdir()
    joblib.dump([shift, turn, pose, shape, valid], tmp_path / "world_space_res.pth")
    path = np.tile([1.0, 2, 3, 0, 0, np.sin(0.1), np.cos(0.1)], (4, 1))
    np.savez(tmp_path / "SLAM/hawor_slam_w_scale_0_4.npz", traj=path, scale=0.1, img_focal=600, img_center=[320, 240])
    episode = handcast.read(tmp_path)
    np.testing.assert_allclose(episode.joints[:, :, 4::4][valid.T], tips[valid.T], atol=1e-5)
    np.testing.assert_allclose(episode.T_world_camera[0, 1], [np.sin(0.2), np.cos(0.2), 0, 0.2], atol=1e-6)
    assert (episode.valid == valid.T).all() and episode.intrinsics[0].tolist() == [600, 0, 320]


@pytest.mark.parametrize("contents", [os.getcwd, np.array([os.getcwd])])
def test_a_joblib_file_runs_nothing(tmp_path, contents):
    joblib.dump([contents], tmp_path / "a.pth")
    with pytest.raises(HandcastError, match=r"only (arrays|numbers) are opened"):
        read_joblib(tmp_path / "a.pth")
