"""Plain arrays, Aria's tables, and telling joints that are not as we take them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from factories import frame_number, full_episode, moving_hands, numbered_frames, random_transform, seeds
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.geometry import invert, rigid, transform_points
from handcast.hands.skeleton import JOINT_NAMES, SIDES
from handcast.media.video import write_video

JOINTS = moving_hands(0, 12)
FINGERS = "index", "middle", "ring", "little"
# Each publisher's list, with None for a joint that we have not.
_ARKIT = [*JOINT_NAMES[:5], *(n for f in FINGERS for n in (None, f"{f}_1", f"{f}_2", f"{f}_3", f"{f}_tip"))]
NAMES = {
    "mano": [
        "wrist",
        *(f"{finger}_{n}" for finger in ("index", "middle", "little", "ring", "thumb") for n in (1, 2, 3)),
        *(f"{finger}_tip" for finger in ("thumb", *FINGERS)),
    ],
    "openxr": [None, *_ARKIT],
    "arkit": [*_ARKIT, None, None],
    "aria": [
        *(f"{finger}_tip" for finger in ("thumb", *FINGERS)),
        *("wrist", "thumb_2", "thumb_3"),
        *(f"{finger}_{n}" for finger in FINGERS for n in (1, 2, 3)),
        None,
    ],
}


def theirs(order, joints=JOINTS):
    return joints[..., [JOINT_NAMES.index(name or "middle_1") for name in NAMES[order]], :]


@pytest.mark.parametrize(("order", "units", "scale"), [("mano", "mm", 1000), ("openxr", "m", 1), ("arkit", "cm", 100)])
def test_arrays_in_another_order_unit_and_rate(cli, tmp_path, order, units, scale):
    values = theirs(order) * scale
    values[3, 0], values[4, 1] = np.nan, 0
    np.save(tmp_path / "take.npy", values)
    assert cli("import", tmp_path / "take.npy", "--out", tmp_path / "refused")[0] == 1
    command = "import", tmp_path / "take.npy", "--out", tmp_path / "data", "--order", order, "--units", units
    assert cli(*command, "--fps", 60)[0] == 0
    (episode,) = Dataset(tmp_path / "data")
    assert episode.fps == 60 and np.argwhere(~episode.valid).tolist() == [[3, 0], [4, 1]]
    assert_allclose(episode.joints[episode.valid], JOINTS[episode.valid], atol=1e-6)
    assert "other input or options" in cli(*command, "--fps", 90)[2]


def test_an_archive_with_its_camera_its_video_and_its_subtitles(tmp_path, capsys):
    true = full_episode(0, 12)
    poses, cameras = rigid(np.eye(3), JOINTS), true.T_world_camera * [1, -1, -1, 1]
    np.savez(tmp_path / "a.npz", left=poses[:, 0], right=poses[:, 1], T_world_camera=cameras, text="wave", gaze=[1])
    write_video(tmp_path / "a.mp4", numbered_frames(12), 24)
    (tmp_path / "a.vtt").write_text("WEBVTT\n\n00:00.000 --> 00:00.250\nlift")
    episode = handcast.read(tmp_path / "a.npz", camera_axes="opengl")
    assert (episode.fps, episode.text, episode.spans) == (24, "wave", ((0, 0.25, "lift"),))
    assert_allclose(episode.T_world_camera, true.T_world_camera)
    assert_allclose(episode.joints, JOINTS)
    assert frame_number(episode.video[5]) == 5 and "not used: gaze" in capsys.readouterr().err


def test_one_hand_in_a_room_gets_its_side_and_a_head(tmp_path, tiny_model):
    np.save(tmp_path / "a.npy", JOINTS[:, 1] + [3, 1, -2])
    for options, message in (({}, "--hand"), ({"hand": "left"}, "swapped"), ({"order": "leap"}, "choose from")):
        with pytest.raises(HandcastError, match=message):
            handcast.read(tmp_path / "a.npy", **options)
    episode = handcast.read(tmp_path / "a.npy", hand="right", up="-y")
    assert episode.valid.all(0).tolist() == [False, True] and tiny_model.predict(episode).valid.any()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"depth": np.ones((4, 4)), "focal": 1}, "no array named joints"),
        ({"joints": JOINTS[..., :2]}, "shape"),
        ({"joints": JOINTS[:, :, :16]}, "16 joints"),
        ({"joints": JOINTS, "valid": np.ones((5, 2))}, "12×2"),
        ({"joints": np.array([{}])}, "not an .npz"),
        ({"joints": JOINTS[:, [1, 1]]}, "left hand has the shape of a right"),
        ({"joints": 1000 * JOINTS}, "millimetres"),
    ],
)
def test_what_is_wrong_with_an_archive_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(HandcastError, match=rf"a\.npz.*{message}"):
        handcast.read(tmp_path / "a.npz")


@given(seeds)
def test_hands_pass_in_any_world_and_not_when_swapped_mirrored_or_shuffled(seed):
    rng = np.random.default_rng(seed)
    joints = transform_points(random_transform(rng), moving_hands(seed, 5))
    episode = Episode(joints)
    wrong = [(joints[:, ::-1], "swapped"), (joints * [1, 1, -1], "mirrored"), (theirs("mano", joints), "MANO's order")]
    wrong += [(joints[:, :, rng.permutation(21)], "order"), (joints[:, :, np.r_[:13, 17:21, 13:17]], "another order")]
    for values, message in wrong:
        with pytest.raises(HandcastError, match=message):
            replace(episode, joints=values)


def test_an_odd_frame_is_not_refused_once_its_episode_has_passed():
    joints = JOINTS.copy()
    joints[0] = joints[0, ::-1]
    assert replace(Episode(joints)[:1], text="on").transformed(np.eye(4)).valid.all()


def test_every_real_frame_passes_alone_and_every_real_take_is_refused_when_swapped(real_data):
    takes = [handcast.read(path) for path in (*real_data.glob("egodex/*/*.hdf5"), real_data / "openego")]
    takes += [handcast.read(path, up="y") for path in real_data.glob("manipnet/*/*.npy")]
    for take in takes:
        for frame in range(0, len(take), 25):
            Episode(take.joints[frame : frame + 1], take.valid[frame : frame + 1])
        with pytest.raises(HandcastError, match="swapped"):
            Episode(take.joints[:, ::-1], take.valid[:, ::-1])


def write_aria(folder, true, T_device_camera):
    """Hands at 10 rows a second, with the left one lost in the third."""
    devices, times = true.T_world_camera @ invert(T_device_camera), 1_762_609_162 + np.arange(len(true)) * 10**6 // 30
    landmarks = theirs("aria", transform_points(invert(devices)[:, None], true.joints))
    hands, poses = [], []
    for frame, time in enumerate(times):
        pose = [*devices[frame, :3, 3], *Rotation.from_matrix(devices[frame, :3, :3]).as_quat()]
        parts = (f"{part}_world_device" for part in ("tx", "ty", "tz", "qx", "qy", "qz", "qw"))
        poses.append({"graph_uid": "31eb", "tracking_timestamp_us": time} | dict(zip(parts, pose, strict=True)))
        hands.append(row := {"tracking_timestamp_us": time})
        for side, name in enumerate(SIDES):
            row[f"{name}_tracking_confidence"] = -1 if (frame, side) == (6, 0) else 0.75
            for (n, axis), value in np.ndenumerate(landmarks[frame, side]):
                row[f"t{'xyz'[axis]}_{name}_landmark_{n}_device"] = value
    for name, rows in {"hand_tracking/hand_tracking_results": hands[::3], "slam/closed_loop_trajectory": poses}.items():
        (folder / name).parent.mkdir(parents=True)
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    *xyz, w = Rotation.from_matrix(T_device_camera[:3, :3]).as_quat()
    pose = {"Translation": T_device_camera[:3, 3].tolist(), "UnitQuaternion": [w, xyz]}
    cameras = {"CameraCalibrations": [{"Label": "camera-rgb", "T_Device_Camera": pose}]}
    (folder / "slam/online_calibration.jsonl").write_text(json.dumps(cameras))


def test_arias_hands_come_into_the_world_of_its_trajectory(tmp_path):
    true = full_episode(0, 31).transformed(rigid(Rotation.from_rotvec([-np.pi / 2, 0, 0]).as_matrix(), np.ones(3)))
    write_aria(tmp_path / "mps_take_vrs", true, random_transform(np.random.default_rng(0)))
    episode = handcast.read(tmp_path)
    assert (episode.name, len(episode)) == ("mps_take_vrs", 31) and episode.confidence.max() == 0.75
    assert not episode.valid[5:8, 0].any() and episode.valid[9:].all() and episode.valid[:, 1].all()
    errors = np.linalg.norm(episode.joints - true.joints, axis=-1)[episode.valid & [False, True]]
    assert np.delete(errors, 1, 1).max() < 0.002 and errors[:, 1].max() < 0.025
    assert_allclose(episode.T_world_camera, true.T_world_camera, atol=1e-5)
    (tmp_path / "mps_take_vrs/slam/closed_loop_trajectory.csv").unlink()
    with pytest.raises(HandcastError, match="no closed_loop_trajectory"):
        handcast.read(tmp_path)
