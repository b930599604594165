import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from factories import full_episode
from numpy.testing import assert_allclose

import handcast
from handcast import HandcastError
from handcast.media.video import VideoFile
from handcast.progress import Notes

EPISODE = full_episode(1, 60)


@pytest.mark.parametrize("fps", [30, 90])
def test_a_stream_of_joints_gives_what_predict_gives(tiny_model, fps):
    episode = replace(EPISODE, fps=fps, video=None)
    live, buffer = handcast.Live(tiny_model, episode.text, fps=fps, samples=2), np.zeros((2, 21, 3), np.float32)
    for frame in range(50):
        buffer[:] = episode.joints[frame]  # A driver may reuse its memory.
        future = live.push_joints(buffer, T_world_camera=episode.T_world_camera[frame])
        if frame in (0, 5, 49):
            assert_allclose(future.joints, tiny_model.predict(episode[: frame + 1], samples=2).joints, atol=1e-4)
    assert len(live._recent) == 1 + 12 * fps // 30


def test_a_picture_is_read_now_and_then(tiny_model, monkeypatch):
    read, view = [], tiny_model.observer.features
    monkeypatch.setattr(tiny_model.observer, "features", lambda *given: read.append(1) or view(*given))
    live = handcast.Live(tiny_model, EPISODE.text, intrinsics=EPISODE.intrinsics)
    # The third picture, of frame 30, counts 0.2 s later.
    episode = replace(EPISODE, T_world_camera=EPISODE.T_world_camera[np.minimum(range(60), 30)])
    futures = [
        live.push_joints(episode.joints[t], None, episode.T_world_camera[t], episode.video[t]) for t in range(37)
    ]
    assert len(read) == 3
    held = replace(episode, video=np.stack([episode.video[30]] * 60))
    assert_allclose(futures[36].joints, tiny_model.predict(held[:37]).joints, atol=1e-5)
    assert np.abs(futures[35].joints - tiny_model.predict(held[:36]).joints).max() > 1e-5


def test_mistakes_are_named(tiny_model):
    with pytest.raises(HandcastError, match="fov or intrinsics"):
        handcast.Live(tiny_model).push_picture(EPISODE.video[0])
    with pytest.raises(HandcastError, match="millimetres"):
        handcast.Live(tiny_model).push_joints(1000 * EPISODE.joints[0])
    live = handcast.Live(tiny_model, fov=80)
    live.push_joints(EPISODE.joints[0], picture=EPISODE.video[0])
    with pytest.raises(HandcastError, match="start a new Live"):
        live.push_picture(EPISODE.video[0][:20])


def test_live_hands_are_the_trackers_causal_ones_and_nothing_piles_up(real_data, tiny_model, tiny_run):
    path = real_data / "hot3d" / "train" / "clip-001852_obj3_s018_e067.mp4"
    tracked, live = handcast.track(path, fov=98), handcast.Live(tiny_model, fov=98)
    seen = [live.push_picture(picture).observed for picture in VideoFile.open(path, 30)]
    assert tracked.causal_valid.any()
    assert_allclose(np.concatenate([now.joints for now in seen]), tracked.causal_joints, atol=2e-3)
    assert sum(len(track.live) for track in live._tracker._hands.tracks) <= 8
    example = Path(__file__).parent.parent / "examples" / "live.py"
    printed = subprocess.check_output([sys.executable, example, path, "--fov", "98", "--model", tiny_run], text=True)
    assert printed.count("\n") == len(tracked) and "wrist" in printed


def test_frames_are_placed_by_their_times(tiny_model):
    def forecast(frames, timed=True):
        live = handcast.Live(tiny_model)
        for i in frames:
            future = live.push_joints(
                straight.joints[i], None, straight.T_world_camera[i], time=1.8e9 + i / 30 if timed else None
            )
        return future.joints

    steps = np.arange(40.0)[:, None, None, None]
    straight = replace(EPISODE[:40], joints=EPISODE.joints[0] + steps * [0.003, 0, 0], video=None, text="")
    uneven = [*range(0, 30, 2), 30, 35, 39]
    assert_allclose(forecast(uneven), tiny_model.predict(straight).joints, atol=1e-4)
    assert np.abs(forecast(uneven, timed=False) - forecast(uneven)).max() > 1e-3
    # After a long stall there is one frame of hands, and no burst of speed.
    stalled = replace(straight, valid=np.tile(np.arange(40)[:, None] == 39, 2))
    assert_allclose(forecast([*range(20), 39]), tiny_model.predict(stalled).joints, atol=1e-4)
    with pytest.raises(HandcastError, match="runs forward"):
        forecast([3, 3])


def test_a_lost_hand_starts_where_it_was_last_seen_and_that_is_said(tiny_model, capsys):
    def lost_for(frames):
        return replace(EPISODE, valid=np.tile(np.arange(60)[:, None] < 60 - frames, 2), video=None)

    tiny_model.notes = Notes()
    future = tiny_model.predict(lost_for(20), hand="both")
    assert np.linalg.norm(future.joints[0, 0] - EPISODE.joints[39], axis=-1).mean() < 0.02
    assert "last seen 0.67 s before the last frame, and starts from there" in capsys.readouterr().err
    assert any("places them itself" in caveat for caveat in tiny_model.caveats(lost_for(45)))
    live = handcast.Live(tiny_model, EPISODE.text, hand="both")
    for joints, valid, camera in zip(EPISODE.joints, lost_for(20).valid, EPISODE.T_world_camera, strict=True):
        latest = live.push_joints(joints, valid, camera)
    assert_allclose(latest.joints, future.joints, atol=1e-4)
