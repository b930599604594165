"""Robot hands from their URDF alone, and the gripper."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import yourdfpy
from factories import moving_hands, random_transform, seeds, write_hand_urdf
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import handcast
from handcast import Episode, HandcastError
from handcast.geometry import invert, rigid, transform_points
from handcast.hands.skeleton import FINGERTIPS, wrist_poses
from handcast.robots import Retargeter
from handcast.robots.anatomy import tips_at

JOINTS = moving_hands(1, 50)


@pytest.fixture(scope="module")
def urdf(tmp_path_factory):
    return write_hand_urdf(tmp_path_factory.mktemp("robot") / "hand.urdf")


def oracle(path, motion, frame, links):
    """Where yourdfpy puts some links, in the world."""
    robot = yourdfpy.URDF.load(str(path), load_meshes=False)
    positions = dict(zip(motion.joint_names, motion.positions[frame], strict=True))
    robot.update_cfg({name: positions[name] for name in robot.actuated_joint_names})
    return np.array([(motion.T_world_base[frame] @ robot.get_transform(link))[:3, 3] for link in links])


def within_limits(path, motion):
    joints = yourdfpy.URDF.load(str(path), load_meshes=False, build_scene_graph=False).joint_map
    lower, upper, speed = np.array([[(x := joints[n].limit).lower, x.upper, x.velocity] for n in motion.joint_names]).T
    q = motion.positions
    return (
        (q >= lower - 1e-9).all()
        and (q <= upper + 1e-9).all()
        and (abs(np.diff(q, axis=0)) * motion.fps <= speed + 1e-9).all()
    )


@given(seeds)
def test_any_made_up_hand_is_understood_without_names(tmp_path_factory, seed):
    """Four or five fingers, of either side, turned any way, with or without a wrist, coupled joints and tips' links."""
    rng = np.random.default_rng(seed)
    fingers, side, flags = rng.integers(4, 6), rng.choice(["left", "right"]), rng.random(3) < 0.5
    pose = random_transform(rng)
    path = write_hand_urdf(
        tmp_path_factory.mktemp("robot") / "a.urdf", fingers, side, *flags, pose, rng.permutation(fingers)
    )
    anatomy = Retargeter(path).solver.anatomy
    assert anatomy.side == side and [finger.name[:2] for finger in anatomy.fingers] == [f"f{n}" for n in range(fingers)]
    assert_allclose(anatomy.T_base_wrist[:3, :3], pose[:3, :3], atol=0.15)
    assert anatomy.length == pytest.approx(1.3 * 0.181, rel=0.12)


@pytest.mark.parametrize(("side", "coupled"), [("right", False), ("left", True)])
def test_at_the_hands_own_size_its_tips_land_on_the_hands_and_coupled_joints_follow(tmp_path, side, coupled):
    path = write_hand_urdf(tmp_path / "a.urdf", 5, side, wrist=True, coupled=coupled, size=1)
    episode = Episode(JOINTS).transformed(random_transform(np.random.default_rng(0)))
    motion = handcast.retarget(episode, path, hand=side, scale=1)
    for frame in (0, 25, 49):
        tips = oracle(path, motion, frame, [f"f{n}_end" for n in range(5)])
        errors = np.linalg.norm(tips - episode.joints[frame, int(side == "right"), FINGERTIPS], axis=-1)
        assert errors.mean() < 0.012
    columns = dict(zip(motion.joint_names, motion.positions.T, strict=True))
    assert within_limits(path, motion) and np.abs(columns["wrist"]).max() < 1e-6
    assert np.allclose(columns["f1_3"], 0.8 * columns["f1_2"] + 0.02) == coupled


@given(seeds)
def test_limits_hold_and_gaps_are_bridged_for_any_motion(urdf, seed):
    rng = np.random.default_rng(seed)
    frames = rng.integers(1, 20)
    valid = rng.random((frames, 2)) < 0.7
    valid[rng.integers(frames)] = True
    motion = handcast.retarget(
        Episode(JOINTS[rng.integers(50, size=frames)], valid, fps=rng.choice([10, 30, 120])), urdf
    )
    assert within_limits(urdf, motion) and np.isfinite(motion.T_world_base).all()
    assert_array_equal(motion.valid, valid[:, 1])


def pinching(widths):
    """The right thumb's and index's tips go toward each other."""
    joints = JOINTS[30:31].repeat(len(widths), 0)
    thumb, index = joints[0, 1, [4, 8]]
    way = (index - thumb) / np.linalg.norm(index - thumb) * np.array(widths)[:, None] / 2
    joints[:, 1, 4], joints[:, 1, 8] = (thumb + index) / 2 - way, (thumb + index) / 2 + way
    return Episode(joints, _vetted=joints)


def test_a_pinch_closes_on_a_larger_robot_at_once_and_one_frame_at_a_time(urdf, tiny_model):
    episode = pinching(np.interp(range(30), [5, 20], [0.07, 0.018]))
    live, steps = handcast.Live(tiny_model, robot=urdf, horizon=1), []
    for joints in episode.joints:
        live.push_joints(joints)
        steps.append(live.robot_motion)
    causal = replace(
        steps[0], **{n: np.concatenate([getattr(s, n) for s in steps]) for n in ("positions", "T_world_base")}
    )
    for motion in (handcast.retarget(episode, urdf), causal):
        wide, shut = (np.linalg.norm(np.subtract(*oracle(urdf, motion, t, ["f0_end", "f1_end"]))) for t in (0, 29))
        assert wide > 0.075 and shut < 0.015 and within_limits(urdf, motion)
    live.push_joints(episode.joints[0], [False, False])
    assert not live.robot_motion.valid[0] and (live.robot_motion.positions == steps[-1].positions).all()


def test_a_gripper_closes_on_a_wide_thing_is_steady_and_goes_by_contacts_where_there_are_any():
    widths = np.r_[[0.11] * 10, [0.07] * 20, [0.11] * 10]
    widths[[3, 20]] = 0.02, 0.11
    episode = pinching(widths)
    motion = handcast.retarget(episode, "gripper")
    assert_allclose(motion.positions[:, 0], widths, atol=1e-6)
    assert np.flatnonzero(motion.closed).tolist() == list(range(10, 30))
    tips = transform_points(invert(motion.T_world_base[0]), episode.joints[0, 1, [4, 8, 0]])
    assert_allclose(tips[:2], [[0, -0.055, 0], [0, 0.055, 0]], atol=0.01)
    assert tips[2, 2] < -0.05
    contacts = np.zeros((40, 2, 714))
    contacts[[2, *range(15, 35)], 1] = 0.9
    assert np.flatnonzero(handcast.retarget(replace(episode, contacts=contacts), "gripper").closed).tolist() == list(
        range(15, 35)
    )


def test_poses_come_in_the_frame_that_is_named(urdf):
    pose = random_transform(np.random.default_rng(0))
    episode = Episode(JOINTS[:5]).transformed(pose)
    world, *others = (handcast.retarget(episode, urdf, frame=frame) for frame in ("world", "camera", pose, "start"))
    assert_allclose(world.T_world_wrist, wrist_poses(episode.joints[:, 1], 1), atol=1e-5)
    for motion, frame in zip(others, (pose, pose, world.T_world_base[0]), strict=True):
        assert_allclose(frame @ motion.T_world_base, world.T_world_base, atol=1e-5)


def test_the_other_hand_is_followed_in_a_mirror_and_tips_can_be_named(urdf):
    joints = np.stack([JOINTS[:, 1] * [-1, 1, 1], JOINTS[:, 1]], 1)
    left, right = (handcast.retarget(Episode(joints), urdf, hand) for hand in ("left", "right"))
    assert_allclose(left.positions, right.positions, atol=1e-5)
    three = handcast.retarget(Episode(joints), urdf, palm="palm", tips=["f0_end", "f1_end", "f2_end"])
    moved = dict(zip(three.joint_names, np.ptp(three.positions, axis=0), strict=True))
    assert moved["f2_2"] > 0.1 > 1e-6 > moved["f3_2"]


def test_the_command_writes_a_data_set_with_named_joints(cli, urdf, tmp_path):
    handless = Episode(JOINTS[:4], np.tile([True, False], (4, 1)))
    data = handcast.Dataset.write(tmp_path / "data", [Episode(JOINTS[:6]), handless, Episode(JOINTS[:3])])
    for name in ("a.npz", "a.csv"):
        code, _, notes = cli(
            "retarget", data.path, "--robot", urdf, "--out", tmp_path / name, "--frame", 0, 0, -1, 0, 0, 0, 1
        )
        assert code == 0 and "1 episodes without" in notes and "f0_end, f1_end" in notes
    wanted, arrays = handcast.retarget(data, urdf)[2], np.load(tmp_path / "a.npz")
    assert arrays["episode"].tolist() == [0] * 6 + [2] * 3 and tuple(arrays["joint_names"]) == wanted.joint_names
    assert_allclose(arrays["positions"][6:], wanted.positions)
    with (tmp_path / "a.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert_allclose([float(last[name]) for name in wanted.joint_names], wanted.positions[-1], atol=1e-6)
    x, y, z, *turn = (float(last[f"base_{part}"]) for part in ("x", "y", "z", "qx", "qy", "qz", "qw"))
    assert_allclose(
        rigid(Rotation.from_quat(turn).as_matrix(), np.array([x, y, z - 1])), wanted.T_world_base[-1], atol=1e-6
    )
    assert "--overwrite" in cli("retarget", data.path, "--robot", "gripper", "--out", tmp_path / "a.csv")[2]
    assert "no frame has" in cli("retarget", data.path, "--robot", urdf, "--index", 1, "--out", tmp_path / "b.csv")[2]
    assert not (tmp_path / "b.csv").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "not a URDF"),
        ("robot", "mujoco", "outer element"),
        ('<parent link="f1_0"/>', '<parent link="nowhere"/>', "not there"),
        ('<child link="f1_1"/>', '<child link="f1_2"/>', "one tree"),
        ('<child link="f1_1"/>', '<child link="f1_1"/><mimic joint="f1_1"/>', "mimics no free joint"),
        ('"revolute"', '"fixed"', "no joint that moves"),
    ],
)
def test_a_faulty_urdf_is_named(urdf, tmp_path, old, new, message):
    (tmp_path / "a.urdf").write_text(urdf.read_text().replace(old, new))
    with pytest.raises(HandcastError, match=rf"a\.urdf.*{message}"):
        Retargeter(tmp_path / "a.urdf")


@pytest.mark.parametrize("name", ["allegro_hand_right", "allegro_hand_left", "leap_hand_right", "leap_hand_left"])
def test_real_robots_close_real_pinches_within_their_limits(real_data, name):
    retargeter = Retargeter(path := next(real_data.glob(f"robots/*/{name}.urdf")))
    assert name.endswith(retargeter.hand)
    closed, solver, side = [], retargeter.solver, int(retargeter.hand == "right")
    for episode in map(handcast.read, sorted(real_data.glob("egodex/*/*.hdf5"))[::2]):
        motion = retargeter(episode)
        assert within_limits(path, motion)
        tips = tips_at(solver.anatomy.fingers, solver.robot.poses(solver.robot.free_of(motion.positions)))
        own, human = (np.linalg.norm(x[:, 1:4] - x[:, :1], axis=-1) for x in (tips, episode.joints[:, side, 4::4]))
        closed += list(own[(human < 0.02) & motion.valid[:, None]] < 0.02)
    assert len(closed) > 10 and np.mean(closed) > 0.95
