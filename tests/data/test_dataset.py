import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from factories import frame_number, full_episode, moving_hands, numbered_frames, seeds
from hypothesis import given, strategies

from handcast import Dataset, Episode, HandcastError
from handcast.data.cache import cached
from handcast.data.writing import DatasetWriter
from handcast.media.video import write_video


def take(name):
    return Episode(moving_hands(0, 3), name=name)


@given(seeds, strategies.text())
def test_every_field_comes_back(tmp_path_factory, seed, text):
    episode = replace(full_episode(seed, 1 + seed % 7), video=None, text=text, labels={text: text})
    episode = replace(episode, spans=[(0, 1, text)], causal_joints=episode.joints + 0.01, source="simulated")
    dataset = Dataset.write(tmp_path_factory.mktemp("round-trip"), [take("first"), episode])
    assert dataset.lengths.tolist() == [3, len(episode)]
    for name, value in vars(episode).items():
        np.testing.assert_equal(getattr(dataset[-1], name), value, name)


def test_it_is_a_sequence_of_mapped_episodes(tmp_path):
    dataset = Dataset.write(tmp_path / "d", map(take, "abc"))
    assert [e.name for e in dataset] == ["a", "b", "c"] and [e.name for e in dataset[1:]] == ["b", "c"]
    assert not dataset[0].joints.flags.writeable
    assert len(pickle.dumps(dataset)) < 500
    with pytest.raises(IndexError):
        dataset[3]


def test_video_files_stay_put_and_frames_in_memory_move_with_the_data_set(tmp_path):
    write_video(tmp_path / "clip.mp4", numbered_frames(9), 30)
    videos = [tmp_path / "clip.mp4", numbered_frames(9, (33, 47))]
    Dataset.write(tmp_path / "d", [Episode(moving_hands(0, 9), video=video)[4:] for video in videos])
    dataset = Dataset((tmp_path / "d").rename(tmp_path / "moved"))
    assert [frame_number(episode.video[1]) for episode in dataset] == [5, 5]
    assert dataset[0].video.path == tmp_path / "clip.mp4" and dataset[1].video[0].shape == (33, 47, 3)
    (tmp_path / "clip.mp4").unlink()
    with pytest.raises(HandcastError, match="no longer there"):
        dataset[0].video[0]


def test_a_failed_write_leaves_nothing_and_nothing_is_overwritten(tmp_path):
    with pytest.raises(HandcastError, match="holds episodes"):
        Dataset.write(tmp_path / "d", [take("a"), "b"])
    assert not list(tmp_path.iterdir())
    Dataset.write(tmp_path / "d", [take("a")])
    with pytest.raises(HandcastError, match="already exists"):
        Dataset.write(tmp_path / "d", [take("b")])


def test_a_writer_resumes_from_its_last_commit(tmp_path):
    with pytest.raises(KeyboardInterrupt), DatasetWriter(tmp_path / "d", {"fov": 90}) as writer:
        writer.add(take("a"))
        writer.commit()
        writer.add(take("lost"))
        raise KeyboardInterrupt
    with pytest.raises(HandcastError, match="unfinished"):
        Dataset(tmp_path / "d")
    with pytest.raises(HandcastError, match="other input or options"):
        DatasetWriter(tmp_path / "d", {"fov": 60})
    with DatasetWriter(tmp_path / "d", {"fov": 90}) as writer:
        assert [episode.name for episode in writer.earlier] == ["a"]
        with pytest.raises(HandcastError, match="another process"):
            DatasetWriter(tmp_path / "d", {"fov": 90})
        writer.add(take("b"))
    assert Dataset(tmp_path / "d").fingerprint == Dataset.write(tmp_path / "e", map(take, "ab")).fingerprint


@pytest.mark.parametrize("name", ["arrays.bin", "episodes.jsonl", "index.bin", "dataset.json"])
def test_a_cut_file_is_named(tmp_path, name):
    file = Dataset.write(tmp_path / "d", [take("a")]).path / name
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(HandcastError, match=name):
        Dataset(tmp_path / "d")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    manifest = Dataset.write(tmp_path / "d", []).path / "dataset.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(HandcastError, match="upgrade handcast"):
        Dataset(tmp_path / "d")


def test_the_cache_computes_once_for_each_key():
    calls = []
    keys = [("a", np.zeros(2000)), ("a", np.zeros(2000)), ("b", np.zeros(2000)), ("a", np.eye(2000)[1000])]
    values = [cached(key, lambda: calls.append(1) or np.array([len(calls)]))[0] for key in keys]
    assert values == [1, 1, 2, 3]
