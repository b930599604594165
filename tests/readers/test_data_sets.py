"""HoloAssist, LatentAct, HOT3D and OpenEgo: made-up files with known contents, and the real samples."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from factories import frame_number, write_holoassist, write_latentact
from numpy.testing import assert_allclose

import handcast
from handcast import Dataset, HandcastError
from handcast.data.splits import split_by
from handcast.geometry import field_of_view, invert, transform_points
from handcast.hands.skeleton import bone_lengths, hand_length
from handcast.readers import holoassist


def handedness(joints):
    """Positive for a right hand: the thumb lies on the side of the palm that the fingers curl toward."""
    across, along = joints[..., 17, :] - joints[..., 5, :], joints[..., 9, :] - joints[..., 0, :]
    return -np.sum(np.cross(across, along) * (joints[..., 4::4, :].mean(-2) - joints[..., 9, :]), -1).mean()


@pytest.mark.parametrize(("extra_columns", "newline", "video_fps"), [(0, "\n", 24), (2, "\r\n", None)])
def test_holoassist_is_matched_by_time_and_masked_on_tracked(tmp_path, extra_columns, newline, video_fps):
    true = write_holoassist(tmp_path, video_fps=video_fps, extra_columns=extra_columns, newline=newline)
    episode = handcast.read(tmp_path / "R1-Cam")
    assert np.argwhere(~episode.valid).tolist() == [[5, 0], [6, 0]]
    assert_allclose(episode.joints[episode.valid], true.joints[: len(episode)][episode.valid], atol=1e-5)
    assert_allclose(episode.T_world_camera, true.T_world_camera[: len(episode)], atol=1e-5)
    assert (episode.text_at(14), episode.text_at(16)) == ("", "grab sd card")
    if video_fps:
        assert frame_number(episode.video[15]) == 24
        assert field_of_view(episode.intrinsics, episode.size) == pytest.approx(80)


def test_holoassists_actions_become_clips_in_the_official_split(cli, tmp_path):
    true = write_holoassist(tmp_path / "in")
    write_holoassist(tmp_path / "in", "R2-Cam")
    shutil.rmtree(tmp_path / "in" / "R2-Cam" / "Export_py" / "Hands")
    (tmp_path / "in" / "val-v1_2.txt").write_bytes(b"\xef\xbb\xbfR1-Cam\r\nR9\r\n")
    code, printed, notes = cli("import", tmp_path / "in", "--out", tmp_path / "out", "--workers", 1)
    assert (
        code == 1 and "1 clips skipped" in printed and "R1-Cam/1 (lift red lid)" in notes and "hands archive" in notes
    )
    (clip,) = Dataset(tmp_path / "out")
    assert_allclose(clip.joints, true.joints[15:46], atol=1e-5)
    assert clip.text == "grab sd card"
    assert clip.labels.items() >= {"split": "val", "action": "grab", "object": "sd card", "recording": "R1-Cam"}.items()


def test_real_holoassist_rows_annotations_and_splits(real_data, tmp_path):
    folder = real_data / "holoassist"
    episode = handcast.read(folder / "R0027-12-GoPro")
    assert len(episode) == 2 and episode.labels["split"] == "val" and episode.valid.tolist() == [[True, False]] * 2
    local = transform_points(invert(episode.T_world_camera), episode.joints[:, 0])
    assert 0.15 < hand_length(local).mean() < 0.22 and local[..., 2].min() > 0.1 and handedness(local) < 0
    assert episode.T_world_camera[0, :3, 1] @ episode.up < -0.2
    with tarfile.open(folder / "labels.tar.xz") as archive:
        recordings = [json.load(archive.extractfile(archive.next())) for _ in range(20)]
    (tmp_path / "all.json").write_text(json.dumps(recordings))
    activity, actions, rate = holoassist._annotation("R007-7July-DSLR", folder, tmp_path / "all.json")
    assert (activity, actions[0].span) == ("setup camera", (2.924, 3.4, "grab dslr")) and 17 < rate <= 30


@pytest.mark.parametrize(("recording", "frames"), [("Aria/P0003_c701bd11", 34), ("Quest3/P0002_273c2819", 15)])
def test_real_hot3d_has_rigid_hands_of_the_right_side_before_an_upright_camera(real_data, tmp_path, recording, frames):
    episode = handcast.read(real_data / "hot3d-native" / recording)
    local = transform_points(invert(episode.T_world_camera)[:, None], episode.joints)
    assert len(episode) == frames and episode.valid.all() and np.ptp(bone_lengths(local), axis=0).max() < 0.004
    assert handedness(local[:, 0]) < 0 < handedness(local[:, 1])
    assert local[:, 0, 0, 0].mean() < local[:, 1, 0, 0].mean() and local[:, :, 9, 2].min() > 0
    assert (episode.T_world_camera[:, :3, 1] @ episode.up).max() < -0.2

    copy = shutil.copytree(real_data / "hot3d-native" / recording, tmp_path / "copy", copy_function=shutil.copyfile)
    copy.chmod(0o755)
    (copy / "masks").mkdir()
    times = [line.split(",")[1] for line in (copy / "headset_trajectory.csv").read_text().splitlines()[1:]]
    rows = [f"{time},214-1,{int(time) > int(times[0]) + 5e7}\n" for time in times]
    (copy / "masks" / "mask_qa_pass.csv").write_text("timestamp[ns],stream_id,mask\n" + "".join(rows))
    assert handcast.read(copy).valid.all(1).tolist() == [False] * 2 + [True] * (frames - 2)


def test_real_openego_is_one_episode_with_timed_sentences(real_data, cli, tmp_path):
    assert cli("import", real_data / "openego", "--out", tmp_path / "out")[0] == 0
    (episode,) = Dataset(tmp_path / "out")
    assert episode.valid.sum(0).tolist() == [676, 0] and handedness(episode.joints[:, 0]) < 0
    assert "tea carton" in episode.text_at(45) and episode.text_at(0) == episode.text


def test_latentact_gives_contacts_features_and_the_listed_split(cli, tmp_path):
    true = write_latentact(tmp_path / "in")
    (tmp_path / "order.txt").write_text("some/folder/contact_0010_0020_fix.pkl\r\ncontact_0000_0010_fix.pkl\n")
    (tmp_path / "settings.json").write_text(json.dumps({"categories": {"train": [2, 3], "val": [11], "test": [0, 7]}}))
    options = "--splits", tmp_path / "settings.json", "--listing", tmp_path / "order.txt", "--workers", 1
    assert cli("import", tmp_path / "in", "--out", tmp_path / "out", *options)[0] == 0
    dataset = Dataset(tmp_path / "out")
    clip = dataset[7]
    assert_allclose(clip.joints[:, 1], true[7].joints[:, 1], atol=1e-5)
    assert_allclose(clip.T_world_camera, true[7].T_world_camera, atol=1e-5)
    assert_allclose(clip.point_after(9), true[7].joints[9, 1, 4::4].mean(0), atol=1e-5)
    assert (clip.text, clip.point_frame, clip.source) == ("verb3 noun 2", 1, "model-labelled")
    assert clip.contacts.sum((0, 2)).tolist() == [0, 50 * 33] and clip.hand_parameters.shape == (34, 2, 61)
    assert clip.image_features.shape == (34, 768) and (clip.image_features != clip.image_features_without_hands).any()
    published = split_by(dataset, "object")
    assert [e.labels["recording"] for e in published.test] == [
        "R1-Cam",
        "R6-Cam",
    ] and "published" in published.description
    assert "not comparable" in split_by(dataset, "action").description
    code, _, error = cli("import", tmp_path / "in", "--out", tmp_path / "other", *options[:2], "--workers", 1)
    assert code == 1 and "--listing" in error


def test_latentacts_clips_join_holoassists_video(cli, tmp_path):
    write_latentact(tmp_path / "in", files=1, clips=2)
    write_holoassist(tmp_path / "videos", "R1-Cam", 40, video_fps=30)
    _, _, notes = cli("import", tmp_path / "in", "--videos", tmp_path / "videos", "--out", tmp_path / "out")
    (clip,) = Dataset(tmp_path / "out")
    assert "R0-Cam/3-36" in notes and frame_number(clip.video[0]) == 3 and clip.intrinsics is not None


def test_a_model_trained_on_stored_features_reads_them_and_refuses_new_sentences(tmp_path, cli):
    write_latentact(tmp_path / "in", files=1)
    cli("import", tmp_path / "in", "--out", tmp_path / "data")
    model, dataset = (
        handcast.load(handcast.train("motion-tiny", tmp_path / "data", tmp_path / "run", steps=5)),
        Dataset(tmp_path / "data"),
    )
    past = dataset[0][:1]
    future = model.predict(past)
    assert future.contacts.shape[-1] == 778 and future.hand_model == "mano"
    from dataclasses import replace

    assert not np.allclose(
        model.predict(replace(past, image_features=-past.image_features)).joints, future.joints, atol=1e-7
    )
    future.save(tmp_path / "motion.npz")
    handcast.write_overlay(tmp_path / "overlay.mp4", handcast.read(tmp_path / "motion.npz")[:2])
    with pytest.raises(HandcastError, match="stored features"):
        model.predict(past, text="something else")
